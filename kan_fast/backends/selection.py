"""Which back end serves a call."""

import importlib
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast

from torch import Tensor

from kan_fast.backends import reference
from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.protocol import Backend

NAMES = ("reference", "cpu")


class _Forced(threading.local):
    def __init__(self) -> None:
        self.name = ""  # set on the instance: a class-level default goes stale under compile


forced = _Forced()


@cache
def load(name: str) -> Backend:
    """A back end's package, imported on first use."""
    if name not in NAMES:
        raise ValueError(f"unknown back end {name!r}; expected one of {', '.join(NAMES)}")
    return cast(Backend, importlib.import_module(f"kan_fast.backends.{name}"))


def available_backends() -> list[str]:
    """The names of the back ends that can run on this machine."""
    return [name for name in NAMES if load(name).unavailable() is None]


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force one back end for this thread's calls, and for the backward passes of those calls.

    A call that it cannot serve raises.
    """
    if reason := load(name).unavailable():
        raise RuntimeError(f"the {name!r} back end is not available: {reason}")
    previous, forced.name = forced.name, name
    try:
        yield
    finally:
        forced.name = previous


def select(name: str, x: Tensor, plan: Plan | None = None, edges: Edges | None = None) -> Backend:
    """The back end called `name`, or for an empty name the fastest that can serve the call."""
    if name:
        backend = load(name)
        if reason := backend.declines(x, plan):
            raise refusal(name, reason)
        return backend
    if x.is_cpu:
        backend = _for_cpu()
        if backend.declines(x, plan) is None:
            return backend
    return reference


def refusal(name: str, reason: str) -> RuntimeError:
    return RuntimeError(
        f"the {name!r} back end cannot serve this call: {reason}. "
        "Leave the use_backend block, or force 'reference'."
    )


@cache
def _for_cpu() -> Backend:
    backend = load("cpu")
    if reason := backend.unavailable():
        warnings.warn(f"kan_fast is using its slow reference back end: {reason}", stacklevel=2)
        return reference
    return backend

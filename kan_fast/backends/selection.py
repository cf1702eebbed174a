"""Which back end serves a call."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast

import torch
from torch import Tensor

from kan_fast.backends.guard import Guard, refusal
from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.precision import tf32_allowed
from kan_fast.backends.protocol import Backend
from kan_fast.backends.registry import NAMES, load, reference

GATHER_FIRST, PRODUCT_FIRST = ("cuda", "triton"), ("triton", "cuda")
NARROW = 16  # a matrix unit's tile is this wide


class _Forced(threading.local):
    def __init__(self) -> None:
        self.name = ""  # set on the instance: a class-level default goes stale under compile


forced = _Forced()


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
        return _guarded((name,), True) if name in GATHER_FIRST else backend
    if x.is_cpu:
        backend = _for_cpu()
        if backend.declines(x, plan) is None:
            return backend
    elif x.is_cuda:
        usable = _for_gpu(gpu_order(x.dtype, plan, edges))
        if willing := tuple([name for name in usable if load(name).declines(x, plan) is None]):
            return _guarded(willing, False)
    return reference


def gpu_order(dtype: torch.dtype, plan: Plan | None, edges: Edges | None) -> tuple[str, str]:
    """The rule on a GPU: Triton's dense product, unless the CUDA gather has much less to do."""
    if plan is None or edges is None or dtype is torch.float64:
        return GATHER_FIRST
    inputs, size, outputs = edges.coefficients.shape
    terms = max(len(plan.outputs), len(plan.weights), *map(len, plan.inputs))
    # How many dense multiply-adds cost as much as one on a gathered weight.
    ratio = 4 if dtype is torch.float32 and not tf32_allowed() else 16
    fine = plan.family.kind == "spline" and size > ratio * (plan.family.degree + 2)
    return GATHER_FIRST if terms > 1 or fine or min(inputs, outputs) < NARROW else PRODUCT_FIRST


@cache
def _guarded(names: tuple[str, ...], forced: bool) -> Backend:
    return cast(Backend, Guard([load(name) for name in names], forced))


@cache
def _for_cpu() -> Backend:
    return load("cpu") if _usable(frozenset(["cpu"])) else reference


@cache
def _for_gpu(order: tuple[str, ...]) -> list[str]:
    return [name for name in order if name in _usable(frozenset(order))]


@cache
def _usable(names: frozenset[str]) -> set[str]:
    """Those that can run on this machine. If none can, the user is told once."""
    reasons = {name: load(name).unavailable() for name in sorted(names)}
    usable = {name for name, reason in reasons.items() if reason is None}
    if not usable:
        why = "; ".join(map(str, reasons.values()))
        warnings.warn(f"kan_fast is using its slow reference back end: {why}", stacklevel=2)
    return usable

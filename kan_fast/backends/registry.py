"""The back ends by name."""

import importlib
from functools import cache
from typing import cast

from kan_fast.backends.protocol import Backend

NAMES = ("reference", "cpu", "triton", "cuda")


@cache
def load(name: str) -> Backend:
    """A back end's package, imported on first use."""
    if name not in NAMES:
        raise ValueError(f"unknown back end {name!r}; expected one of {', '.join(NAMES)}")
    return cast(Backend, importlib.import_module(f"kan_fast.backends.{name}"))


reference = load("reference")  # typed as a back end, which mypy does not infer of the module

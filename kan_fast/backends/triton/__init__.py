"""Triton kernels that feed basis tiles to the matrix units. Triton is imported on first use."""

import importlib
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from kan_fast.backends.plan import Plan

NAME = "triton"
TAKES_HALF = True
# Earlier ones can race on an H100 when a load feeds several products (Triton's PR 8554), and the
# self-check cannot be relied on to catch a race.
OLDEST_VERSION = "3.6"


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def unavailable() -> str | None:
    if not interpreting() and (torch.version.cuda is None or not torch.cuda.is_available()):
        return (
            "torch sees no NVIDIA GPU. It needs one, with its driver and a CUDA build of torch; "
            "TRITON_INTERPRET=1 runs the kernels slowly on the CPU"
        )
    if (version := _version()) is None:
        return "Triton is not installed. On Linux, run `pip install triton`"
    if version < OLDEST_VERSION:
        return (
            f"Triton {version} is too old. Upgrade it to {OLDEST_VERSION} or later, which the CUDA "
            "builds of torch bring from 2.10 on"
        )
    if interpreting() and version < "3.7" and TorchVersion(numpy.__version__) >= "2.4":
        return (
            f"the interpreter of Triton {version} cannot run loops under NumPy "
            f"{numpy.__version__}. Upgrade Triton, or install 'numpy<2.4'"
        )
    return None


def describe() -> str:
    where = "interpreter" if interpreting() else torch.cuda.get_device_name()
    return f"Triton {_version()}, {where}"


def declines(x: Tensor, plan: Plan | None) -> str | None:
    if plan is not None and plan.family.kind == "wavelet":
        return "a wavelet differs on each edge, so it is not a matrix product"
    if not x.is_cuda:
        if x.is_cpu and interpreting():
            return None
        return f"it takes CUDA tensors, or CPU ones under TRITON_INTERPRET=1, not {x.device}"
    if capability(x.device) < (7, 5):
        return f"it needs a GPU of compute capability 7.5 or more, not {capability(x.device)}"
    if x.dtype is torch.bfloat16 and capability(x.device) < (8, 0):
        return "its bfloat16 needs a GPU of compute capability 8.0 or more"
    return None


@cache
def capability(device: torch.device) -> tuple[int, int]:
    """The interpreter takes the routes of an H100."""
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)


def _version() -> TorchVersion | None:
    try:
        return TorchVersion(importlib.import_module("triton").__version__)
    except (ImportError, AttributeError):  # any folder named triton imports as an empty package
        return None


def _on_first_use(module: str, name: str) -> Callable[..., Any]:
    found = cache(lambda: getattr(importlib.import_module(f"{__name__}.{module}"), name))
    return lambda *operands: found()(*operands)


run = _on_first_use("edges", "run")
point_gradients = _on_first_use("edges", "point_gradients")
spline_moments = _on_first_use("refit", "spline_moments")
solve_banded = _on_first_use("refit", "solve_banded")

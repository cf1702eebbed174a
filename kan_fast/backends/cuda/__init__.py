"""CUDA C++ kernels that gather only the live splines' weights (`csrc/cuda`)."""

from functools import cache

import torch
from torch import Tensor

from kan_fast.backends.cuda import extension
from kan_fast.backends.cuda.edges import point_gradients, run
from kan_fast.backends.cuda.refit import solve_banded, spline_moments
from kan_fast.backends.plan import Plan

__all__ = ["point_gradients", "run", "solve_banded", "spline_moments"]

NAME = "cuda"
TAKES_HALF = False


def unavailable() -> str | None:
    if extension.native is None:
        return (
            "the CUDA kernels were not built, because the install found no nvcc or was told to "
            "skip them. On Linux, put the CUDA toolkit's nvcc on PATH, then reinstall kan-fast "
            "with `pip install --force-reinstall --no-deps --no-cache-dir`"
        )
    if torch.version.cuda is None:
        return "this torch was built without CUDA. Install one of its CUDA builds"
    if problem := extension.native.driver_problem():
        return str(problem)
    if not torch.cuda.is_available():
        return "torch sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    return None


def describe() -> str:
    return torch.cuda.get_device_name()


def declines(x: Tensor, plan: Plan | None) -> str | None:
    if plan is not None and (reason := _past_limits(plan)):
        return reason
    if not x.is_cuda:
        return f"it takes CUDA tensors, and these are on {x.device}"
    return _device_problem(x.get_device())


@cache
def _device_problem(index: int) -> str | None:
    with torch.cuda.device(index):
        return extension.native.device_problem(index) or None


@cache
def _past_limits(plan: Plan) -> str | None:
    if plan.family.kind == "wavelet":
        return "it has no wavelet kernels"
    native = extension.native
    for what, count, limit in (
        ("derivative orders", plan.order, native.MAX_ORDER),
        ("factors in a term", max(len(term.factors) for term in plan.terms), native.MAX_FACTORS),
        ("polynomial degrees", len(plan.family.recurrence), native.MAX_POLYNOMIALS - 1),
    ):
        if count > limit:
            return f"it takes {what} up to {limit}, not {count}"
    return None

"""Fused, threaded C++ kernels (`csrc/cpu`)."""

import torch
from torch import Tensor

from kan_fast.backends.cpu.edges import point_gradients, run
from kan_fast.backends.cpu.extension import native
from kan_fast.backends.cpu.refit import solve_banded, spline_moments
from kan_fast.backends.plan import Plan

__all__ = ["point_gradients", "run", "solve_banded", "spline_moments"]

NAME = "cpu"
TAKES_HALF = False


def unavailable() -> str | None:
    if native is None:
        return (
            "the C++ kernels were not built, because the install found no compiler. Install GCC "
            "or Clang, then reinstall kan-fast with `pip install --force-reinstall --no-deps "
            "--no-cache-dir`"
        )
    return None


def describe() -> str:
    threads = torch.get_num_threads()
    return f"{native.instruction_set()}, {threads} thread{'s' * (threads > 1)}"


def declines(x: Tensor, plan: Plan | None) -> str | None:
    if not x.is_cpu:
        return f"it takes CPU tensors, and these are on {x.device}"
    if plan is not None and plan.order > native.MAX_ORDER:
        return f"it takes derivatives up to order {native.MAX_ORDER}, not {plan.order}"
    return None

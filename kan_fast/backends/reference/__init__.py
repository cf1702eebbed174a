"""The specification, in plain torch. It runs on any device and under every transform."""

from torch import Tensor

from kan_fast.backends.plan import Plan
from kan_fast.backends.reference.edges import point_gradients, run
from kan_fast.backends.reference.refit import solve_banded, spline_moments

__all__ = ["point_gradients", "run", "solve_banded", "spline_moments"]

NAME = "reference"
TAKES_HALF = False


def unavailable() -> str | None:
    return None


def describe() -> str:
    return "plain torch, any device"


def declines(x: Tensor, plan: Plan | None) -> str | None:
    return None

"""A formula as users get it, and how it is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
import torch
from numpy import ndarray
from torch import nn

from kan_fast.formulas.polish import Target
from kan_fast.formulas.program import Inputs
from kan_fast.formulas.writing import values_of
from kan_fast.interpret.activity import in_float64
from kan_fast.training.tables import input_for

NO_LAW = "no compact law fits"
_MOST_ROWS = 4000  # that constants are fitted to


@dataclass(frozen=True)
class Formula:
    expression: Any  # sympy, a Tuple for several outputs; None if no compact law fits
    error: float  # relative L2 of the expression as it prints; if there is none, of the model
    status: str
    model: nn.Module | None = field(repr=False)  # None if a law was found before one was needed

    def __str__(self) -> str:
        answer = self.status if self.expression is None else self.expression
        return f"{answer} (error {self.error:.1e})"

    def _sympy_(self) -> Any:
        if self.expression is None:
            raise ValueError(f"there is no expression: {self.status}")
        return self.expression


def target_on(x: ndarray, rows: ndarray, y: ndarray, weight: ndarray, precision: float) -> Target:
    """On the first of these rows, with weights that make errors relative."""
    rows = rows[:_MOST_ROWS]
    y, weight = y[rows], weight[rows]
    size = math.sqrt(np.mean((y * weight) ** 2)) or 1.0
    return Target(Inputs(x[rows], x.min(0) >= 0), y, weight / size, max(2 * precision, 1e-12))


@torch.no_grad()
def predicted(model: nn.Module, x: ndarray) -> ndarray:
    model = in_float64(model)
    return model(input_for(model, x)).reshape(len(x), -1).numpy(force=True)


def evaluated(expression: Any, names: Sequence[str], x: ndarray) -> ndarray:
    return values_of(expression, list(map(sympy.Symbol, names)), x)


def spread(values: ndarray) -> float:
    return float(np.linalg.norm(values - values.mean(0)) + 1e-9 * np.linalg.norm(values)) or 1


def relative_error(values: ndarray, wanted: ndarray) -> float:
    return float(np.linalg.norm(values - wanted) / (np.linalg.norm(wanted) or 1))

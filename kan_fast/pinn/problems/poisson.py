"""Poisson's equation with zero boundary values, from Liu et al. (2024)."""

import numpy as np
from numpy import ndarray
from torch import Tensor, cos, pi, sin

from kan_fast.pinn import Box, Condition, Problem


def source(x: Tensor, y: Tensor) -> Tensor:
    return sin(pi * x) * (2 * pi * cos(pi * y**2) - pi**2 * (1 + 4 * y**2) * sin(pi * y**2))


domain = Box(x=(-1, 1), y=(-1, 1))
problem = Problem(
    domain,
    fields=["u"],
    equations=lambda p: p.u_xx + p.u_yy - source(p.x, p.y),
    conditions=[Condition(domain.boundary, lambda p: p.u)],
)


def reference(x: ndarray, y: ndarray) -> dict[str, ndarray]:
    return {"u": np.sin(pi * x) * np.sin(pi * y**2)}

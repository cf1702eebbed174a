"""Helmholtz's equation, forced so that u = sin(aπx) sin(bπy), with a = 1 and b = 4."""

import numpy as np
from numpy import ndarray
from torch import Tensor, pi, sin

from kan_fast.pinn import Box, Condition, Problem


def helmholtz(a: int, b: int) -> Problem:
    def source(x: Tensor, y: Tensor) -> Tensor:
        return (1 - (a * pi) ** 2 - (b * pi) ** 2) * sin(a * pi * x) * sin(b * pi * y)

    domain = Box(x=(-1, 1), y=(-1, 1))
    return Problem(
        domain,
        fields=["u"],
        equations=lambda p: p.u_xx + p.u_yy + p.u - source(p.x, p.y),
        conditions=[Condition(domain.boundary, lambda p: p.u)],
    )


problem = helmholtz(a=1, b=4)


def reference(x: ndarray, y: ndarray, a: int = 1, b: int = 4) -> dict[str, ndarray]:
    return {"u": np.sin(a * pi * x) * np.sin(b * pi * y)}

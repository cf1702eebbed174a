"""The nonlinear Schrödinger equation for a complex field h = u + iv. From Raissi et al. (2019)."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor, cosh, pi

from kan_fast.pinn import Box, Condition, Periodic, Problem
from kan_fast.pinn.references.spectral import PeriodicEvolution


def schrodinger(p: Any) -> Tensor:
    h, h_t, h_xx = p.u + 1j * p.v, p.u_t + 1j * p.v_t, p.u_xx + 1j * p.v_xx
    return 1j * h_t + h_xx / 2 + (p.u**2 + p.v**2) * h


domain = Box(x=(-5, 5), t=(0, pi / 2))
problem = Problem(
    domain,
    fields=["u", "v"],
    equations=schrodinger,
    conditions=[Condition(domain.initial, lambda p: [p.u - 2 / cosh(p.x), p.v]), Periodic("x")],
)

spectral = PeriodicEvolution(
    domain.ranges,
    initial=lambda x: 2 / np.cosh(x),
    diffusivity=0.5j,
    reaction=lambda h: 1j * abs(h) ** 2 * h,
    points=768,
    steps=5000,
)


def reference(x: ndarray, t: ndarray) -> dict[str, ndarray]:
    h = spectral(x, t)
    return {"u": h.real, "v": h.imag}

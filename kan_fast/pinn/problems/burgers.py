"""Burgers' equation: a sine wave steepens into a shock. From Raissi et al. (2019)."""

from numpy import ndarray
from torch import pi, sin

from kan_fast.pinn import Box, Condition, Problem
from kan_fast.pinn.references.cole_hopf import decaying_sine

VISCOSITY = 0.01 / pi

domain = Box(x=(-1, 1), t=(0, 1))
problem = Problem(
    domain,
    fields=["u"],
    equations=lambda p: p.u_t + p.u * p.u_x - VISCOSITY * p.u_xx,
    conditions=[
        Condition(domain.initial, lambda p: p.u + sin(pi * p.x)),
        Condition(domain.boundary, lambda p: p.u),
    ],
)


def reference(x: ndarray, t: ndarray) -> dict[str, ndarray]:
    return {"u": decaying_sine(x, t, VISCOSITY)}

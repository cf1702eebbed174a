"""The Allen-Cahn equation: phases separate, on a periodic line. From Raissi et al. (2019)."""

import numpy as np
from numpy import ndarray
from torch import cos, pi

from kan_fast.pinn import Box, Condition, Periodic, Problem
from kan_fast.pinn.references.spectral import PeriodicEvolution

DIFFUSIVITY = 1e-4

domain = Box(x=(-1, 1), t=(0, 1))
problem = Problem(
    domain,
    fields=["u"],
    equations=lambda p: p.u_t - DIFFUSIVITY * p.u_xx - 5 * (p.u - p.u**3),
    conditions=[
        Condition(domain.initial, lambda p: p.u - p.x**2 * cos(pi * p.x)),
        Periodic("x"),
    ],
)

spectral = PeriodicEvolution(
    domain.ranges,
    initial=lambda x: x**2 * np.cos(pi * x),
    diffusivity=DIFFUSIVITY,
    reaction=lambda u: 5 * u * (1 - u**2),
    points=4096,
    steps=400,
)


def reference(x: ndarray, t: ndarray) -> dict[str, ndarray]:
    return {"u": spectral(x, t).real}

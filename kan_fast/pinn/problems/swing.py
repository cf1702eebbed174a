"""A generator's angle against an infinite bus, swept over its power. From Misyris et al. (2019)."""

import numpy as np
from numpy import ndarray
from torch import sin

from kan_fast.pinn import Box, Condition, Problem
from kan_fast.pinn.references.sweep import SweptODE

INERTIA, DAMPING, LINE = 0.4, 0.15, 0.2

domain = Box(t=(0, 20), parameters={"power": (0.08, 0.18)})
problem = Problem(
    domain,
    fields=["delta"],
    equations=lambda p: INERTIA * p.delta_tt + DAMPING * p.delta_t + LINE * sin(p.delta) - p.power,
    conditions=[Condition(domain.initial, lambda p: [p.delta - 0.1, p.delta_t - 0.1])],
)


def rates(state: ndarray, power: ndarray) -> list[ndarray]:
    delta, speed = state
    return [speed, (power - DAMPING * speed - LINE * np.sin(delta)) / INERTIA]


integrated = SweptODE(domain.ranges, rates, initial=[0.1, 0.1])


def reference(t: ndarray, power: ndarray) -> dict[str, ndarray]:
    return {"delta": integrated(t, power)[0]}

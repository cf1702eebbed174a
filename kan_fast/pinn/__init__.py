"""Differential equations, solved by physics-informed networks."""

from kan_fast.pinn import saving  # noqa: F401  (it registers the solution with storage)
from kan_fast.pinn.domain import Box
from kan_fast.pinn.methods import EntropyViscosity, gradient_snr
from kan_fast.pinn.problem import Condition, Observations, Periodic, Problem
from kan_fast.pinn.solution import Solution
from kan_fast.pinn.solve import solve
from kan_fast.pinn.table import Table

__all__ = [
    "Box",
    "Condition",
    "EntropyViscosity",
    "Observations",
    "Periodic",
    "Problem",
    "Solution",
    "Table",
    "gradient_snr",
    "solve",
]

"""Kolmogorov-Arnold network layers on fused kernels."""

from kan_fast import bases
from kan_fast.backends.selection import available_backends, use_backend
from kan_fast.grid.refine import refine
from kan_fast.grid.update import update_grid
from kan_fast.layers.grouped import GroupedKANLinear, KANActivation
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.ops.derivatives import derivatives

__version__ = "0.1.0"

__all__ = [
    "KAN",
    "GroupedKANLinear",
    "KANActivation",
    "KANLinear",
    "available_backends",
    "bases",
    "derivatives",
    "refine",
    "update_grid",
    "use_backend",
]

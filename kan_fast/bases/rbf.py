"""Gaussian radial basis functions, as in FastKAN."""

import torch
from torch import Tensor

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Family
from kan_fast.bases.basis import LocalBasis

MAX_SIZE = 1024


class RBF(LocalBasis):
    """`size` Gaussians exp(-((x - centre) / h)^2), with centres h apart across `grid_range`."""

    def __init__(self, size: int = 8) -> None:
        self.size = check_integer("size", size, 2, MAX_SIZE)
        self._fuse(Family("rbf"))

    def __repr__(self) -> str:
        return f"RBF(size={self.size})"

    def make_grid(self, ranges: Tensor) -> Tensor:
        steps = torch.linspace(0, 1, self.size, dtype=ranges.dtype, device=ranges.device)
        return torch.lerp(ranges[:, :1], ranges[:, 1:], steps)

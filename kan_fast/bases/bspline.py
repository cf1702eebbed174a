"""B-splines on knots that each input has to itself."""

import torch
from torch import Tensor

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Family
from kan_fast.bases.basis import LocalBasis

MAX_DEGREE = 7
MAX_GRID_SIZE = 100_000


class BSpline(LocalBasis):
    """`grid_size + spline_order` splines of degree `spline_order` on `grid_size` intervals.

    There are `spline_order` extra knots on each side, across which the splines fade to zero.
    """

    def __init__(self, grid_size: int = 5, spline_order: int = 3) -> None:
        self.grid_size = check_integer("grid_size", grid_size, 1, MAX_GRID_SIZE)
        self.spline_order = check_integer("spline_order", spline_order, 1, MAX_DEGREE)
        self.size = self.grid_size + self.spline_order
        self._fuse(Family("spline", self.spline_order))

    def __repr__(self) -> str:
        return f"BSpline(grid_size={self.grid_size}, spline_order={self.spline_order})"

    def make_grid(self, ranges: Tensor) -> Tensor:
        steps = torch.arange(-self.spline_order, self.size + 1, device=ranges.device)
        return torch.lerp(ranges[:, :1], ranges[:, 1:], steps.to(ranges) / self.grid_size)

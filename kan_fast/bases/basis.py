"""What a layer needs to know about its basis."""

import torch
from torch import Tensor

from kan_fast.backends.plan import Family
from kan_fast.backends.reference.functions import basis_values
from kan_fast.ops.contractions import family_key


class Basis:
    """A family of `size` functions. It holds no tensors, so layers can share one.

    To add a basis in plain torch, set `size` and write `expand`.
    """

    size: int
    family: Family | None = None  # these two are set by the bases that have kernels
    key = ""
    linear = True  # whether an edge is linear in its coefficients, and so can take a scale

    def _fuse(self, family: Family) -> None:
        self.family, self.key = family, family_key(family)

    def expand(self, u: Tensor) -> Tensor:
        """The functions at each element of u, on a new last axis. `grid_range` maps to [-1, 1]."""
        raise NotImplementedError(
            f"{type(self).__name__} must define expand(u), which returns shape (*u.shape, size)"
        )

    def make_grid(self, ranges: Tensor) -> Tensor:
        """The rows that place the basis on each input, from their (low, high) ranges (in, 2)."""
        return ranges

    def values(self, grid: Tensor, x: Tensor) -> Tensor:
        """The functions at x (*, in), as (*, in, size)."""
        if self.family is not None:
            rows = x.reshape(-1, x.shape[-1]).to(grid.dtype)
            return basis_values(self.family, grid, rows, 0).reshape(*x.shape, self.size).to(x.dtype)
        low, high = grid.to(x.dtype).unbind(1)
        values = self.expand((2 * x - (low + high)) / (high - low))
        if not torch.jit.is_tracing() and values.shape != (*x.shape, self.size):
            raise ValueError(
                f"{type(self).__name__}.expand must return shape (*u.shape, size) = "
                f"{(*x.shape, self.size)}, but returned {tuple(values.shape)}"
            )
        return values

    def draw(self, coefficients: Tensor, grid: Tensor, spread: float) -> None:
        """Fill (in, size, out) with random curves whose root mean square is `spread`."""
        inputs, _, outputs = coefficients.shape
        x, mass = normal_quadrature()
        values = self.starting_values(x)
        defined = values.isfinite().all(1)  # a user's basis may be so only within its range
        if not defined[x.abs() < 1].all():
            raise ValueError(f"{type(self).__name__}.expand(u) must be finite for -1 < u < 1")
        values, mass = values[defined], mass[defined] / mass[defined].sum()
        modes = self.modes(mass @ values**2)  # (size, modes)
        modes *= spread / (mass @ (values @ modes) ** 2).sum().sqrt()
        noise = torch.randn(inputs, modes.shape[1], outputs, device=coefficients.device)
        coefficients.copy_(modes.to(noise) @ noise)

    def starting_values(self, x: Tensor) -> Tensor:
        """The functions (points, size) as a new layer on the range (-1, 1) has them."""
        return self.values(self.make_grid(x.new_tensor([[-1, 1]])), x[:, None])[:, 0]

    def modes(self, mean_squares: Tensor) -> Tensor:
        """Coefficients (size, modes) of the curves that random starts mix; later ones are faint."""
        rank = torch.arange(1, self.size + 1, device="cpu")
        return torch.diag(torch.where(mean_squares > 0, mean_squares.rsqrt(), 1) / rank)

    def make_denominator(self, inputs: int) -> Tensor | None:
        """Starting values of the parameter that `factor` takes, if the basis has one."""
        return None

    def factor(self, grid: Tensor, denominator: Tensor, x: Tensor) -> Tensor:
        """What all the curves of an input are multiplied by, with the shape of x."""
        raise NotImplementedError


class LocalBasis(Basis):
    """Bumps in a row. A random start is smooth, however many there are."""

    def modes(self, mean_squares: Tensor) -> Tensor:
        waves = torch.arange(min(self.size, 8), device="cpu")
        angles = torch.linspace(0, torch.pi, self.size, dtype=torch.float64, device="cpu")
        return torch.cos(angles[:, None] * waves) / (1 + waves)  # steeper curves blow up gradients


def normal_quadrature() -> tuple[Tensor, Tensor]:
    """Points and masses that give means over a standard normal input."""
    x = torch.linspace(-4, 4, 161, dtype=torch.float64, device="cpu")
    return x, torch.softmax(-x * x / 2, 0)

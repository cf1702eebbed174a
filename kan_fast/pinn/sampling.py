"""Points on a term's region."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from kan_fast.pinn.domain import Ranges, bounds, fixed_names
from kan_fast.pinn.terms import Points, Term, joined

_BINS = 48
_GRADING = 0.3  # 1 gives Chebyshev's points, 0 even ones
_INERTIA = 0.6  # the share of a density that one look at the residuals leaves


class Density:
    """Where a term's points are drawn: along each axis, bins that each get as many.

    Bins narrow where the points are needed, again and again, so a layer of any thinness is found.
    """

    def __init__(self, axes: int) -> None:
        self.edges = np.tile(np.linspace(0, 1, _BINS + 1), (axes, 1))

    def spread(self, unit: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Even points (N, axes) of the unit cube, moved into the bins, and the volume of each."""
        edges, scaled = torch.from_numpy(self.edges[axes].T), unit * _BINS
        bins = scaled.long().clamp(max=_BINS - 1)
        widths = edges.diff(dim=0).gather(0, bins)
        return edges.gather(0, bins) + (scaled - bins) * widths, (widths * _BINS).prod(1)

    def follow(self, unit: Tensor, share: Tensor) -> None:
        """Move toward giving each of these points (N, coordinates) its share."""
        for edges, column in zip(self.edges, unit.T.cpu().numpy(), strict=True):
            free = column >= 0
            wanted, _ = np.histogram(column[free], edges, weights=share.cpu().numpy()[free])
            if wanted.sum() > 0:
                wanted = np.convolve(np.pad(wanted, 1, "edge"), [1, 2, 1], "valid")
                mixed = _INERTIA / _BINS + (1 - _INERTIA) * wanted / wanted.sum()
                edges[1:-1] = np.interp(np.arange(1, _BINS) / _BINS, [0, *mixed.cumsum()], edges)


class Sampler:
    """Quasi-random points, drawn on the host so that a seed gives the same ones on any device.

    They crowd a little toward the ends of each range, where a polynomial strays first.
    """

    def __init__(self, seed: int, periodic: Sequence[str], device: torch.device) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.periodic, self.device = periodic, device

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float64, device="cpu")

    def draw(self, term: Term, count: int, density: Density | None = None) -> Points:
        """About `count` points, with masses that sum to one; fewer if the region has no more."""
        if term.observed is not None:
            return term.observed.to(self.device)
        share, pieces = -(-count // len(term.parts)), []
        for number, part in enumerate(term.parts):
            x, mass, unit = self._on_part(part, share, density)
            mass = mass / (mass.sum() * len(term.parts))
            pieces.append(term.points_on(number, x)._replace(mass=mass, unit=unit))
        points = joined(pieces).to(self.device)
        if term.annotate is not None:
            points.given.update(term.annotate(points.x))
        return points

    def among(self, pool: Points, share: Tensor, count: int) -> Points:
        """`count` of the pool, each as likely as its share, with masses to match."""
        ranks = (torch.arange(count, device="cpu") + self.uniform(count)).to(self.device) / count
        chosen = torch.searchsorted(share.cumsum(0), ranks).clamp(max=len(share) - 1)
        chosen, repeats = chosen.unique_consecutive(return_counts=True)
        mass = repeats * (pool.mass / share)[chosen]
        return pool.take(chosen)._replace(mass=mass / mass.sum())

    def _on_part(
        self, part: Ranges, count: int, density: Density | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        free = [name for name in part if name not in fixed_names(part)]
        low, high = bounds(part)
        x = low.repeat(count if free else 1, 1)
        mass, unit = torch.ones_like(x[:, 0]), torch.full_like(x, -1)
        if free:
            axes = [list(part).index(name) for name in free]
            drawn = (_sobol(len(free), count) + self.uniform(len(free))) % 1
            if density is not None:
                drawn, mass = density.spread(drawn, axes)
            unit[:, axes] = drawn
            grading = x.new_tensor([_GRADING * (name not in self.periodic) for name in free])
            graded = torch.lerp(drawn, (torch.pi / 2 * drawn).sin() ** 2, grading)
            x[:, axes] += graded * (high - low)[axes]
        return x, mass, unit


def is_finite_set(term: Term) -> bool:
    """Whether the term has only so many points, so that there are no fresh ones."""
    return term.observed is not None or all(len(fixed_names(p)) == len(p) for p in term.parts)


@lru_cache(maxsize=16)
def _sobol(dimension: int, count: int) -> Tensor:
    with torch.device("cpu"):
        return torch.quasirandom.SobolEngine(dimension).draw(count, dtype=torch.float64)

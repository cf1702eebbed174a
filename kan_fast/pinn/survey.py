"""A network's residuals on fresh points, free of units."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kan_fast.ops.derivatives import derivatives
from kan_fast.ops.taylor import Partial, closure
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.point import Fetch
from kan_fast.pinn.scaling import linearized, reach
from kan_fast.pinn.terms import LEAST_SIZE, Points, Summed, Term, reader

_LEAST_SPREAD = 0.2  # of a field's unit
_LEAST_PROFILE = 0.1  # of its median, where an equation degenerates


class Survey:
    """Each residual is measured against its size: the sum, over the channels that it reads, of its
    slope in the channel times the channel's typical magnitude. That is what has to cancel in it.

    No field counts as larger than its `ceiling`, or a problem with no solution could shrink its
    residuals by inflating its fields.
    """

    @torch.no_grad()
    def __init__(
        self, network: FieldNetwork, terms: Sequence[Term], pools: Sequence[Points], ceiling: Tensor
    ) -> None:
        self.network, self.terms, self.pools, self.ceiling = network, terms, pools, ceiling
        firsts = [(column,) for column in range(len(network.ranges))]
        inside = self._partials(pools[0], closure((*firsts, *[p for t in terms for p in t.wrt])))
        mass, fineness = pools[0].mass, network.layout.fineness(pools[0].x)
        self.means = mass @ inside[()]  # of every output
        spreads, fields = (mass @ (inside[()] - self.means) ** 2).sqrt(), len(network.scale)
        self.mean, self.spread = self.means[:fields], spreads[:fields]
        # Constant fields, which have no scale.
        self.vanishing = self.spread < torch.maximum(1e-9 * network.scale, 1e-12 * self.mean.abs())
        # A unit that has followed their spread down would make much of their rounding.
        expected = network.unit.maximum(network.scale * self.vanishing.all())
        levels = self.means.abs().clamp(min=1e-150)  # an unknown has the size that it is found to
        unit = torch.maximum(spreads, _LEAST_SPREAD * network.by_output(expected, levels))
        self.unit, ceiling = unit[:fields], network.by_output(ceiling, unit)
        typical = {
            partial: torch.maximum(
                (mass / fineness ** len(partial)) @ values.abs(),
                unit / reach(partial, network.ranges),
            )
            for partial, values in inside.items()
        } | {(): unit}
        # About how many radians the fields turn through, along half of each coordinate.
        self.activity = {
            name: float(((mass @ inside[first] ** 2).sqrt() / unit).max())
            * reach(first, network.ranges)
            for name, first in zip(network.ranges, firsts, strict=True)
        }
        self.typical = {p: size * (ceiling / unit).clamp(max=1) for p, size in typical.items()}

        self._levels: dict[Term, tuple[Tensor, Tensor]] = {}
        self.relative: list[Tensor] = []  # for each term, (residuals, N)
        self.bulk: list[Tensor] = []  # likewise: the parts that hold derivatives, over the size
        for term, pool in zip(terms, pools, strict=True):
            found = inside if pool is pools[0] else self._partials(pool, term.wrt)
            self._measure(term, pool, found)
        pairs = zip(self.relative, pools, strict=True)
        squares = torch.cat([values.square() @ pool.mass for values, pool in pairs])
        self.residuals: list[float] = squares.sqrt().nan_to_num(torch.inf, torch.inf).tolist()
        noisy = [term.is_noisy for term in terms for _ in term.uses]
        # Those that training can remove.
        self.removable = [
            r for r, is_noisy in zip(self.residuals, noisy, strict=True) if not is_noisy
        ]
        self.score = math.hypot(*self.residuals, *network.prior().tolist())

    def undefined(self) -> Iterator[tuple[Term, Points, str]]:
        """Each term that is NaN or infinite, the points where it is, and a text that says so."""
        for term, pool, relative in zip(self.terms, self.pools, self.relative, strict=True):
            if len(found := (~relative.isfinite()).nonzero()):
                row, column = found[0].tolist()
                pairs = zip(term.names.coordinates, pool.x[column].tolist(), strict=True)
                point = ", ".join(f"{name}={value:g}" for name, value in pairs)
                place = "in its region" if isinstance(term, Summed) else f"at {point}"
                points = pool.take(~relative[row].isfinite())
                yield term, points, f"{term.labels[row]} is NaN or infinite {place}"

    @torch.no_grad()
    def relative_at(self, term: Term, points: Points) -> Tensor:
        """(residuals, N)."""
        residuals = term.residuals(points, reader(self._partials(points, term.wrt)))
        return residuals / self.sizes_at(term, points)

    @torch.no_grad()
    def sizes_at(self, term: Term, points: Points) -> Tensor:
        """(residuals, N)."""
        least, level = self._levels[term]
        size = level * (self._profile(term, points) + least)
        if term.layered:
            fetch = reader(self._partials(points, term.wrt))
            size = _tempered(size, _steep_parts(term, fetch, linearized(term, points, fetch)[1]))
        return _for_noise(size, points)

    def _measure(self, term: Term, pool: Points, found: dict[Partial, Tensor]) -> None:
        residuals, signed = linearized(term, pool, reader(found))
        slopes, profile = self._local(signed, term, pool), self._profile(term, pool)
        ordered, order = profile.sort(1)
        middle = (pool.mass[order].cumsum(1) < 0.5).sum(1, keepdim=True)
        median = ordered.gather(1, middle)
        least = _LEAST_PROFILE * median.where(median > 0, 1)
        profile = profile + least
        means = (slopes / profile[:, None]) @ pool.mass  # (residuals, channels)
        level = (means @ self._magnitudes(term))[:, None]
        level = level.where(level > 0, 1)
        self._levels[term] = least, level
        size, steep = _for_noise(level * profile, pool), _steep_parts(term, reader(found), signed)
        self.relative.append(residuals / (_tempered(size, steep) if term.layered else size))
        self.bulk.append(steep / size)
        if term is self.terms[0]:
            self.slopes = means.copysign(signed.sign() @ pool.mass)  # each with its usual sign

    def _profile(self, term: Term, points: Points) -> Tensor:
        """The size that each residual would have if the fields were alike everywhere. It follows
        coefficients such as 1 / r, which would otherwise give a few points all the weight."""
        alike = {
            (field, partial): (self.typical[partial] / 2 + (0 if partial else self.means))[field]
            for field, partial in term.channels
        }
        values = {channel: value.expand(len(points.x)) for channel, value in alike.items()}
        slopes = self._local(linearized(term, points, values.__getitem__)[1], term, points)
        if isinstance(term, Summed):  # its nodes share one residual
            return (self._magnitudes(term) @ slopes).mean(1, keepdim=True).expand(-1, len(points.x))
        # No network is right all the way into a corner, and its error there must not rule the loss.
        corners = self.network.steepness(points.x) ** (1.5 if term is self.terms[0] else 0.5)
        return self._magnitudes(term) @ slopes * corners

    def _local(self, slopes: Tensor, term: Term, points: Points) -> Tensor:
        """Their sizes (residuals, channels, N), allowing for larger derivatives near a hole."""
        sizes, layout = slopes.abs().nan_to_num(0, 0), self.network.layout
        if not layout.holes:
            return sizes
        orders = sizes.new_tensor([len(partial) for _, partial in term.channels])
        return sizes * layout.fineness(points.x) ** orders[:, None]

    def _magnitudes(self, term: Term) -> Tensor:
        return torch.stack([self.typical[partial][field] for field, partial in term.channels])

    def _partials(self, points: Points, wrt: Sequence[Partial]) -> dict[Partial, Tensor]:
        return dict(zip(wrt, derivatives(self.network, points.x, wrt), strict=True))


def _steep_parts(term: Term, fetch: Fetch, slopes: Tensor) -> Tensor:
    """(residuals, N): the size at each point of the parts that hold derivatives."""
    derived = torch.stack([fetch(channel) * bool(channel[1]) for channel in term.channels])
    return (slopes * derived).abs().nan_to_num(0, 0).sum(1)


def _for_noise(size: Tensor, points: Points) -> Tensor:
    return size.maximum(points.given[LEAST_SIZE]) if LEAST_SIZE in points.given else size


def _tempered(size: Tensor, steep: Tensor) -> Tensor:
    """With this size a layer costs the same however thin it is. Otherwise training would rather
    leave it out, and break the boundary condition."""
    return size * (1 + steep / size).sqrt()

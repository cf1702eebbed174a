"""An equation or a condition, in the form that training uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.ops.taylor import Partial, Partials
from kan_fast.pinn.conditions import Function
from kan_fast.pinn.names import Channel, Names
from kan_fast.pinn.parts import Part, Ranges
from kan_fast.pinn.point import Fetch, Point

# Keys of `Points.given`.
NOISE = "noise"  # the standard deviation of a measurement
LEAST_SIZE = "least size"  # that a measurement's misfit is divided by, for its noise
GROUP, WEIGHT = "group", "weight"  # the integral that a node belongs to, and its weight in it


class Points(NamedTuple):
    x: Tensor  # (N, coordinates)
    mass: Tensor  # (N,): the share of the region that each stands for
    given: dict[str, Tensor]  # (N,) each: normals, measured values
    unit: Tensor  # (N, coordinates): where each was drawn in the unit cube; negative if fixed

    def take(self, index: Any) -> "Points":
        return self._mapped(lambda values: values[index])

    def to(self, device: torch.device) -> "Points":
        return self._mapped(lambda values: values.to(device))

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Points":
        given = {name: function(values) for name, values in self.given.items()}
        return Points(function(self.x), function(self.mass), given, function(self.unit))


def points_at(x: Tensor, given: dict[str, Tensor]) -> Points:
    """Points that were not drawn, with equal masses."""
    return Points(x, torch.ones_like(x[:, 0]) / len(x), given, torch.full_like(x, -1))


def joined(pieces: Sequence[Points]) -> Points:
    xs, masses, givens, units = zip(*pieces, strict=True)
    given = {name: torch.cat([each[name] for each in givens]) for name in givens[0]}
    return Points(torch.cat(xs), torch.cat(masses), given, torch.cat(units))


def reader(found: Mapping[Partial, Tensor], rows: slice = slice(None)) -> Fetch:
    """Fetches channels from the results of `derivatives`, which are (N, fields) each."""
    return lambda channel: found[channel[1]][rows, channel[0]]


def labels_for(name: str, count: int) -> list[str]:
    """The names of a term's residuals."""
    return [name if count == 1 else f"{name} [{n}]" for n in range(count)]


@dataclass(frozen=True, eq=False)
class Term:
    """One function of `p`, where it holds, and what it reads."""

    name: str
    names: Names
    function: Function
    parts: tuple[Part, ...]
    observed: Points | None = None  # if given, the only points there are
    annotate: Callable[[Tensor], dict[str, Tensor]] | None = None  # more data for new points
    differentiable: bool = False  # whether it calls `p.diff`
    uses: tuple[frozenset[Channel], ...] = ()  # what each of its residuals depends on
    channels: tuple[Channel, ...] = ()  # all that it reads
    is_noisy: bool = False  # whether its measurements are not to be met, only approached
    is_pulled: bool = False  # whether measurements would have the network break it between points
    layered: bool = False  # whether its solution has thin layers
    factors: dict[Channel, float] = field(default_factory=dict)  # on channels, to ease a problem

    @cached_property
    def wrt(self) -> Partials:
        return tuple(sorted({partial for _, partial in self.channels}))

    @property
    def labels(self) -> list[str]:
        return labels_for(self.name, len(self.uses))

    @property
    def ranges(self) -> Ranges:
        """The box around its parts."""
        ends = {name: [part.ranges[name] for part in self.parts] for name in self.names.coordinates}
        return {name: (min(map(min, pairs)), max(map(max, pairs))) for name, pairs in ends.items()}

    @property
    def is_local(self) -> bool:
        """Whether it holds at each point of its parts."""
        return self.observed is None

    def points_on(self, part: Part, unit: Tensor) -> Points:
        """At `unit` (N, part.free) on one of its parts. Their masses are the map's stretch."""
        x, stretch = part.place(unit)
        normals = part.normals(unit) if all(each.has_normals for each in self.parts) else {}
        drawn = torch.full_like(x, -1)
        drawn[:, part.columns(part.free)] = unit
        return Points(x, stretch, {f"normal.{k}": n for k, n in normals.items()}, drawn)

    def annotated(self, points: Points) -> Points:
        extra = self.annotate(points.x) if self.annotate else {}
        return points._replace(given=points.given | extra)

    def constant(self, levels: Tensor, count: int) -> Fetch:
        """Fetches the channels of fields that have these values, and of unknowns at their guess."""
        guesses = [unknown.guess for unknown in self.names.unknowns.values()]
        outputs = torch.cat([levels, levels.new_tensor(guesses), levels])
        return lambda channel: (outputs[channel[0]] * (not channel[1])).expand(count)

    def residuals(self, points: Points, fetch: Fetch) -> Tensor:
        """(residuals, N), from the channels that `fetch` gives."""
        keep_graph = torch.is_grad_enabled()
        with torch.set_grad_enabled(keep_graph or self.differentiable):
            values = self.of_point(self.point(points, fetch), len(points.x))
        return values if keep_graph else values.detach()

    def point(self, points: Points, fetch: Fetch) -> Point:
        def eased(channel: Channel) -> Tensor:
            values = fetch(channel)
            return values * self.factors[channel] if channel in self.factors else values

        return Point(self.names, points.x, eased, points.given, self.differentiable)

    def of_point(self, point: Point, count: int) -> Tensor:
        residuals = list(self.flattened(self.function(point), count))
        if not residuals:
            raise ValueError(f"{self.name} returned an empty list; return what must be zero")
        return torch.stack(residuals)

    def flattened(self, result: Any, count: int) -> Iterator[Tensor]:
        if isinstance(result, list | tuple):
            for item in result:
                yield from self.flattened(item, count)
        elif not isinstance(result, Tensor) or result.dtype is torch.bool:
            raise TypeError(
                f"{self.name} must return what has to be zero, as a tensor computed from p or a "
                f"list of them, such as `p.u - 1` for u = 1; it returned "
                f"{getattr(result, 'dtype', type(result).__name__)}"
            )
        elif result.shape != (count,):
            raise ValueError(
                f"{self.name} must return one value for each point, of shape ({count},), but "
                f"returned shape {tuple(result.shape)}. Everything in p has shape (N,); mixing "
                "that with (N, 1) gives (N, N)"
            )
        elif result.is_complex():
            yield from (result.real, result.imag)
        else:
            yield result


@dataclass(frozen=True, eq=False)
class Summed(Term):
    """An integral, for each value of the other coordinates. Each of its nodes bears its miss."""

    summed: tuple[str, ...] = ()  # the coordinates that it is over
    total: float = 0.0

    @property
    def is_local(self) -> bool:
        return False

    @property
    def integrand(self) -> Term:
        return Term(**{each.name: getattr(self, each.name) for each in fields(Term)})

    def residuals(self, points: Points, fetch: Fetch) -> Tensor:
        parts = super().residuals(points, fetch) * points.given[WEIGHT]
        return by_group(parts, points)[:, points.given[GROUP]] - self.total


def by_group(values: Tensor, points: Points) -> Tensor:
    """Sums (residuals, nodes, *) into (residuals, integrals, *)."""
    groups = points.given[GROUP]
    sums = values.new_zeros(len(values), int(groups.max()) + 1, *values.shape[2:])
    return sums.index_add(1, groups, values)

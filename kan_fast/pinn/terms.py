"""An equation or a condition, in the form that training uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.ops.taylor import Partial, Partials
from kan_fast.pinn.domain import Ranges
from kan_fast.pinn.names import Channel, Names
from kan_fast.pinn.point import Fetch, Point
from kan_fast.pinn.problem import Function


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


def constant(levels: Tensor, count: int) -> Fetch:
    """Fetches the channels of fields that have these values everywhere."""
    return lambda channel: (levels[channel[0]] * (not channel[1])).expand(count)


@dataclass(frozen=True, eq=False)
class Term:
    """One function of `p`, where it holds, and what it reads."""

    name: str
    names: Names
    function: Function
    parts: tuple[Ranges, ...]
    normals: tuple[dict[str, float], ...] = ()  # one for each part, or none
    observed: Points | None = None  # if given, the only points there are
    annotate: Callable[[Tensor], dict[str, Tensor]] | None = None  # more data for new points
    differentiable: bool = False  # whether it calls `p.diff`
    uses: tuple[frozenset[Channel], ...] = ()  # what each of its residuals depends on
    channels: tuple[Channel, ...] = ()  # all that it reads
    layered: bool = False  # whether its solution has thin layers
    factors: dict[Channel, float] = field(default_factory=dict)  # on channels, to ease a problem

    @cached_property
    def wrt(self) -> Partials:
        return tuple(sorted({partial for _, partial in self.channels}))

    @property
    def labels(self) -> list[str]:
        count = len(self.uses)
        return [self.name if count == 1 else f"{self.name} [{n}]" for n in range(count)]

    def points_on(self, number: int, x: Tensor) -> Points:
        """Points on one of the parts, with its normal."""
        normal = self.normals[number] if self.normals else {}
        return points_at(x, {f"normal.{k}": torch.full_like(x[:, 0], n) for k, n in normal.items()})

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
        residuals = list(self._flattened(self.function(point), count))
        if not residuals:
            raise ValueError(f"{self.name} returned an empty list; return what must be zero")
        return torch.stack(residuals)

    def _flattened(self, result: Any, count: int) -> Iterator[Tensor]:
        if isinstance(result, list | tuple):
            for item in result:
                yield from self._flattened(item, count)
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

"""Where equations hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kan_fast.arguments import check_pair
from kan_fast.pinn.geometry.edges import segments
from kan_fast.pinn.geometry.figures import combined
from kan_fast.pinn.geometry.patches import Area, Curve, Plane
from kan_fast.pinn.names import TIME, check_names, check_unambiguous
from kan_fast.pinn.parts import ROUNDING, Part, Range, Ranges
from kan_fast.pinn.regions import Region
from kan_fast.training.tables import as_floats, broadcast

_LONGEST_TEXT = 200


class Domain:
    """A range for each coordinate, two of which may be confined to a plane figure.

    `Box`, `Disc` and `Polygon` make one. They combine with `|`, `-` and `&` in the plane, and `*`
    adds the coordinates of a box.
    """

    def __init__(
        self,
        ranges: Ranges,
        parameters: Sequence[str] = (),
        area: Area | None = None,
        text: str = "",
    ) -> None:
        check_names("coordinate", list(ranges))
        check_unambiguous(list(ranges))
        self.ranges, self.parameters, self.area = dict(ranges), tuple(parameters), area
        self.space = tuple(name for name in ranges if name not in (TIME, *parameters))
        self.text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
        self.ranges.update(area.ranges if area else {})

    def __repr__(self) -> str:
        texts = [f"{n}={ends}" for n, ends in self.ranges.items() if n not in self.parameters]
        swept = {name: self.ranges[name] for name in self.parameters}
        return self.text or f"Box({', '.join(texts)}{f', parameters={swept}' if swept else ''})"

    def __or__(self, other: "Domain") -> "Domain":
        return self._combined("|", other)

    def __sub__(self, other: "Domain") -> "Domain":
        return self._combined("-", other)

    def __and__(self, other: "Domain") -> "Domain":
        return self._combined("&", other)

    def __mul__(self, other: "Domain") -> "Domain":
        if not isinstance(other, Domain) or (self.area and other.area):
            raise TypeError(f"`*` adds the coordinates of a Box, such as time, and not {other!r}")
        if shared := self.ranges.keys() & other.ranges.keys():
            raise ValueError(f"`*` adds new coordinates, but both sides have {min(shared)}")
        ranges, parameters = self.ranges | other.ranges, self.parameters + other.parameters
        ordered = dict(sorted(ranges.items(), key=lambda item: item[0] in parameters))
        area = self.area or other.area
        return Domain(ordered, parameters, area, f"{self!r} * {other!r}" if area else "")

    @property
    def whole(self) -> Part:
        return Part(self.ranges, self.area)

    @property
    def interior(self) -> Region:
        return Region(self, (self.whole,), "interior")

    @property
    def boundary(self) -> Region:
        """The boundary in space, at all times."""
        walls = [self._wall(self.area, slice(None))._replace(is_open=True)] if self.area else []
        names = [name for name in self.space if name not in self.whole.plane]
        faces = [self.whole.over(**{n: (end, end)}) for n in names for end in self.ranges[n]]
        faces = [face._replace(normal=self._normal(face.ranges), is_open=True) for face in faces]
        return Region(self, (*walls, *faces), "boundary")

    @property
    def initial(self) -> Region:
        """The first instant."""
        if TIME not in self.ranges:
            raise ValueError(
                f"{self!r} has no time, which is the coordinate named {TIME}; rename one, or use "
                "domain.at(...)"
            )
        return Region(self, self.at(t=self.ranges[TIME][0]).parts, "initial")

    def at(self, **where: float | Range) -> Region:
        """A face, slice or point, as `at(x=1)`; a pair limits it, as `at(x=1, y=(0, 0.5))`.

        A line that runs along straight sides of a shape gives those sides alone.
        """
        ranges = self.narrowed(**where)
        label = ", ".join(
            f"{name}={low:g}" if low == high else f"{name} in {low, high}"
            for name, (low, high) in ((name, ranges[name]) for name in where)
        )
        part: Part | None = Part(ranges, self.area, self._normal(ranges))
        if self.area and where.keys() & set(self.area.plane):
            part = Part(ranges, None, self._normal(ranges)).within(
                self.area.plane, self.area.figure
            )
        if part is None:
            raise ValueError(f"{label} holds no point of {self!r}")
        return Region(self, (part,), label or "interior")

    def part(self, name: str) -> Region:
        """The part of the boundary that a `Disc` or a `Polygon` was given this name for."""
        names = self.area.figure.edges.name if self.area else np.array([], object)
        if not self.area or not name or name not in names:
            raise ValueError(
                f"no part of the boundary is named {name!r}; it has {sorted(set(names) - {''})}. "
                "Give a Disc or a Polygon a name=..., or use domain.at(...)"
            )
        return Region(self, (self._wall(self.area, names == name),), name)

    def contains(self, /, **coordinates: Any) -> Tensor:
        """Whether each point is in the domain or on its boundary. The arrays broadcast."""
        x = self.stacked(coordinates, "contains")
        return self.whole.covers(x.reshape(-1, x.shape[-1]), ROUNDING).view(x.shape[:-1])

    def stacked(self, coordinates: dict[str, Any], taker: str) -> Tensor:
        """(*, coordinates), from tensors, arrays or numbers; on the device of any tensor."""
        if coordinates.keys() != self.ranges.keys():
            raise TypeError(
                f"{taker} takes each of {', '.join(self.ranges)} by name, and was given "
                f"{', '.join(coordinates) or 'none'}"
            )
        columns = broadcast({name: as_floats(coordinates[name], name) for name in self.ranges})
        x = torch.stack(list(columns.values()), -1)
        devices = [c.device for c in coordinates.values() if isinstance(c, Tensor) and not c.is_cpu]
        return x.to(devices[0]) if devices else x

    def narrowed(self, **where: float | Range) -> Ranges:
        """The ranges, with these in place of their own."""
        ranges = dict(self.ranges)
        for name, value in where.items():
            if name not in self.ranges:
                raise ValueError(f"{self!r} has no coordinate {name!r}")
            pair = isinstance(value, tuple | list)
            first, last = _checked_range(name, value) if pair else (value, value)
            ranges[name] = self._inside(name, first), self._inside(name, last)
        return ranges

    def plane_with(self, other: "Domain") -> Plane | None:
        """The coordinates of whichever has a figure."""
        planes = {domain.area.plane for domain in (self, other) if domain.area}
        if len(planes) > 1 or not all(
            n in d.space for p in planes for n in p for d in (self, other)
        ):
            raise ValueError(
                f"{self!r} and {other!r} do not lie in one plane; give both the same coordinates"
            )
        return planes.pop() if planes else None

    def extended(self, region: Region) -> tuple[Part, ...]:
        """The parts of a region of another shape in this plane, in this domain's coordinates."""
        source, plane = region.domain, self.plane_with(region.domain)
        others = {n: ends for n, ends in source.ranges.items() if n not in (plane or ())}
        if not (others.items() <= self.ranges.items() if plane else source.ranges == self.ranges):
            raise ValueError(f"a condition lies on {source!r}, but the domain is {self!r}")
        parts = []
        for part in region.parts:
            normal = part.normal and dict.fromkeys(self.space, 0.0) | part.normal
            part = part._replace(ranges=self.ranges | part.ranges, normal=normal)
            if plane and not part.patch:  # a side of a box becomes an edge like any other
                low, high = map(complex, *(part.ranges[name] for name in plane))
                if (low.real == high.real) != (low.imag == high.imag):
                    part = part._replace(patch=Curve(plane, segments(low, high)))
            if plane and part.patch:
                part = part.over(**{name: self.ranges[name] for name in plane})
            parts.append(part)
        return tuple(parts)

    def holding(self, region: Region) -> tuple[Part, ...]:
        """What this domain holds of a region. Normals point out of this domain."""
        parts, plane = self.extended(region), self.plane_with(region.domain)
        if plane is None:
            return parts
        figure, flat = self.whole.figure_in(plane), dict.fromkeys(self.space, 0.0)
        held = [inside for part in parts if (inside := part.within(plane, figure))]
        if parts and not held:
            raise ValueError(
                f"a condition lies on the {region.label} of {region.domain!r}, which is off the "
                f"domain {self!r}"
            )
        return tuple(p._replace(normal=flat) if isinstance(p.patch, Curve) else p for p in held)

    def _combined(self, operation: str, other: "Domain") -> "Domain":
        if not isinstance(other, Domain):
            raise TypeError(f"`{operation}` combines a shape with a shape, and not with {other!r}")
        larger, smaller = sorted((self, other), key=lambda domain: -len(domain.ranges))
        plane: Any = self.plane_with(other) or smaller.space
        rest = {(name, ends) for name, ends in smaller.ranges.items() if name not in plane}
        if len(plane) != 2 or not set(plane) <= set(larger.space) or rest - larger.ranges.items():
            raise ValueError(
                f"`{operation}` combines shapes in two coordinates of space, and any others must "
                f"agree; got {self!r} and {other!r}. Add the others afterwards, with `* Box(...)`"
            )
        figure = combined(self.whole.figure_in(plane), operation, other.whole.figure_in(plane))
        text = f"({self!r} {operation} {other!r})"
        if not figure.edges.size:
            raise ValueError(f"{text} is empty; check the sizes, and the order of the two")
        return Domain(larger.ranges, larger.parameters, Area(plane, figure), text)

    def _wall(self, area: Area, kept: Any) -> Part:
        return Part(self.ranges, Curve(area.plane, area.figure.edges.take(kept)))

    def _normal(self, ranges: Ranges) -> dict[str, float] | None:
        """The outward normal of a flat face; None for any other part."""
        ends = [n for n in self.space if ranges[n][0] == ranges[n][1] in self.ranges[n]]
        if len(ends) != 1:
            return None
        sign = 1.0 if ranges[ends[0]][0] == self.ranges[ends[0]][1] else -1.0
        return {name: sign * (name == ends[0]) for name in self.space}

    def _inside(self, name: str, value: Any) -> float:
        (low, high), value = self.ranges[name], float(value)
        slack = ROUNDING * (high - low)
        if not low - slack <= value <= high + slack:
            raise ValueError(
                f"{name}={value:g} holds no point of the domain, where {name} runs from {low:g} "
                f"to {high:g}"
            )
        for end in (low, high):  # 0.1 + 0.2 names the face at 0.3, as does float32's 0.3
            if abs(value - end) <= min(slack, 1e-7 * abs(end) + 1e-12 * (high - low)):
                return end
        return min(max(value, low), high)


class Box(Domain):
    """A range for each coordinate, as in `Box(x=(-1, 1), t=(0, 1))`. The one named `t` is time.

    `parameters` are further coordinates, to sweep: they have no boundary.
    """

    def __init__(self, *, parameters: Mapping[str, Range] | None = None, **ranges: Range) -> None:
        if not isinstance(parameters, Mapping | None):
            raise TypeError(
                f'parameters must be a dict such as {{"a": (0, 1)}}, not {parameters!r}'
            )
        swept = dict(parameters or {})
        if not ranges and not swept:
            raise ValueError("a Box needs at least one coordinate, as in Box(x=(0, 1))")
        check_names("coordinate", [*ranges, *swept])
        if TIME in swept:
            raise ValueError(f"{TIME} is time; give it as Box({TIME}=...), not as a parameter")
        checked = {name: _checked_range(name, ends) for name, ends in (ranges | swept).items()}
        super().__init__(checked, tuple(swept))


def _checked_range(name: str, ends: Any) -> Range:
    expected = f"{name} must be a finite (low, high) pair with low < high, not {ends!r}"
    low, high = check_pair(ends, expected)
    if not -math.inf < low < high < math.inf:
        raise ValueError(expected)
    return low, high

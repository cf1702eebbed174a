"""Where equations and conditions hold."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kan_fast.pinn.names import TIME, check_names, check_unambiguous

Range = tuple[float, float]
Ranges = dict[str, Range]

ROUNDING = 1e-6  # of a range: how far outside it a value may be, as float32's pi / 2 is


@dataclass(frozen=True)
class Region:
    """Parts of a box. Each part is a box itself, whose ranges may be single values."""

    box: "Box"
    parts: tuple[Ranges, ...]
    label: str
    open_to: frozenset[int] = frozenset()  # the parts that vanish if their coordinate is periodic

    def __or__(self, other: "Region") -> "Region":
        if not isinstance(other, Region) or other.box.ranges != self.box.ranges:
            raise TypeError(f"`|` joins regions of one domain, and {other!r} is not one of this")
        added = [n for n, part in enumerate(other.parts) if part not in self.parts]
        open_to = {len(self.parts) + at for at, n in enumerate(added) if n in other.open_to}
        parts = (*self.parts, *(other.parts[n] for n in added))
        return Region(self.box, parts, f"{self.label} | {other.label}", self.open_to | open_to)

    def __repr__(self) -> str:
        return f"Region({self.label})"

    def parts_given(self, periodic: Iterable[str]) -> tuple[Ranges, ...]:
        """A periodic coordinate has no ends, so they are no part of `boundary`."""
        return tuple(
            part
            for number, part in enumerate(self.parts)
            if number not in self.open_to or not set(fixed_names(part)) & set(periodic)
        )


class Box:
    """A range for each coordinate, as in `Box(x=(-1, 1), t=(0, 1))`. The one named `t` is time.

    `parameters` are further coordinates, to sweep: they have no boundary.
    """

    def __init__(self, *, parameters: Mapping[str, Range] | None = None, **ranges: Range) -> None:
        if not ranges:
            raise ValueError("a Box needs at least one coordinate, as in Box(x=(0, 1))")
        if not isinstance(parameters, Mapping | None):
            raise TypeError(
                f'parameters must be a dict such as {{"a": (0, 1)}}, not {parameters!r}'
            )
        self.parameters = tuple(parameters or ())
        check_names("coordinate", [*ranges, *self.parameters])
        if TIME in self.parameters:
            raise ValueError(f"{TIME} is time; give it as Box({TIME}=...), not as a parameter")
        given = {**ranges, **(parameters or {})}
        self.ranges: Ranges = {name: _checked_range(name, ends) for name, ends in given.items()}
        self.space = tuple(name for name in ranges if name != TIME)
        check_unambiguous(list(self.ranges))

    def __repr__(self) -> str:
        texts = [f"{n}={ends}" for n, ends in self.ranges.items() if n not in self.parameters]
        swept = {name: self.ranges[name] for name in self.parameters}
        return f"Box({', '.join(texts)}{f', parameters={swept}' if swept else ''})"

    @property
    def interior(self) -> Region:
        return Region(self, (self.ranges,), "interior")

    @property
    def boundary(self) -> Region:
        """Both ends of each coordinate of space, at all times."""
        ends = [(name, end) for name in self.space for end in self.ranges[name]]
        parts = tuple({**self.ranges, name: (end, end)} for name, end in ends)
        return Region(self, parts, "boundary", frozenset(range(len(parts))))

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
        """A face, slice or point, as `at(x=1)`; a pair limits it, as `at(x=1, y=(0, 0.5))`."""
        part = dict(self.ranges)
        for name, value in where.items():
            if name not in self.ranges:
                raise ValueError(f"{self!r} has no coordinate {name!r}")
            pair = isinstance(value, tuple | list)
            first, last = _checked_range(name, value) if pair else (value, value)
            part[name] = self._inside(name, first), self._inside(name, last)
        label = ", ".join(
            f"{name}={part[name][0]:g}" if name in fixed_names(part) else f"{name} in {part[name]}"
            for name in where
        )
        return Region(self, (part,), label or "interior")

    def normal(self, part: Ranges) -> dict[str, float] | None:
        """The outward normal of a face; None for any other part."""
        ends = [n for n in fixed_names(part) if n in self.space and part[n][0] in self.ranges[n]]
        if len(ends) != 1:
            return None
        sign = 1.0 if part[ends[0]][0] == self.ranges[ends[0]][1] else -1.0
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


def bounds(ranges: Ranges, device: torch.device | str = "cpu") -> Tensor:
    """(2, coordinates): the low ends, then the high."""
    return torch.tensor(list(ranges.values()), dtype=torch.float64, device=device).T


def fixed_names(part: Ranges) -> list[str]:
    return [name for name, (low, high) in part.items() if low == high]


def _checked_range(name: str, ends: Any) -> Range:
    expected = f"{name} must be a finite (low, high) pair with low < high, not {ends!r}"
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise ValueError(expected) from None
    if not -math.inf < low < high < math.inf:
        raise ValueError(expected)
    return low, high

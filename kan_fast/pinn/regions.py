"""Where a condition holds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kan_fast.pinn.geometry.edges import TOUCH
from kan_fast.pinn.geometry.figures import combined
from kan_fast.pinn.geometry.patches import Area, Curve
from kan_fast.pinn.parts import Part

if TYPE_CHECKING:
    from kan_fast.pinn.domain import Domain


@dataclass(frozen=True)
class Region:
    """Parts of a domain, such as `domain.boundary`. Regions combine with `|` and `-`."""

    domain: "Domain"
    parts: tuple[Part, ...]
    label: str

    def __repr__(self) -> str:
        return f"Region({self.label})"

    def __or__(self, other: "Region") -> "Region":
        domain, own, theirs = self._together(other, "|")
        added = [rest for part in theirs if (rest := _less(part, own))]
        return Region(domain, (*own, *added), f"{self.label} | {other.label}")

    def __sub__(self, other: "Region") -> "Region":
        domain, own, theirs = self._together(other, "-")
        for part in theirs:
            if not isinstance(part.patch, Curve) and all(part[:2] != each[:2] for each in own):
                raise ValueError(
                    f"`-` takes away whole faces of a box, or edges of a shape, and {other.label} "
                    f"is no such part of {self.label}; name what is left with domain.at(...)"
                )
        left = tuple(rest for part in own if (rest := _less(part, theirs)))
        return Region(domain, left, f"{self.label} - {other.label}")

    def _together(
        self, other: "Region", operation: str
    ) -> tuple["Domain", tuple[Part, ...], tuple[Part, ...]]:
        if not isinstance(other, Region):
            raise TypeError(f"`{operation}` joins regions of one domain, and {other!r} is none")
        domains = self.domain, other.domain
        if not any(domain.area for domain in domains):
            if self.domain.ranges != other.domain.ranges:
                raise TypeError(
                    f"`{operation}` joins regions of one domain, and {other!r} is not one of this"
                )
            return self.domain, self.parts, other.parts
        domain = max(domains, key=lambda each: (len(each.ranges), bool(each.area)))
        return domain, domain.extended(self), domain.extended(other)


def disjoint(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """Parts that cover the same points, each of them once."""
    found: list[Part] = []
    for number, part in enumerate(parts):
        pieces = [part]
        for other in parts[:number]:
            pieces = [rest for piece in pieces for rest in _outside(piece, other)]
        found += pieces
    return tuple(found)


def _outside(part: Part, other: Part) -> list[Part]:
    """The pieces of it that the other leaves: slabs beside their common box, then its patch's."""
    if part.free != other.free:
        return [part]
    pieces, common = [], part
    for name in (name for name in part.ranges if name not in part.plane):
        (low, high), (first, last) = part.ranges[name], other.ranges[name]
        first, last = max(low, first), min(high, last)
        if first > last or (first == last and low < high):
            return [part]
        pieces += [common.over(**{name: (a, b)}) for a, b in ((low, first), (last, high)) if a < b]
        common = common.over(**{name: (first, last)})
    if isinstance(own := part.patch, Area):
        figure = combined(own.figure, "-", other.figure_in(own.plane))
        rest = common._replace(patch=Area(own.plane, figure)) if figure.edges.size else None
    else:
        rest = _less(common, (other._replace(ranges=common.ranges),))
    return [*pieces, rest] if rest else pieces


def _less(part: Part, others: tuple[Part, ...]) -> Part | None:
    """What is left of it outside the others: all or nothing, unless they are curves."""
    for other in others:
        if part[:2] == other[:2]:
            return None
        if not (isinstance(own := part.patch, Curve) and isinstance(other.patch, Curve)):
            continue
        if all(ends == other.ranges[n] for n, ends in part.ranges.items() if n not in own.plane):
            theirs, touch = other.patch.edges, TOUCH * float(own.edges.length.sum())
            edges = own.edges.cut_by(theirs, touch)
            apart = [theirs.distance(middle).min() > touch for middle in edges.point(0.5)]
            if not (rest := Curve(own.plane, edges, own.is_wall).only(np.array(apart))):
                return None
            part = part._replace(patch=rest)
    return part

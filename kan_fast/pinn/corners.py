"""Corners where the boundary values jump, as under the ends of a sliding lid.

There a field depends on the direction that it is approached from, which no smooth function of the
coordinates can do. So the network gets the direction and the nearness as further inputs.
"""

from collections.abc import Sequence
from itertools import combinations, product

import torch
from torch import Tensor

from kan_fast.pinn.domain import Box, Ranges, bounds, fixed_names
from kan_fast.pinn.network import Corner
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.scaling import linearized
from kan_fast.pinn.terms import Term, constant

_BESIDE = 1e-9  # of a range: how far from a corner each face's values are read
_JUMP = 1e-3  # of a field's scale
_MOST = 8


def jumping_corners(
    domain: Box, conditions: Sequence[Term], offset: Tensor, scale: Tensor, sampler: Sampler
) -> tuple[Corner, ...]:
    found = []
    columns = list(domain.ranges)
    for names, sides in product(combinations(domain.space, 2), product((0, 1), repeat=2)):
        unit = sampler.uniform(8, len(columns))  # along an edge, in more than two dimensions
        values = []
        for face in names:
            for name, side in zip(names, sides, strict=True):
                unit[:, columns.index(name)] = side if name == face else abs(side - _BESIDE)
            low, high = bounds(domain.ranges)
            x = torch.lerp(low, high, unit).to(sampler.device)
            values.append(_given_values(conditions, face, x, offset))
        if ((values[0] - values[1]).abs() > _JUMP * scale).any():
            found.append(Corner(tuple(map(columns.index, names)), sides))
    return tuple(found) if len(found) <= _MOST else ()


def _given_values(conditions: Sequence[Term], face: str, x: Tensor, offset: Tensor) -> Tensor:
    """(N, fields): what the conditions on a face set each field to at x; NaN where they do not."""
    values = torch.full((len(x), len(offset)), torch.nan, dtype=x.dtype, device=x.device)
    for term in conditions:
        for number, part in enumerate(term.parts):
            if fixed_names(part) != [face] or not (inside := _within(part, x)).any():
                continue
            points = term.points_on(number, x)
            residuals, slopes = linearized(term, points, constant(offset, len(x)))
            for residual, slope, uses in zip(residuals, slopes, term.uses, strict=True):
                (field, partial), *others = uses
                if not partial and not others:
                    value = offset[field] - residual / slope[term.channels.index((field, ()))]
                    values[:, field] = value.where(inside, values[:, field])
    return values


def _within(part: Ranges, x: Tensor) -> Tensor:
    low, high = bounds(part, x.device)
    return ((low <= x) & (x <= high)).all(1)

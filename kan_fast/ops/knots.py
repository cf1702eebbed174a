"""Where knots go. Each row of an array belongs to one input.

This is bookkeeping on a few numbers per input, so it runs in NumPy, whose calls cost a fraction of
torch's. New knots have the dtype of the old, so a fit sees them exactly as they will be stored.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

_FENCE = 20  # interquartile ranges past a quartile, beyond which a sample is an outlier
_RELATIVE_MARGIN = 0.005
_LEAST_RANGE = 1e-18  # samples closer than this count as equal; slopes would overflow float32


def resampled_knots(knots: Array, degree: int, grid_size: int) -> Array:
    """`grid_size` intervals with the density of the old ones, between the same extra knots.

    A multiple of the old size cuts each interval evenly, so the new knots contain all the old.
    """
    inner = _at_even_ranks(knots[:, degree:-degree], grid_size)
    return distinct(np.concatenate([knots[:, :degree], inner, knots[:, -degree:]], 1), knots.dtype)


def adapted_knots(
    knots: Array, degree: int, ordered: Array, evenness: float, margin: float | None
) -> Array:
    """As many knots, for finite samples that ascend in each row of `ordered`.

    They blend the samples' quantiles with even knots over their range plus `margin`.
    """
    grid_size = knots.shape[1] - 2 * degree - 1
    quantiles = _quantiles(ordered, grid_size)
    for column in _is_irregular(ordered, knots, grid_size).nonzero()[0]:
        values = _without_outliers(_without_long_ties(ordered[column], grid_size), knots[column])
        quantiles[column] = _quantiles(values[None], grid_size)

    low, high = quantiles[:, :1], quantiles[:, -1:]
    rounding = 4 * np.finfo(knots.dtype).eps * np.maximum(-low, high) + _LEAST_RANGE
    padding = _RELATIVE_MARGIN * (high - low) if margin is None else margin
    step = (high - low + 2 * padding) / grid_size
    even = step * np.arange(grid_size + 1) + (low - padding)
    inner = quantiles + evenness * (even - quantiles)
    # Across the extra knots a fit extrapolates, and past cubics it swings widely; keep that short.
    extra = np.maximum(step * min(1, 3 / degree) ** 2, rounding) * np.arange(1, degree + 1)
    new = np.concatenate([inner[:, :1] - extra[:, ::-1], inner, inner[:, -1:] + extra], 1)

    # One value says nothing about scale, so the old knots stay, and slide only to reach it.
    for column in (high - low <= rounding).nonzero()[0]:
        value, (start, stop) = low[column, 0], knots[column, [degree, -degree - 1]]
        shift = 0.0 if start <= value <= stop else value - (float(start) + float(stop)) / 2
        new[column] = knots[column].astype(np.float64) + shift
    return distinct(new, knots.dtype)


def _at_even_ranks(ordered: Array, intervals: int) -> Array:
    """`intervals + 1` float64 values, interpolated at even steps from the first to the last."""
    last = ordered.shape[1] - 1
    below, remainder = np.divmod(np.arange(intervals + 1) * last, intervals)
    start = ordered.take(below, 1).astype(np.float64)
    return start + (ordered.take(below + 1, 1, mode="clip") - start) * (remainder / intervals)


def _quantiles(ordered: Array, intervals: int) -> Array:
    last = ordered.shape[1] - 1
    if last < 4 * intervals:
        return _at_even_ranks(ordered, intervals)
    return ordered.take(np.arange(intervals + 1) * last // intervals, 1).astype(np.float64)


def _longest_tie(count: int, grid_size: int) -> int:
    """Half an interval's share of the samples, so that no two quantiles fall on one value."""
    return max(1, count // (2 * grid_size))


def _is_irregular(ordered: Array, knots: Array, grid_size: int) -> NDArray[np.bool_]:
    longest = _longest_tie(ordered.shape[1], grid_size)
    tied = (ordered[:, longest:] == ordered[:, :-longest]).any(1)
    low, high = _fences(ordered, knots)
    return tied | (ordered[:, 0] < low) | (ordered[:, -1] > high)


def _without_long_ties(values: Array, grid_size: int) -> Array:
    longest = _longest_tie(1 + int(np.count_nonzero(values[1:] != values[:-1])), grid_size)
    return np.concatenate(
        [values[:longest], values[longest:][values[longest:] != values[:-longest]]]
    )


def _without_outliers(values: Array, knots: Array) -> Array:
    low, high = _fences(values[None], knots[None])
    return values[(values >= low) & (values <= high)]


def _fences(ordered: Array, knots: Array) -> tuple[Array, Array]:
    """The bounds past which a sample is left off the grid, where it would starve the rest of knots.

    They lie outside the old knots too, so the curves were zero at such a sample, and stay so.
    """
    count = ordered.shape[1]
    quarter = (count + 1) // 4
    lower, upper = ordered[:, quarter].astype(np.float64), ordered[:, -1 - quarter]
    # Among so few, the middle half may be one value; each end is judged by all the others.
    least, most = (ordered[:, 0], ordered[:, -1]) if count < 5 else (lower, upper)
    return (
        np.minimum(lower - _FENCE * (most - lower), knots[:, 0]),
        np.maximum(upper + _FENCE * (upper - least.astype(np.float64)), knots[:, -1]),
    )


def distinct(knots: Array, dtype: np.dtype) -> Array:
    """Rounded to `dtype`; a knot that would then meet the one before it moves up a step."""
    if not np.abs(knots).max() < np.finfo(dtype).max / 4:  # their differences must be finite too
        column = np.abs(knots).max(1).argmax()
        raise ValueError(f"the knots for column {column} would overflow {dtype}; scale that input")
    knots = knots.astype(dtype)
    if not (knots[:, 1:] > knots[:, :-1] + _LEAST_RANGE**1.5).all():
        for before, knot in zip(knots.T[:-1], knots.T[1:], strict=True):
            np.maximum(knot, np.nextafter(before + _LEAST_RANGE**1.5, np.inf), out=knot)
    return knots

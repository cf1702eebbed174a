"""Grid extension: the banded normal equations of a spline fit, and their solution, in float64."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from kan_fast.backends.protocol import PIVOT_FLOOR
from kan_fast.backends.triton.basis import begin, indices, step
from kan_fast.backends.triton.launch import launch, tiles_in
from kan_fast.backends.triton.tiles import FACTORS, MOMENTS, SUBSTITUTION, Variant

# A refit changes the sizes each time, so none of them selects a compilation.
kernel = triton.jit(do_not_specialize=["inputs", "size", "new_size", "outputs", "count"])


def spline_moments(
    degree: int,
    knots: Tensor,
    coefficients: Tensor,
    new_knots: Tensor,
    points: Tensor,
    masses: Tensor | None,
) -> tuple[Tensor, Tensor]:
    inputs, size, outputs = coefficients.shape
    new_size, count = new_knots.shape[1] - degree - 1, points.shape[1]
    band = knots.new_empty((inputs, new_size, degree + 1))
    right = knots.new_empty((inputs, new_size, outputs))
    if not count:
        return band.zero_(), right.zero_()
    programs = tiles_in(inputs * new_size, MOMENTS.inputs), tiles_in(outputs, MOMENTS.outputs)
    tensors = knots, coefficients, new_knots, points, masses, band, right
    sizes = inputs, size, new_size, outputs, count
    launch(moments, programs, MOMENTS, *tensors, *sizes, Variant("spline", degree))
    return band, right


def solve_banded(band: Tensor, right: Tensor) -> Tensor:
    (inputs, size, outputs), width = right.shape, band.shape[2]
    factors = band.new_empty(band.shape)
    operands: Any = band, factors, inputs, size, width, PIVOT_FLOOR
    launch(factorise, (tiles_in(inputs, FACTORS.inputs),), FACTORS, *operands)
    programs = tiles_in(inputs, SUBSTITUTION.inputs), tiles_in(outputs, SUBSTITUTION.outputs)
    for upward in (False, True):
        solved = right.new_empty(right.shape)
        operands = factors, right, solved, inputs, size, outputs, width, upward
        launch(substitute, programs, SUBSTITUTION, *operands)
        right = solved
    return right


@kernel
def moments(
    knots: tl.tensor,
    coefficients: tl.tensor,
    new_knots: tl.tensor,
    points: tl.tensor,
    masses: tl.tensor,
    band: tl.tensor,
    right: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    new_size: tl.tensor,
    outputs: tl.tensor,
    count: tl.tensor,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of (input, new spline) pairs, and of outputs.

    Each pair walks its own run of points. A block of them is summed against each old spline over
    it first, so the old curves are never evaluated and no cost grows with `count * outputs`.
    """
    degree: tl.constexpr = variant.degree
    pair = indices(tl.program_id(0), tile.inputs)[:, None]
    o = indices(tl.program_id(1), tile.outputs)[None, :]
    exists = pair // new_size < inputs
    i, m = tl.minimum(pair // new_size, inputs - 1), pair % new_size
    knots += i * (size + degree + 1)
    new_knots += i * (new_size + degree + 1)
    points += i * count
    start = _count_below(points, count, tl.load(new_knots + m))
    stop = _count_below(points, count, tl.load(new_knots + m + degree + 1))

    total = tl.full((tile.inputs, tile.outputs), 0, tl.float64)
    products: tl.tuple = ()
    for _ in tl.static_range(degree + 1):
        products += (tl.full((tile.inputs, 1), 0, tl.float64),)
    for offset in range(0, tl.max(stop - start), tile.rows):
        p = start + offset + tl.arange(0, tile.rows)[None, :]
        valid = p < stop
        x = tl.load(points + p, valid, 0.0)
        mass = valid.to(tl.float64)
        if masses is not None:
            mass = tl.load(masses + i * count + p, valid, 0.0)

        state = begin(x, valid, new_knots, None, m, new_size, variant)
        later: tl.tuple = ()
        for j in tl.static_range(degree + 1):
            value, state = step(
                state, new_knots, None, tl.minimum(m + j, new_size - 1), new_size, variant
            )
            if j == 0:
                mass *= value
            later += (products[j] + tl.sum(mass * value, 1, keep_dims=True),)
        products = later

        # The old splines over this block start below its last point and end above its first.
        lowest = tl.load(points + tl.minimum(start + offset, count - 1))
        highest = tl.load(points + tl.maximum(tl.minimum(start + offset + tile.rows, stop) - 1, 0))
        first = tl.minimum(_count_below(knots + degree + 1, size, lowest), size - 1)
        last = tl.where(start + offset < stop, _count_below(knots, size, highest), first)
        state = begin(x, valid, knots, None, first, size, variant)
        for turn in range(tl.max(last - first)):
            n = tl.minimum(first + turn, size - 1)
            value, state = step(state, knots, None, n, size, variant)
            overlap = tl.where(first + turn < last, tl.sum(mass * value, 1, keep_dims=True), 0.0)
            total += overlap * tl.load(
                coefficients + (i * size + n) * outputs + o, o < outputs, 0.0
            )

    tl.store(right + pair * outputs + o, total, exists & (o < outputs))
    if tl.program_id(1) == 0:
        for j in tl.static_range(degree + 1):
            entry = tl.where(m + j < new_size, products[j], 0.0)
            tl.store(band + pair * (degree + 1) + j, entry, exists)


@kernel
def factorise(
    band: tl.tensor,
    factors: tl.tensor,  # shaped as `band`: 1 / D[m], then L[m + j, m] for j from one
    inputs: tl.tensor,
    size: tl.tensor,
    width: tl.constexpr,
    floor: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of inputs. `pending[a * width + b]` is owed by entry b of the row a ahead."""
    i = indices(tl.program_id(0), tile.inputs)
    zero = tl.full((tile.inputs,), 0, tl.float64)
    pending: tl.tuple = ()
    for _ in tl.static_range(width * width):
        pending += (zero,)
    for m in range(size):
        at = (i * size + m) * width
        row: tl.tuple = ()
        for b in tl.static_range(width):
            row += (tl.load(band + at + b, i < inputs, 0.0) - pending[b],)
        inverse = tl.where(row[0] > floor * tl.load(band + at, i < inputs, 0.0), 1 / row[0], 0.0)
        tl.store(factors + at, inverse, i < inputs)
        later: tl.tuple = ()
        for a in tl.static_range(1, width):
            tl.store(factors + at + a, row[a] * inverse, i < inputs)
            for b in tl.static_range(width):
                owed = pending[a * width + b]
                if a + b < width:
                    owed += row[a] * inverse * row[a + b]
                later += (owed,)
        for _ in tl.static_range(width):
            later += (zero,)
        pending = later


@kernel
def substitute(
    factors: tl.tensor,
    right: tl.tensor,
    solved: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    width: tl.constexpr,
    upward: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Solves with L, or if `upward` with D L^T. Programs: tiles of inputs, and of outputs."""
    i = indices(tl.program_id(0), tile.inputs)[:, None]
    o = indices(tl.program_id(1), tile.outputs)[None, :]
    live = (i < inputs) & (o < outputs)
    factors += tl.minimum(i, inputs - 1) * size * width
    recent: tl.tuple = ()  # the latest unknowns, nearest first
    for _ in tl.static_range(1, width):
        recent += (tl.full((tile.inputs, tile.outputs), 0, tl.float64),)
    for turn in range(size):
        m = size - 1 - turn if upward else turn
        at = (i * size + m) * outputs + o
        value = tl.load(right + at, live, 0.0)
        if upward:
            value *= tl.load(factors + m * width)
        for j in tl.static_range(1, width):
            column = m if upward else tl.maximum(m - j, 0)  # past either end, `recent` is zero
            value -= tl.load(factors + column * width + j) * recent[j - 1]
        tl.store(solved + at, value, live)
        later: tl.tuple = (value,)
        for j in tl.static_range(width - 2):
            later += (recent[j],)
        recent = later


@triton.jit
def _count_below(ascending: tl.tensor, length: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """How many entries of each row are below its bound. Any entries give a count up to `length`."""
    found = tl.full(bound.shape, 0, tl.int64)
    left = length
    while left > 1:
        half = left // 2
        found += tl.where(tl.load(ascending + found + half - 1) < bound, half, 0)
        left -= half
    return found + (tl.load(ascending + found) < bound).to(tl.int64)

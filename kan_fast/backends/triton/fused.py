"""Kernels that build each basis tile on chip and hand it straight to `tl.dot`.

Each serves one term. The shared arguments, all contiguous:

    points, factors  (rows, inputs); `factors` may be None
    grid             (inputs, *), in the dtype that sums are kept in
    recurrence       (size, 3) for polynomials, else None
    coefficients     (inputs, size, outputs)
    scale, base      (inputs, outputs); either may be None
    cotangent        (rows, outputs)

A sum that is split among programs goes to `parts`, one slice for each, never through atomics.
"""

import triton
import triton.language as tl

from kan_fast.backends.triton.basis import (
    begin,
    indices,
    input_indices,
    load_points,
    load_scale,
    step,
)
from kan_fast.backends.triton.series import activation_value

# What follows the batch size must not select a compilation.
kernel = triton.jit(do_not_specialize=["rows", "size", "steps"])


@kernel
def forward(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    coefficients: tl.tensor,
    scale: tl.tensor,
    base: tl.tensor,
    result: tl.tensor,  # (rows, outputs)
    parts: tl.tensor,  # (splits, rows, outputs)
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    steps: tl.tensor,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of rows, tiles of outputs, and runs of `steps` tiles of inputs."""
    r, o = indices(tl.program_id(0), tile.rows), indices(tl.program_id(1), tile.outputs)
    total = tl.full((tile.rows, tile.outputs), 0, grid.dtype.element_ty)
    for turn in range(steps):
        i = input_indices(tl.program_id(2) * steps + turn, tile.inputs)
        x, factor, valid, row = load_points(
            points, factors, grid, r, i, rows, inputs, size, variant
        )
        live = (i < inputs)[:, None] & (o < outputs)[None, :]
        edge = i[:, None] * outputs + o[None, :]
        if base is not None:
            value = activation_value(x, variant) * factor
            total = _dot(value, tl.load(base + edge, live, 0.0), total, variant)
        gain = load_scale(scale, edge, live, coefficients)
        weights = coefficients + i[:, None] * size * outputs + o[None, :]
        state = begin(x, valid, row, recurrence, 0, size, variant)
        for m in range(size):
            weight = tl.load(weights, live, 0.0)  # in flight while the basis is computed
            value, state = step(state, row, recurrence, m, size, variant)
            total = _dot(value * factor, weight * gain, total, variant)
            weights += outputs
    _store_sum(total, result, parts, r, o, rows, outputs)


@kernel
def input_gradient(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    coefficients: tl.tensor,
    scale: tl.tensor,
    base: tl.tensor,
    cotangent: tl.tensor,
    result: tl.tensor,  # (rows, inputs)
    parts: tl.tensor,  # (tiles of outputs, rows, inputs)
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of rows, of inputs and of outputs. The basis is never rounded to half."""
    r, i = indices(tl.program_id(0), tile.rows), input_indices(tl.program_id(1), tile.inputs)
    o = indices(tl.program_id(2), tile.outputs)
    x, factor, valid, row = load_points(points, factors, grid, r, i, rows, inputs, size, variant)
    pull = _load_cotangent(cotangent, r, o, rows, outputs)
    live = (o < outputs)[:, None] & (i < inputs)[None, :]
    edge = o[:, None] + i[None, :] * outputs
    zero = tl.full((tile.rows, tile.inputs), 0, x.dtype)
    total = zero
    if base is not None:
        pulled = _dot(pull, tl.load(base + edge, live, 0.0), zero, variant)
        total = pulled * activation_value(x, variant)
    gain = load_scale(scale, edge, live, coefficients)
    weights = coefficients + o[:, None] + i[None, :] * size * outputs
    state = begin(x, valid, row, recurrence, 0, size, variant)
    for m in range(size):
        weight = tl.load(weights, live, 0.0)
        value, state = step(state, row, recurrence, m, size, variant)
        total += _dot(pull, weight * gain, zero, variant) * value
        weights += outputs
    _store_sum(total * factor, result, parts, r, i, rows, inputs)


@kernel
def weight_gradient(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    cotangent: tl.tensor,
    parts: tl.tensor,  # (splits, slots, inputs, outputs); the base term's slot is the last
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    steps: tl.tensor,
    group: tl.constexpr,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: (tile of inputs, `group` basis functions), tiles of outputs, and runs of `steps`
    tiles of rows. `group` is at most `size`, and the last group overlaps the one before it."""
    groups = (size + group - 1) // group
    i = input_indices(tl.program_id(0) // groups, tile.inputs)
    o = indices(tl.program_id(1), tile.outputs)
    owned = tl.program_id(0) % groups * group
    first = tl.minimum(owned, size - group)
    # Outputs lead, since the matrix units want the longer side first.
    base_total = tl.full((tile.outputs, tile.inputs), 0, grid.dtype.element_ty)
    totals: tl.tuple = ()
    for _ in tl.static_range(group):
        totals += (base_total,)
    for turn in range(steps):
        r = indices(tl.program_id(2) * steps + turn, tile.rows)
        x, factor, valid, row = load_points(
            points, factors, grid, r, i, rows, inputs, size, variant
        )
        pull = tl.trans(_load_cotangent(cotangent, r, o, rows, outputs))
        if variant.activation != "none":
            value = activation_value(x, variant) * factor
            base_total = _dot(pull, value.to(pull.dtype), base_total, variant)
        state = begin(x, valid, row, recurrence, first, size, variant)
        later: tl.tuple = ()
        for n in tl.static_range(group):
            value, state = step(state, row, recurrence, first + n, size, variant)
            later += (_dot(pull, (value * factor).to(pull.dtype), totals[n], variant),)
        totals = later

    slots = size if variant.activation == "none" else size + 1
    plane = tl.cast(inputs, tl.int64) * outputs
    parts += plane * slots * tl.program_id(2) + o[:, None] + i[None, :] * outputs
    live = (o < outputs)[:, None] & (i < inputs)[None, :]
    for n in tl.static_range(group):
        if first + n >= owned:
            tl.store(parts + plane * (first + n), totals[n], live)
    if (variant.activation != "none") & (owned == 0):
        tl.store(parts + plane * size, base_total, live)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    left = left.to(right.dtype)
    if variant.arithmetic == "tf32":
        total = tl.dot(left, right, total, input_precision="tf32")
    else:
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
    return total


@triton.jit
def _load_cotangent(
    cotangent: tl.tensor, r: tl.tensor, o: tl.tensor, rows: tl.tensor, outputs: tl.tensor
) -> tl.tensor:
    live = (r < rows)[:, None] & (o < outputs)[None, :]
    return tl.load(cotangent + r[:, None] * outputs + o[None, :], live, 0.0)


@triton.jit
def _store_sum(
    total: tl.tensor,
    result: tl.tensor,
    parts: tl.tensor,
    r: tl.tensor,
    c: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
) -> None:
    """To `result`, or to this program's slice of `parts` if the third axis splits the sum."""
    live = (r < rows)[:, None] & (c < columns)[None, :]
    if tl.num_programs(2) == 1:
        tl.store(result + r[:, None] * columns + c[None, :], total, live)
    else:
        stacked = tl.program_id(2).to(tl.int64) * rows + r
        tl.store(parts + stacked[:, None] * columns + c[None, :], total, live)

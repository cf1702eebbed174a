"""Kernels with no matrix product, for either side of one that the BLAS library does.

Arguments are named as in `fused.py`. A slot is a basis function or, last, the base term. `width`
is a multiple of 16 and counts the inputs from `first` on, with zeros past the last input.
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

kernel = triton.jit(do_not_specialize=["rows", "size"])


@kernel
def expand(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    features: tl.tensor,  # (rows, slots, width), written
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    first: tl.tensor,
    width: tl.tensor,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of rows, and of inputs."""
    r, c = indices(tl.program_id(0), tile.rows), input_indices(tl.program_id(1), tile.inputs)
    x, factor, valid, row = load_points(
        points, factors, grid, r, first + c, rows, inputs, size, variant
    )
    slots = size if variant.activation == "none" else size + 1
    features += r[:, None] * slots * width + c[None, :]
    live = (r < rows)[:, None] & (c < width)[None, :]
    if variant.activation != "none":
        value = activation_value(x, variant) * factor
        tl.store(features + tl.cast(size, tl.int64) * width, value, live)
    state = begin(x, valid, row, recurrence, 0, size, variant)
    for m in tl.range(size, loop_unroll_factor=4):
        value, state = step(state, row, recurrence, m, size, variant)
        tl.store(features + tl.cast(m, tl.int64) * width, value * factor, live)


@kernel
def contract(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    pulled: tl.tensor,  # (rows, slots, width): the cotangent times the weights
    result: tl.tensor,  # (rows, inputs)
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of rows, and of inputs."""
    r, i = indices(tl.program_id(0), tile.rows), input_indices(tl.program_id(1), tile.inputs)
    x, factor, valid, row = load_points(points, factors, grid, r, i, rows, inputs, size, variant)
    slots = size if variant.activation == "none" else size + 1
    pulled += r[:, None] * slots * width + i[None, :]
    total = tl.full(x.shape, 0, x.dtype)
    if variant.activation != "none":
        last = tl.load(pulled + tl.cast(size, tl.int64) * width, valid, 0.0)
        total = activation_value(x, variant) * last
    state = begin(x, valid, row, recurrence, 0, size, variant)
    for m in tl.range(size, loop_unroll_factor=2):
        weight = tl.load(pulled + tl.cast(m, tl.int64) * width, valid, 0.0)
        value, state = step(state, row, recurrence, m, size, variant)
        total += value * weight
    tl.store(result + r[:, None] * inputs + i[None, :], total * factor, valid)


@kernel
def fold(
    coefficients: tl.tensor,
    scale: tl.tensor,
    base: tl.tensor,
    weights: tl.tensor,  # (slots, width, outputs), written: scaled coefficients, then the base
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    width: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of inputs, and of outputs."""
    i = indices(tl.program_id(0), tile.inputs)[:, None]
    o = indices(tl.program_id(1), tile.outputs)[None, :]
    live, written = (i < inputs) & (o < outputs), (i < width) & (o < outputs)
    gain = load_scale(scale, i * outputs + o, live, coefficients)
    coefficients += i * size * outputs + o
    weights += i * outputs + o
    for _ in range(size):
        tl.store(weights, tl.load(coefficients, live, 0.0) * gain, written)
        coefficients += outputs
        weights += tl.cast(width, tl.int64) * outputs
    if base is not None:
        tl.store(weights, tl.load(base + i * outputs + o, live, 0.0), written)


@kernel
def unfold(
    folded: tl.tensor,  # (slots, width, outputs): the gradient in what `fold` writes
    coefficients: tl.tensor,
    scale: tl.tensor,
    by_coefficients: tl.tensor,
    by_scale: tl.tensor,
    by_base: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    first: tl.tensor,
    width: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """Programs: tiles of inputs, and of outputs. Here `width` may be any count."""
    c = indices(tl.program_id(0), tile.inputs)[:, None]
    o = indices(tl.program_id(1), tile.outputs)[None, :]
    i = first + c
    live = (c < width) & (i < inputs) & (o < outputs)
    edge, at = i * outputs + o, i * size * outputs + o
    folded += c * outputs + o
    wide: tl.constexpr = tl.float64 if folded.dtype.element_ty == tl.float64 else tl.float32
    gain = load_scale(scale, edge, live, coefficients)
    total = tl.full((tile.inputs, tile.outputs), 0, wide)
    for _ in range(size):
        gradient = tl.load(folded, live, 0.0).to(wide)
        if scale is not None:
            total += gradient * tl.load(coefficients + at, live, 0.0)
        tl.store(by_coefficients + at, gradient * gain, live)
        folded += tl.cast(width, tl.int64) * outputs
        at += outputs
    if scale is not None:
        tl.store(by_scale + edge, total, live)
    if by_base is not None:
        tl.store(by_base + edge, tl.load(folded, live, 0.0), live)


@triton.jit(do_not_specialize=["rows", "size", "stride"], do_not_specialize_on_alignment=["result"])
def add_point_gradients(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    coefficients: tl.tensor,
    scale: tl.tensor,
    cotangent: tl.tensor,
    result: tl.tensor,  # (rows, weights), with `stride` between rows
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    outputs: tl.tensor,
    stride: tl.tensor,
    variant: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Programs: (tile of rows, input), and tiles of outputs."""
    r, i = indices(tl.program_id(0) // inputs, tile.rows), indices(tl.program_id(0) % inputs, 1)
    x, factor, valid, row = load_points(points, factors, grid, r, i, rows, inputs, size, variant)
    i, o = i[None, :], indices(tl.program_id(1), tile.outputs)[None, :]
    live = valid & (o < outputs)
    pull = tl.load(cotangent + r[:, None] * outputs + o, live, 0.0) * factor
    result += r[:, None] * stride
    edge, plane = i * outputs + o, tl.cast(inputs, tl.int64) * outputs
    gain = load_scale(scale, edge, o < outputs, coefficients)
    total = tl.full(pull.shape, 0, pull.dtype)
    state = begin(x, valid, row, recurrence, 0, size, variant)
    for m in range(size):
        value, state = step(state, row, recurrence, m, size, variant)
        at = (i * size + m) * outputs + o
        _add(result + at, value * pull * gain, live)
        total += value * tl.load(coefficients + at, o < outputs, 0.0)
    result += plane * size + edge
    if scale is not None:
        _add(result, total * pull, live)
        result += plane
    if variant.activation != "none":
        _add(result, activation_value(x, variant) * pull, live)


@triton.jit
def _add(places: tl.tensor, value: tl.tensor, live: tl.tensor) -> None:
    tl.store(places, tl.load(places, live) + value, live)

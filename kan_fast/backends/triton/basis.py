"""Device functions that stream a basis over a tile of points, one basis function at a time.

`begin` gives a state, and each `step` the next function's values on the whole (rows, inputs) tile
with the next state. The state stays in registers, and a tile is never padded along the basis.
`grid` points at each input's row of the grid, (1, inputs).
"""

import triton
import triton.language as tl

from kan_fast.backends.triton.series import clamp, constant, warp_series


@triton.jit
def begin(
    x: tl.tensor,
    valid: tl.tensor,
    grid: tl.tensor,
    recurrence: tl.tensor,
    first: tl.tensor,
    size: tl.tensor,
    variant: tl.constexpr,
) -> tl.tuple:
    """The state whose next function is number `first`."""
    low = tl.load(grid)
    x = tl.where(valid, x, low)  # padding meets zeros in a product, so it has to stay finite
    if variant.kind == "spline":
        high = tl.load(grid + size + variant.degree)
        x = tl.where((x < low) | (x > high), high, x)  # every spline is zero on the last knot
        state: tl.tuple = x, (tl.load(grid + first),), ()
        for n in tl.static_range(1, variant.degree + 1):
            _, state = _next_spline(state, tl.load(grid + first + n), n - 1, variant)
    elif variant.kind == "rbf":
        state = x, (size - 1) / (tl.load(grid + size - 1) - low)
    else:
        high = tl.load(grid + 1)
        stretch = 2 / (high - low)
        u = warp_series((x - (low + high) / 2) * stretch, variant)
        zero = constant(x, 0.0)
        gain = constant(low, 1.0)
        previous: tl.tuple = (zero,)
        current: tl.tuple = (constant(x, 1.0),)
        for n in tl.static_range(1, variant.order + 1):
            gain *= n * stretch
            previous += (zero,)
            current += (zero,)
        for m in range(first):
            previous, current = current, _next_polynomial(u, previous, current, recurrence + 3 * m)
        state = u, previous, current, gain
    return state


@triton.jit
def step(
    state: tl.tuple,
    grid: tl.tensor,
    recurrence: tl.tensor,
    m: tl.tensor,
    size: tl.tensor,
    variant: tl.constexpr,
) -> tl.tuple:
    """Function `m`'s derivative of the variant's order, and the next state. `m` is below `size`."""
    if variant.kind == "spline":
        knot = tl.load(grid + m + variant.degree + 1)
        value, state = _next_spline(state, knot, variant.degree, variant)
    elif variant.kind == "rbf":
        x, stretch = state
        z = (x - tl.load(grid + m)) * stretch
        if variant.order > 0:
            z = clamp(z, 40.0)  # exp(-z^2) is zero well before 40
        earlier, value = 0.0, tl.exp(-z * z)
        for n in tl.static_range(tl.constexpr(variant.order)):  # Hermite's recurrence
            earlier, value = value, -2 * stretch * (z * value + n * stretch * earlier)
    else:
        u, previous, current, gain = state
        value = current[variant.order] * gain
        state = u, current, _next_polynomial(u, previous, current, recurrence + 3 * m), gain
    return value, state


@triton.jit
def _next_spline(
    state: tl.tuple, knot: tl.tensor, levels: tl.constexpr, variant: tl.constexpr
) -> tl.tuple:
    """Cox-de Boor's recursion, advanced by one knot: the spline of degree `levels` that ends there.

    The state holds the knots before it, nearest first, and for each level the rising part of the
    spline that ends on the next knot. No span is searched for, so no load depends on x.
    """
    x, knots, rising = state
    blending: tl.constexpr = variant.degree - variant.order  # the levels after these differentiate
    # Taking one part from the whole nearly halves the work. It loses the last digits of small
    # values, which rounding to a half type would lose anyway.
    by_difference: tl.constexpr = variant.arithmetic == "half" and blending > 1
    seed = 1.0 if blending >= 0 else 0.0
    if blending <= 0:
        seed += 0 * x  # no level multiplies by x, so this carries NaN through
    value = tl.where((x < knots[0]) | (x >= knot), 0.0, seed).to(x.dtype)
    later_knots: tl.tuple = (knot,)
    later_rising: tl.tuple = ()
    for level in tl.static_range(1, variant.degree + 1):
        if level <= levels + 1:
            left = knots[level - 1]
            width = tl.where(knot > left, knot - left, 1e-30)  # a spline of no width is zero
            if width.dtype == tl.float64:
                inverse = 1 / width
            else:  # one Newton step: as exact as a division, in half the instructions
                root = tl.math.rsqrt(width)
                inverse = root * root
                inverse += inverse * (1 - width * inverse)
            if level > blending:
                rise = value * (level * inverse)
                fall = -rise
            elif by_difference and level == 1:  # a hat is the difference of two ramps
                fall = tl.clamp((knot - x) * inverse, 0.0, 1.0)
                rise = -fall
            elif by_difference:
                weight = (knot - x) * inverse
                rise, fall = tl.fma(-weight, value, value), weight * value
            else:
                share = value * inverse
                rise, fall = (x - left) * share, (knot - x) * share
            if level <= levels:
                value = rising[level - 1] + fall
            later_knots += (left,)
            later_rising += (rise,)
    return value, (x, later_knots, later_rising)


@triton.jit
def _next_polynomial(
    u: tl.tuple, previous: tl.tuple, current: tl.tuple, row: tl.tensor
) -> tl.tuple:
    """The series of `(a u + b) current - c previous`, where `row` points at (a, b, c)."""
    a, b, c = tl.load(row), tl.load(row + 1), tl.load(row + 2)
    series: tl.tuple = ()
    for n in tl.static_range(len(u)):
        product = u[0] * current[n]
        for j in tl.static_range(1, n + 1):
            product += u[j] * current[n - j]
        series += (a * product + (b * current[n] - c * previous[n]),)
    return series


@triton.jit
def load_points(
    points: tl.tensor,
    factors: tl.tensor,
    grid: tl.tensor,
    r: tl.tensor,
    i: tl.tensor,
    rows: tl.tensor,
    inputs: tl.tensor,
    size: tl.tensor,
    variant: tl.constexpr,
) -> tl.tuple:
    """x and the factor at rows `r` and inputs `i`, which of them exist, and the inputs' grid."""
    valid = (r < rows)[:, None] & (i < inputs)[None, :]
    at = r[:, None] * inputs + i[None, :]
    x = tl.load(points + at, valid, 0.0).to(grid.dtype.element_ty)
    factor = 1.0
    if factors is not None:
        factor = tl.load(factors + at, valid, 0.0).to(x.dtype)
    if variant.kind == "spline":
        columns = size + variant.degree + 1
    else:
        columns = size if variant.kind == "rbf" else 2
    return x, factor, valid, grid + tl.minimum(i, inputs - 1)[None, :] * columns


@triton.jit
def load_scale(
    scale: tl.tensor, edge: tl.tensor, live: tl.tensor, coefficients: tl.tensor
) -> tl.tensor:
    if scale is None:
        gain = tl.full(edge.shape, 1, coefficients.dtype.element_ty)
    else:
        gain = tl.load(scale + edge, live, 0.0)
    return gain


@triton.jit
def indices(tile: tl.tensor, length: tl.constexpr) -> tl.tensor:
    """Those of one tile along an axis, in 64 bits, as is every offset made from them."""
    return tl.cast(tile, tl.int64) * length + tl.arange(0, length)


@triton.jit
def input_indices(tile: tl.tensor, length: tl.constexpr) -> tl.tensor:
    """The same numbers, written so that the compiler sees only pairs as adjacent. It then gives a
    thread two inputs on many rows, which share the work on their knots, and not eight on a few."""
    within = tl.arange(0, length)
    return tl.cast(tile, tl.int64) * length + within.to(tl.int64) // 2 * 2 + within % 2

"""Device functions for derivatives of the warps and the base activation, on a whole tile.

A series is a tuple of Taylor coefficients, `f^(n)(x) / n!` for n up to the order.
"""

import triton
import triton.language as tl


@triton.jit
def constant(like: tl.tensor, value: tl.constexpr) -> tl.tensor:
    return tl.full(like.shape, value, like.dtype)


@triton.jit
def clamp(x: tl.tensor, bound: tl.constexpr) -> tl.tensor:
    """Keeps NaN."""
    return tl.where(x > bound, bound, tl.where(x < -bound, -bound, x))


@triton.jit
def activation_value(x: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    order: tl.constexpr = variant.order
    if variant.activation == "identity":
        value = x if order == 0 else tl.full(x.shape, 1.0 if order == 1 else 0.0, x.dtype)
    else:
        sigmoid = _sigmoid_series(x, order)
        value = x * sigmoid[order]
        if order > 0:
            value += sigmoid[order - 1]
        for n in tl.static_range(2, order + 1):
            value *= n
    return value


@triton.jit
def warp_series(s: tl.tensor, variant: tl.constexpr) -> tl.tuple:
    order: tl.constexpr = variant.order
    if variant.warp == "tanh":  # 2 sigmoid(2 s) - 1
        sigmoid = _sigmoid_series(s + s, order)
        series: tl.tuple = (2 * sigmoid[0] - 1,)
        for n in tl.static_range(1, order + 1):
            series += (sigmoid[n] * 2.0 ** (n + 1),)
    elif variant.warp == "algebraic":  # s / sqrt(1 + s^2), from the series of its slope
        s = clamp(s, 1e9)
        inverse = 1 / (1 + s * s)
        root = tl.sqrt(inverse)
        earlier, slope = constant(s, 0.0), inverse * root
        series = (s * root,)
        for n in tl.static_range(1, order + 1):
            series += (slope * (1 / n),)
            earlier, slope = slope, ((2 * n + 1) * s * slope + (n + 1) * earlier) * inverse / -n
    else:
        series = (s,)
        for n in tl.static_range(1, order + 1):
            series += (constant(s, 1.0 if n == 1 else 0.0),)
    return series


@triton.jit
def _sigmoid_series(x: tl.tensor, order: tl.constexpr) -> tl.tuple:
    """Past the first, each term carries the factor exp(-|x|), so it vanishes for huge x."""
    decay = tl.exp(-tl.abs(x))
    larger = 1 / (1 + decay)
    smaller = decay * larger
    series: tl.tuple = (tl.where(x < 0, smaller, larger),)
    if order > 0:
        series += (smaller * larger,)
    for n in tl.static_range(1, order):  # sigmoid' = sigmoid - sigmoid^2
        term = (1 - 2 * series[0]) * series[n]
        for j in tl.static_range(1, n):
            term -= series[j] * series[n - j]
        series += (term * (1 / (n + 1)),)
    return series

"""Elementwise functions' derivatives of orders 0 to `order`. A list may stop where they vanish."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def power_derivatives(x: Tensor, exponent: float, order: int) -> list[Tensor]:
    derivatives, multiple = [x**exponent], 1.0
    for n in range(order):
        multiple *= exponent - n
        if multiple == 0:  # going on would give `0 * x ** -1`, which is NaN at zero
            break
        derivatives.append(multiple * x ** (exponent - n - 1))
    return derivatives


def _riccati(value: Tensor, slope: Tensor, pull: Tensor, order: int) -> list[Tensor]:
    """The derivatives of f, where f' = a + b f - f^2 is `slope` and b - 2 f is `pull`."""
    derivatives = [value, slope]
    for n in range(1, order):
        higher, binomial = pull * derivatives[n], 1
        for j in range(1, n // 2 + 1):  # Leibniz's rule for f^2, with its equal terms paired
            binomial = binomial * (n - j + 1) // j
            multiple = binomial if 2 * j == n else 2 * binomial
            higher = torch.addcmul(higher, derivatives[j], derivatives[n - j], value=-multiple)
        derivatives.append(higher)
    return derivatives


def _tanh(x: Tensor, order: int) -> list[Tensor]:
    value = x.tanh()
    return _riccati(value, torch.rsub(value * value, 1), value * -2, order)


def _sigmoid(x: Tensor, order: int) -> list[Tensor]:
    value, rest = x.sigmoid(), (-x).sigmoid()
    return _riccati(value, value * rest, rest - value, order)


def _times_x(x: Tensor, value: Tensor, gate: list[Tensor]) -> list[Tensor]:
    """The derivatives of `value = x * gate(x)`."""
    return [value] + [torch.add(x * gate[n], gate[n - 1], alpha=n) for n in range(1, len(gate))]


def _normal_cdf(x: Tensor, order: int) -> list[Tensor]:
    derivatives = [torch.erfc(x * -(0.5**0.5)) / 2, torch.exp(x * x / -2) / (2 * math.pi) ** 0.5]
    for n in range(1, order):  # Hermite's recurrence
        derivatives.append(torch.add(-x * derivatives[n], derivatives[n - 1], alpha=1 - n))
    return derivatives


def _softplus(x: Tensor, order: int, beta: float = 1.0, threshold: float = 20.0) -> list[Tensor]:
    linear = x * beta > threshold
    slopes = [s * beta**n for n, s in enumerate(_sigmoid(x * beta, order - 1))]
    slopes = [slope.masked_fill(linear, float(n == 0)) for n, slope in enumerate(slopes)]
    return [functional.softplus(x, beta, threshold), *slopes]


def _leaky_relu(x: Tensor, order: int, negative_slope: float = 0.01) -> list[Tensor]:
    slope = torch.full_like(x, negative_slope).masked_fill(x > 0, 1)
    return [functional.leaky_relu(x, negative_slope), slope]


def _sinusoid(value: Tensor, slope: Tensor, order: int) -> list[Tensor]:
    derivatives = [value, slope]
    for n in range(order - 1):
        derivatives.append(-derivatives[n])
    return derivatives


def _inverse(value: Tensor, x: Tensor, order: int, sign: int, exponent: float) -> list[Tensor]:
    """The derivatives of f, where f' = (1 + sign x^2)^exponent."""
    base = 1 + sign * x * x
    derivatives = [value, base**exponent]
    for n in range(order - 1):  # Leibniz's rule on `base f'' = 2 exponent sign x f'`
        higher = (2 * exponent - 2 * n) * x * derivatives[n + 1]
        derivatives.append((higher + n * (2 * exponent - n + 1) * derivatives[n]) * sign / base)
    return derivatives


def _acos(x: Tensor, order: int) -> list[Tensor]:
    return [-derivative for derivative in _inverse(-x.acos(), x, order, -1, -0.5)]


# Each takes x, the order, and the torch function's own options.
DERIVATIVES: dict[str, Callable[..., list[Tensor]]] = {
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "silu": lambda x, order: _times_x(x, functional.silu(x), _sigmoid(x, order)),
    "gelu": lambda x, order: _times_x(x, functional.gelu(x), _normal_cdf(x, order)),
    "softplus": _softplus,
    "leaky_relu": _leaky_relu,
    "relu": lambda x, order: [x.relu(), (x > 0).to(x.dtype)],
    "abs": lambda x, order: [x.abs(), x.sign()],
    "sin": lambda x, order: _sinusoid(x.sin(), x.cos(), order),
    "cos": lambda x, order: _sinusoid(x.cos(), -x.sin(), order),
    "asin": lambda x, order: _inverse(x.asin(), x, order, -1, -0.5),
    "acos": _acos,
    "atan": lambda x, order: _inverse(x.atan(), x, order, 1, -1),
    "asinh": lambda x, order: _inverse(x.asinh(), x, order, 1, -0.5),
    "atanh": lambda x, order: _inverse(x.atanh(), x, order, -1, -1),
    "exp": lambda x, order: [x.exp()] * (order + 1),
    "log": lambda x, order: [x.log(), *power_derivatives(x, -1, order - 1)],
}

"""Elementwise functions' derivatives of orders 0 to `order`, for jets."""

from collections.abc import Callable
from math import factorial

import torch
from torch import Tensor

from kan_fast.backends.reference.functions import activation_values, tanh_series


def power_derivatives(x: Tensor, exponent: float, order: int) -> list[Tensor]:
    """Stops where they become zero, since `0 * x ** -1` would be NaN at zero."""
    derivatives, multiple = [x**exponent], 1.0
    for n in range(order):
        multiple *= exponent - n
        if multiple == 0:
            break
        derivatives.append(multiple * x ** (exponent - n - 1))
    return derivatives


def _tanh(x: Tensor, order: int) -> list[Tensor]:
    return [t * factorial(n) if n > 1 else t for n, t in enumerate(tanh_series(x, order))]


def _sigmoid(x: Tensor, order: int) -> list[Tensor]:
    slopes = _tanh(x / 2, order)[1:]
    return [torch.sigmoid(x)] + [slope / 2 ** (n + 2) for n, slope in enumerate(slopes)]


def _sinusoid(value: Tensor, slope: Tensor, order: int) -> list[Tensor]:
    derivatives = [value, slope]
    for n in range(order - 1):
        derivatives.append(-derivatives[n])
    return derivatives


DERIVATIVES: dict[str, Callable[[Tensor, int], list[Tensor]]] = {
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "silu": lambda x, order: [activation_values("silu", x, n) for n in range(order + 1)],
    "sin": lambda x, order: _sinusoid(x.sin(), x.cos(), order),
    "cos": lambda x, order: _sinusoid(x.cos(), -x.sin(), order),
    "exp": lambda x, order: [x.exp()] * (order + 1),
    "log": lambda x, order: [x.log(), *power_derivatives(x, -1, order - 1)],
}

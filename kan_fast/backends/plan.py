"""What a back end is asked to compute.

A layer has one function per edge, `phi[i, o](x) = base[i, o] * activation(x) + scale[i, o] *
sum_m coefficients[i, m, o] * B_m(x)`. Its outputs, every derivative of them and every Taylor
channel are sums of terms `multiple * (product of factors) * phi^(order)(x)`. A plan lists those
terms and says which axis they are summed over, so three kernels serve them all.
"""

import ast
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

from torch import Tensor

Activation = Literal["none", "identity", "silu"]
Warp = Literal["none", "tanh", "algebraic"]


class Family(NamedTuple):
    """A basis that the kernels can evaluate. Row `i` of the grid places it for input `i`.

    spline:     the row holds `size + degree + 1` knots.
    rbf:        the row holds `size` centres; the width is their mean spacing.
    polynomial: the row holds (low, high), which map to s = -1 and 1, and `u = warp(s)`.
                `P[0] = 1`, `P[n + 1] = (a u + b) P[n] - c P[n - 1]`, `(a, b, c) = recurrence[n]`.
    wavelet:    the one family that is not linear in its weights. It has no scale and ignores the
                grid. `coefficients[i, :, o]` is (height, shift, rate), and the edge's curve is
                `height * psi(rate * (x - shift))`, where psi is the `degree`-th derivative of
                `cos(frequency * z) * exp(-z^2 / 2)`.
    """

    kind: Literal["spline", "polynomial", "rbf", "wavelet"]
    degree: int = 0
    recurrence: tuple[tuple[float, float, float], ...] = ()
    warp: Warp = "none"
    frequency: float = 0.0


class Edges(NamedTuple):
    """A layer's tensors. The weights have the points' dtype; the grid has at least float32."""

    grid: Tensor  # (in, *), see Family
    coefficients: Tensor  # (in, size, out)
    scale: Tensor | None  # (in, out); None stands for ones
    base: Tensor | None  # (in, out); None exactly when the activation is "none"


class Term(NamedTuple):
    """`multiple * prod(points[f][b, i] for f in factors) * phi[i, o]^(order)(points[0][b, i])`."""

    channel: int  # the output it adds to, or the cotangent [b, o] it is multiplied by
    order: int
    factors: tuple[int, ...] = ()
    multiple: float = 1.0


Terms = tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """One job: either `outputs`, or any of `inputs` and `weights`. Build it with `make_plan`.

    Plans are interned, so a back end can cache what it derives from one by identity.
    """

    family: Family
    activation: Activation
    outputs: Terms  # summed over i: one (*, out) result per channel, numbered from 0 with no gap
    inputs: tuple[Terms, ...]  # times cotangents, summed over o: one (*, in) result per entry
    weights: Terms  # times cotangents, summed over b: the gradient of that in each weight tensor
    key: str = field(repr=False)  # the plan as text, for traced graphs and pickles
    terms: Terms = field(repr=False)  # all of them
    channels: int = field(repr=False)  # how many outputs or cotangents the terms refer to
    order: int = field(repr=False)  # the highest order among the terms

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_plan, (self.key,)


def make_plan(
    family: Family,
    activation: Activation,
    outputs: Terms = (),
    inputs: tuple[Terms, ...] = (),
    weights: Terms = (),
) -> Plan:
    sums = [[tuple(term) for term in terms] for terms in (outputs, weights, *inputs)]
    return parse_plan(repr((tuple(family), activation, sums)))


@cache
def parse_plan(key: str) -> Plan:
    """The one plan that has this key."""
    family, activation, listed = ast.literal_eval(key)
    outputs, weights, *inputs = (tuple(Term(*term) for term in terms) for terms in listed)
    terms = sum(inputs, outputs + weights)
    channels = 1 + max(term.channel for term in terms)
    order = max(term.order for term in terms)
    sums = outputs, tuple(inputs), weights
    return Plan(Family(*family), activation, *sums, key, terms, channels, order)

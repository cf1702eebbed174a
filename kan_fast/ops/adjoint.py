"""The plans that differentiate a plan.

Pairing a plan's results with their cotangents gives a scalar, itself a sum of terms. Its gradient
in a cotangent, a point tensor or the weights is again a plan, so the kernels are closed under
differentiation.

A call's operands are numbered by place: grid, coefficients, scale, base, points, cotangents.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from kan_fast.backends.plan import Plan, Term, Terms, make_plan


class Adjoint(NamedTuple):
    push: Plan | None  # gives the gradients in cotangents
    pull: Plan | None  # gives those in points, then in the weights
    places: tuple[list[int], list[int]]  # of those results in turn: without a scale, and with one


@cache
def adjoint(
    plan: Plan, absent: tuple[int, ...] | None, point_count: int, wanted: tuple[bool, ...]
) -> Adjoint:
    """The plans for the gradients in the `wanted` places.

    `absent` lists the plan's outputs or inputs that got no gradient. None asks instead for the
    derivative of its weight gradient.
    """
    scalar = plan.weights if absent is None else _paired(plan, absent, point_count)
    start, split = (plan.family, plan.activation), 4 + point_count

    used = {term.channel for term in scalar}
    channels = [c for c, is_wanted in enumerate(wanted[split:]) if is_wanted and c in used]
    push = make_plan(*start, _renumbered(scalar, channels)) if channels else None

    partials = {p: partial(scalar, p) for p, is_wanted in enumerate(wanted[4:split]) if is_wanted}
    points = [point for point, terms in partials.items() if terms]
    inputs, weights = tuple(partials[point] for point in points), any(wanted[1:4])
    pull = make_plan(*start, (), inputs, scalar * weights) if points or weights else None

    places = [split + channel for channel in channels] + [4 + point for point in points]
    base = [3] * (plan.activation != "none")
    return Adjoint(push, pull, (places + [1, *base] * weights, places + [1, 2, *base] * weights))


def _paired(plan: Plan, absent: tuple[int, ...], point_count: int) -> Terms:
    """The scalar. Gradients of outputs are its cotangents; those of inputs follow its points."""
    if plan.outputs:
        return _renumbered(plan.outputs, [c for c in range(plan.channels) if c not in absent])
    sums = (terms for result, terms in enumerate(plan.inputs) if result not in absent)
    return collect(
        term._replace(factors=(*term.factors, point))
        for point, terms in enumerate(sums, point_count)
        for term in terms
    )


def collect(terms: Iterable[Term]) -> Terms:
    """Like terms added up, in a fixed order."""
    multiples: dict[tuple[int, int, tuple[int, ...]], float] = defaultdict(float)
    for term in terms:
        multiples[term.channel, term.order, tuple(sorted(term.factors))] += term.multiple
    return tuple(Term(*like, float(multiple)) for like, multiple in sorted(multiples.items()))


def partial(terms: Terms, point: int) -> Terms:
    """The derivative of a sum of terms in `points[point]`; point 0 is the edges' argument."""
    if point == 0:
        return tuple(term._replace(order=term.order + 1) for term in terms)
    return collect(
        term._replace(factors=term.factors[:at] + term.factors[at + 1 :])
        for term in terms
        for at, factor in enumerate(term.factors)
        if factor == point
    )


def _renumbered(terms: Terms, channels: list[int]) -> Terms:
    numbers = {channel: number for number, channel in enumerate(channels)}
    return tuple(t._replace(channel=numbers[t.channel]) for t in terms if t.channel in numbers)

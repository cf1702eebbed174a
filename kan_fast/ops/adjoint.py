"""The plans that differentiate a plan.

Pairing a plan's results with their cotangents gives a scalar, itself a sum of terms. Its gradient
in a cotangent, a point tensor or the weights is again a plan, so the kernels are closed under
differentiation.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from kan_fast.backends.plan import Plan, Term, Terms, make_plan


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


def paired_with_outputs(plan: Plan, present: tuple[bool, ...]) -> Terms:
    """The scalar whose cotangents are the gradients of those outputs that received one."""
    channels = [channel for channel, has_gradient in enumerate(present) if has_gradient]
    return _renumbered(plan.outputs, channels)


def paired_with_inputs(plan: Plan, present: tuple[bool, ...], point_count: int) -> Terms:
    """The scalar in which the gradients of the plan's `inputs` follow its points, as factors."""
    sums = (terms for terms, has_gradient in zip(plan.inputs, present, strict=True) if has_gradient)
    return collect(
        term._replace(factors=(*term.factors, point))
        for point, terms in enumerate(sums, point_count)
        for term in terms
    )


class Adjoint:
    """The at most two plans that give the wanted gradients of a scalar, and where those belong."""

    def __init__(
        self,
        plan: Plan,
        scalar: Terms,
        points: tuple[bool, ...],
        cotangents: tuple[bool, ...],
        weights: bool,
    ) -> None:
        partials = {p: partial(scalar, p) for p, wanted in enumerate(points) if wanted}
        self.points = [point for point, terms in partials.items() if terms]
        self.weights = weights
        self.pull: Plan | None = None
        if self.points or weights:
            inputs = tuple(partials[point] for point in self.points)
            self.pull = make_plan(plan.family, plan.activation, (), inputs, scalar * weights)

        used = {term.channel for term in scalar}
        self.cotangents = [c for c, wanted in enumerate(cotangents) if wanted and c in used]
        self.push: Plan | None = None
        if self.cotangents:
            self.push = make_plan(
                plan.family, plan.activation, _renumbered(scalar, self.cotangents)
            )


@cache
def adjoint(
    plan: Plan,
    present: tuple[bool, ...] | None,
    points: tuple[bool, ...],
    cotangents: tuple[bool, ...],
    weights: bool,
) -> Adjoint:
    """`present` marks the outputs or inputs that got a gradient; None stands for `plan.weights`.

    The other arguments mark the operands whose gradient is wanted.
    """
    if present is None:
        scalar = plan.weights
    elif plan.outputs:
        scalar = paired_with_outputs(plan, present)
    else:
        scalar = paired_with_inputs(plan, present, len(points))
    return Adjoint(plan, scalar, points, cotangents, weights)


def _renumbered(terms: Terms, channels: list[int]) -> Terms:
    numbers = {channel: number for number, channel in enumerate(channels)}
    return tuple(t._replace(channel=numbers[t.channel]) for t in terms if t.channel in numbers)

"""Calls that reach the parts of the CUDA kernels which the shared cases do not."""

from itertools import combinations_with_replacement

from kan_fast.backends.plan import Term
from kan_fast.bases import RBF, BSpline, Chebyshev
from kan_fast.ops.taylor import chain_rule, closure
from tests.conformance.cases import JET, Case, weighted


def all_partials(inputs, order):
    """The terms of every partial of a layer up to this order."""
    partials = closure(tuple(combinations_with_replacement(range(inputs), order)))
    return tuple(
        Term(channel, degree, tuple(map(partials.index, inner)), float(multiple))
        for channel, partial in enumerate(partials)
        for multiple, degree, inner, _ in chain_rule(partial, partials, ((),))
    )


PAST_ONE_PASS = [
    Case("fourth-order-in-four", 3, 2, 2, BSpline(3, 7), all_partials(4, 4)),
    Case("partials-off-chip", 9, 1, 36, BSpline(700, 4), all_partials(2, 3)),
    Case("gaussians-70", 20, 2, 6, RBF(70), JET),
    Case("gaussians-900", 3, 1, 33, RBF(900)),
]

AT_THE_LIMITS = [
    Case("polynomials-64", 9, 2, 12, Chebyshev(63), all_partials(2, 3)),
    Case("order-8", 5, 2, 4, Chebyshev(5), weighted(7)),
    Case("factors-12", 5, 2, 4, terms=(Term(0, 1, tuple(range(1, 13))),)),
]

TILED = [
    Case("aligned-wide", 37, 11, 136),
    Case("aligned-jet", 21, 3, 68, terms=JET),
    Case("aligned-off-chip", 300, 1, 132, BSpline(1000)),
    Case("many-inputs", 2, 300, 4),
    Case("many-chunks", 2100, 1, 2),
    Case("many-chunks-fine", 1300, 2, 2, BSpline(1000)),
]

EXTRA = PAST_ONE_PASS + AT_THE_LIMITS + TILED

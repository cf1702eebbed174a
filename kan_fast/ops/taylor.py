"""The chain and product rules for mixed partials, as lists of terms."""

from collections import Counter
from itertools import combinations

from kan_fast.ops.torch_state import constant

Partial = tuple[int, ...]  # the columns to differentiate by, sorted; () is the value
Partials = tuple[Partial, ...]

# multiple * f^(order)(x) * prod(x's partials) * the factor's partial, if there is a factor
ChainTerm = tuple[int, int, Partials, Partial]


@constant
def closure(wanted: Partials) -> Partials:
    """Every partial that the wanted ones are built from, lowest order first."""
    parts = {part for p in wanted for n in range(len(p) + 1) for part in combinations(p, n)}
    return tuple(sorted(parts, key=lambda part: (len(part), part)))


@constant
def chain_rule(partial: Partial, of_x: Partials, of_factor: Partials) -> tuple[ChainTerm, ...]:
    """The terms of one partial of `factor * f(x)`: Faa di Bruno's formula with Leibniz's.

    `of_x` and `of_factor` list the partials that are not zero. With no factor, pass `((),)`.
    """
    terms: Counter[tuple[Partials, Partial]] = Counter({((), ()): 1})
    for column in partial:  # in ascending order, so appending keeps each partial sorted
        earlier, terms = terms, Counter()
        for (inner, factor), multiple in earlier.items():
            terms[inner, (*factor, column)] += multiple
            terms[tuple(sorted((*inner, (column,)))), factor] += multiple
            for at, part in enumerate(inner):
                raised = (*inner[:at], (*part, column), *inner[at + 1 :])
                terms[tuple(sorted(raised)), factor] += multiple
    return tuple(
        (multiple, len(inner), inner, factor)
        for (inner, factor), multiple in terms.items()
        if factor in of_factor and all(part in of_x for part in inner)
    )


@constant
def product_rule(
    partial: Partial, of_left: Partials, of_right: Partials
) -> tuple[tuple[int, Partial, Partial], ...]:
    """The (multiple, left partial, right partial) terms of one partial of a product."""
    return tuple(
        (multiple, inner[0] if inner else (), right)
        for multiple, order, inner, right in chain_rule(partial, of_left, of_right)
        if order <= 1  # the left operand is f(x) = x
    )

"""A formula is a sum of terms, each a product of powers of inputs and of functions of sums."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from kan_fast.bases.library import FUNCTIONS
from kan_fast.formulas.numbers import ONE, Exact, cost, is_free, times

PLAIN = "x"  # the function of a factor that is only a power of its sum


class Factor(NamedTuple):
    function: str
    inner: "Sum"
    power: float = ONE


class Term(NamedTuple):
    coefficient: float
    powers: tuple[tuple[int, float], ...] = ()  # (column, exponent)
    factors: tuple[Factor, ...] = ()

    @property
    def is_constant(self) -> bool:
        return not (self.powers or self.factors)

    def times(self, other: "Term") -> "Term":
        coefficient = times(self.coefficient, other.coefficient)
        return Term(coefficient, self.powers + other.powers, self.factors + other.factors)


Sum = tuple[Term, ...]
Path = tuple[int, ...]  # to a sum: the numbers of a term and of one of its factors, and so on


def column(number: int) -> Term:
    return Term(ONE, ((number, ONE),))


def scaled(formula: Sum, factor: float) -> Sum:
    return tuple(Term(factor).times(term) for term in formula)


def applied(name: str, inner: Sum) -> Term:
    """A function of the library."""
    power = FUNCTIONS[name].power
    factor = Factor(name, inner) if power is None else Factor(PLAIN, inner, Exact(power))
    return Term(ONE, (), (factor,))


def sums(formula: Sum, path: Path = ()) -> Iterator[tuple[Path, Sum]]:
    """The formula, and every sum inside it."""
    yield path, formula
    for number, term in enumerate(formula):
        for place, factor in enumerate(term.factors):
            yield from sums(factor.inner, (*path, number, place))


def replaced(formula: Sum, path: Path, new: Sum) -> Sum:
    if not path:
        return new
    term = formula[path[0]]
    factor = term.factors[path[1]]
    factor = factor._replace(inner=replaced(factor.inner, path[2:], new))
    return spliced(formula, path[0], term._replace(factors=spliced(term.factors, path[1], factor)))


def spliced(items: tuple, at: int, *new: object) -> tuple:
    return (*items[:at], *new, *items[at + 1 :])


def numbers(formula: Sum) -> Iterator[tuple[float, bool]]:
    """Each number, and whether it is a power."""
    for term in formula:
        yield term.coefficient, False
        for _, power in term.powers:
            yield power, True
        for factor in term.factors:
            yield factor.power, True
            yield from numbers(factor.inner)


def renumbered(formula: Sum, take: Callable[[], float]) -> Sum:
    """With new numbers, taken in the order of `numbers`."""

    def new_factor(factor: Factor) -> Factor:
        power = take()
        return Factor(factor.function, renumbered(factor.inner, take), power)

    return tuple(
        Term(
            take(),
            tuple([(number, take()) for number, _ in term.powers]),
            tuple([new_factor(factor) for factor in term.factors]),
        )
        for term in formula
    )


def free_count(formula: Sum) -> int:
    return sum(is_free(number) for number, _ in numbers(formula))


def length(formula: Sum) -> float:
    """About how many nats it takes to write down."""
    total = sum(cost(number) for number, _ in numbers(formula))
    for _, terms in sums(formula):
        for term in terms:
            total += 2.5 + 2 * len(term.powers)
            total += sum(2 + FUNCTIONS[factor.function].complexity for factor in term.factors)
    return total

"""What a formula can take on: monomials, and library functions of simple quantities."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from kan_fast.bases.library import BUILT_IN, FUNCTIONS
from kan_fast.formulas.curves import trial_curves
from kan_fast.formulas.numbers import ONE, Exact, Held
from kan_fast.formulas.program import Inputs, evaluate
from kan_fast.formulas.tidy import raised
from kan_fast.formulas.tree import Sum, Term, applied, column, numbers, renumbered, scaled, sums

MOST_INPUTS = 16  # that parts are made of
_MOST_MONOMIALS, _MOST_PAIRS = 1200, 100  # the first for each number of inputs in one
_COMMON = "sin", "exp", "log", "tanh", "gaussian", "abs", "1/x", "sqrt", "x^2"
_RARE = "arcsin", "arctan", "tan"


class Family(NamedTuple):
    """Similar parts, of which only the best is tried."""

    values: ndarray  # (parts, rows)
    part: Callable[[int], Term]


class Catalogue:
    """Parts, each scaled to a largest value of one."""

    def __init__(self, families: Iterable[Family]) -> None:
        self._families = [family for family in families if len(family.values)]
        self._firsts = np.cumsum([0, *(len(family.values) for family in self._families)])
        values = np.concatenate([family.values for family in self._families])
        self._peaks = np.abs(values).max(1)
        self.values = np.nan_to_num(values / self._peaks[:, None])
        self.squares = self.values**2

    def leaders(self, gains: ndarray, count: int) -> Iterator[int]:
        """The best part in each of the best families."""
        tops = np.maximum.reduceat(gains, self._firsts[:-1])
        for family in np.argsort(-tops)[:count]:
            first, last = self._firsts[family : family + 2]
            if tops[family] > 0:
                yield first + gains[first:last].argmax()

    def part(self, number: int) -> Term:
        family = self._firsts.searchsorted(number, "right") - 1
        part = self._families[family].part(number - self._firsts[family])
        return Term(float(1 / self._peaks[number])).times(part)


def standing_catalogues(
    inputs: Inputs, columns: list[int], random: np.random.Generator
) -> list[Catalogue]:
    """Monomials, then curves. They are kept apart, so that neither crowds out the other."""

    def some(items: list, most: int) -> list:
        return [items[n] for n in np.sort(random.permutation(len(items))[:most])]

    powers = {n: Exact(n) for n in (1, -1, 2, -2, 3, -3, 4, 0.5)}
    monomials = [Term(ONE)]
    for count, choices in enumerate([powers, (1, -1, 2, -2), (1, -1, 2, -2), (1, -1)], 1):
        groups = list(combinations(columns, count))
        listed = some(list(product(groups, product(choices, repeat=count))), _MOST_MONOMIALS)
        for group, exponents in listed:
            monomials.append(
                Term(ONE, tuple(zip(group, [powers[n] for n in exponents], strict=True)))
            )
    functions = [*_COMMON, *added_functions()]
    curves = [family for n in columns for family in _curves((column(n),), functions, inputs)]
    pairs: list[Sum] = []
    for left, right in combinations(map(column, columns), 2):
        pairs += [(left, right), (left, Term(-ONE).times(right)), (left.times(right),)]
        pairs += [(left.times(raised(right, -ONE)),), (right.times(raised(left, -ONE)),)]
    for pair in some(pairs, _MOST_PAIRS):
        curves += _curves(pair, ["sin", "x^2"] if len(pair) > 1 else ["sin"], inputs, True)
    alone = [Family(evaluate((term,), inputs)[None], _just(term)) for term in monomials]
    return [Catalogue(alone), Catalogue(curves)] if columns else [Catalogue(alone)]


def own_catalogues(formula: Sum, inputs: Inputs) -> list[Catalogue]:
    """Curves of the quantities that a formula holds, which may hint at the right ones."""
    quantities: dict[Sum, None] = {}
    for path, terms in sums(formula):
        varying = tuple(term for term in terms if not term.is_constant)
        if len(varying) > 1 or (varying and varying[0].factors):
            quantities[_held(varying)] = None
        for term in varying:
            if len(term.powers) > 1 and (path or not term.factors):
                quantities[(direction(term),)] = None
    functions = [*_COMMON, *_RARE, *added_functions()]
    families = [f for each in list(quantities)[:5] for f in _curves(each, functions, inputs)]
    return [Catalogue(families)] if any(len(family.values) for family in families) else []


def _curves(
    quantity: Sum, functions: Iterable[str], inputs: Inputs, is_brief: bool = False
) -> Iterator[Family]:
    u = evaluate(quantity, inputs)
    for function in functions if np.isfinite(u).all() else ():
        pairs, values = trial_curves(function, u, is_brief)

        def part(number: int, function: str = function, pairs: ndarray = pairs) -> Term:
            rate, shift = pairs[number].tolist()
            return applied(function, _held((*scaled(quantity, rate), Term(shift))))

        yield Family(values, part)


def direction(term: Term) -> Term:
    """The monomial with small whole exponents that is nearest to a power of the term's."""
    exponents = np.array([power for _, power in term.powers])
    single = np.nan_to_num(exponents / np.abs(exponents).max())
    misses = [np.abs(ratios - ratios.round()).max() for ratios in (single, 2 * single)]
    whole = ((2 if misses[1] < misses[0] / 2 else 1) * single).round().tolist()
    pairs = zip(term.powers, whole, strict=True)
    return Term(ONE, tuple((number, Exact(power)) for (number, _), power in pairs if power))


def _held(formula: Sum) -> Sum:
    kept = (n if isinstance(n, Held) else Held(n) for n, _ in numbers(formula))
    return renumbered(formula, kept.__next__)


def added_functions() -> list[str]:
    return [name for name in FUNCTIONS if name not in BUILT_IN]


def _just(term: Term) -> Callable[[int], Term]:
    return lambda _: term

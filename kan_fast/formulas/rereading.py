"""Fresh starts on a quantity that a formula has shown to matter, and may only approximate."""

from collections.abc import Iterator

import numpy as np

from kan_fast.formulas.numbers import ONE, Exact
from kan_fast.formulas.parts import added_functions, direction
from kan_fast.formulas.program import Inputs, evaluate
from kan_fast.formulas.tidy import raised
from kan_fast.formulas.tree import PLAIN, Factor, Sum, Term, applied, column, spliced, sums

_FUNCTIONS = "sin", "cos", "exp", "log", "tanh", "arcsin", "arctan"


def rereadings(formula: Sum, inputs: Inputs, done: set[tuple]) -> Iterator[list[Sum]]:
    """For each quantity in a term: the formula with that dependence replaced by one function.

    The quantities are the monomials inside its factors, then the inputs that have odd exponents.
    `done` collects what has been tried.
    """
    for number, term in enumerate(formula):
        inside = [each for f in term.factors for _, terms in sums(f.inner) for each in terms]
        quantities = [direction(each) for each in inside if each.powers]
        quantities += [column(n) for n, power in term.powers if power % 1 and len(formula) > 1]
        for quantity in quantities:
            columns = {n for n, _ in quantity.powers}
            others = tuple(f for f in term.factors if not columns & _columns(f.inner))
            apart = tuple(pair for pair in term.powers if pair[0] not in columns)
            key = len(formula), len(others), len(apart), quantity
            if key in done or not columns:
                continue
            done.add(key)
            old, fresh = evaluate((term,), inputs), []
            for function in _functions_of(quantity, inputs):
                for powers in dict.fromkeys([term.powers, apart]):
                    new = Term(ONE, powers, others).times(function)
                    values = evaluate((new,), inputs)
                    scale = Term(float(values @ old / (values @ values)))
                    fresh.append(spliced(formula, number, scale.times(new)))
            yield fresh


def _functions_of(quantity: Term, inputs: Inputs) -> Iterator[Term]:
    for u in (quantity, raised(quantity, -ONE)):
        sizes = np.abs(evaluate((u,), inputs))
        usual, most = float(np.median(sizes)) or 1.0, float(sizes.max()) or 1.0
        rates = {"exp": [1 / most, -1 / usual], "arcsin": [0.9 / most], "log": [1.1 / usual]}
        rates |= dict.fromkeys(["sin", "cos"], (2 / most, 5 / most))  # type: ignore[arg-type]
        for name in (*_FUNCTIONS, *added_functions()):
            for rate in rates.get(name, [1 / usual]):
                yield (curve := applied(name, (Term(rate).times(u),)))
                if name == "exp":
                    yield from _beside_one(curve)
        yield from _beside_one(Term(0.7 / most).times(u))


def _beside_one(term: Term) -> Iterator[Term]:
    for sign, power in ((1, -1), (-1, -1), (-1, 1)):
        pair = Term(ONE), Term(Exact(sign)).times(term)
        yield Term(ONE, (), (Factor(PLAIN, pair, Exact(power)),))


def _columns(formula: Sum) -> set[int]:
    return {n for _, terms in sums(formula) for term in terms for n, _ in term.powers}

"""Rewrites a formula without needless nesting, repeats, or numbers that another could absorb."""

import math

import numpy as np

from kan_fast.formulas.numbers import ONE, Exact, is_free, plus, times
from kan_fast.formulas.program import apply
from kan_fast.formulas.tree import PLAIN, Factor, Sum, Term, numbers, scaled

# A larger constant stays inside its exp, as in exp(year / 2 - 1000), where both parts would leave
# the range of a float.
LARGEST_SHIFT = 50


def tidied(formula: Sum) -> Sum:
    """Equal to the formula wherever the bases of its powers are positive."""
    merged: dict[tuple, float] = {}
    for term in formula:
        for coefficient, *shape in _tidied_term(term):
            key = tuple(shape)
            merged[key] = plus(merged[key], coefficient) if key in merged else coefficient
    return tuple(Term(coefficient, *shape) for shape, coefficient in merged.items() if coefficient)


def _tidied_term(term: Term) -> Sum:
    whole = term._replace(factors=())
    for factor in term.factors:
        if factor.power:
            whole = whole.times(_tidied_factor(factor._replace(inner=tidied(factor.inner))))
    powers: dict[int, float] = {}
    for number, power in whole.powers:
        powers[number] = plus(powers[number], power) if number in powers else power
    bases: dict[tuple[str, Sum], float] = {}
    exponent = tuple(part for f in whole.factors if f.function == "exp" for part in f.inner)
    for function, inner, power in whole.factors:
        key = function, tidied(exponent) if function == "exp" else inner
        bases[key] = plus(bases[key], power) if key in bases and function != "exp" else power
    factors = tuple(Factor(*key, power) for key, power in bases.items() if power)
    kept = tuple(sorted(pair for pair in powers.items() if pair[1]))
    if not kept and [(f.function, f.power) for f in factors] == [(PLAIN, 1)]:
        return scaled(factors[0].inner, whole.coefficient)
    return (Term(whole.coefficient, kept, factors),)


def _tidied_factor(factor: Factor) -> Term:
    function, inner, power = factor
    constant = sum(term.coefficient for term in inner if term.is_constant)
    varying = tuple(term for term in inner if not term.is_constant)
    if not varying:
        return Term(float(apply(function, np.array([float(constant)]))[0] ** power))
    if function == "exp" and abs(constant * power) > LARGEST_SHIFT:
        return Term(ONE, (), (Factor("exp", scaled(inner, power)),))
    if function == "exp":
        size = float(np.exp(constant * power)) if constant else ONE
        return Term(size, (), (Factor("exp", scaled(varying, power)),))
    if function in ("sin", "cos") and math.pi + 1e-3 < abs(constant) < math.inf:
        inner = (*varying, Term(math.remainder(constant, math.tau)))
    if function != PLAIN:
        return Term(ONE, (), (Factor(function, inner, power),))
    if len(inner) == 1:
        return raised(inner[0], power)
    if any(isinstance(term.coefficient, Exact) and abs(term.coefficient) == 1 for term in inner):
        return Term(ONE, (), (factor,))
    return _normalised(inner, varying[0], power)


def _normalised(inner: Sum, first: Term, power: float) -> Term:
    """A power of a sum in which one coefficient is 1 or -1, and one term has no free exponent."""
    if any(is_power and is_free(number) for number, is_power in numbers(inner)):
        first = min(inner, key=lambda term: len(term.powers) + 9 * len(term.factors))
    size = first.coefficient if power % 1 == 0 else abs(first.coefficient)
    common = Term(size, tuple(pair for pair in first.powers if is_free(pair[1])))
    inverse = raised(common, -ONE)
    unit = Term(ONE if size == first.coefficient else -ONE, first.powers, first.factors)
    unit = unit.times(inverse._replace(coefficient=ONE))
    inner = tidied(tuple(unit if term is first else term.times(inverse) for term in inner))
    return raised(common, power).times(Term(ONE, (), (Factor(PLAIN, inner, power),)))


def raised(term: Term, power: float) -> Term:
    return Term(
        term.coefficient if term.coefficient == 1 else float(np.float64(term.coefficient) ** power),
        tuple((number, times(own, power)) for number, own in term.powers),
        tuple(factor._replace(power=times(factor.power, power)) for factor in term.factors),
    )

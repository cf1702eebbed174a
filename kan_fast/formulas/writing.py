"""A formula as sympy, written as briefly as its accuracy allows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
from numpy import ndarray

from kan_fast.bases.library import FUNCTIONS
from kan_fast.formulas.numbers import Exact
from kan_fast.formulas.polish import Target
from kan_fast.formulas.tidy import LARGEST_SHIFT
from kan_fast.formulas.tree import Sum


def written(formula: Sum, target: Target, names: Sequence[str]) -> Any:
    # Knowing the signs lets sympy cancel roots. The user's own symbols assume nothing.
    signs = target.inputs.is_positive
    symbols = [sympy.Dummy(positive=True) if sign else sympy.Dummy(real=True) for sign in signs]
    plain = _expression(formula, symbols)
    joined = sympy.together(plain, deep=True)
    forms = [plain, joined, sympy.factor_terms(joined), sympy.expand_mul(plain)]
    if not plain.has(sympy.Float) and sympy.count_ops(plain) < 30:
        forms += [sympy.factor(joined), sympy.expand(plain, trig=False)]
    x = target.inputs.columns.T

    def error(expression: Any) -> float:
        residuals = (values_of(expression, symbols, x) - target.y) * target.weight
        return math.sqrt(np.mean(residuals**2))

    allowed = 1.003 * target.judged(formula).error
    forms.sort(key=sympy.count_ops)
    best = next((form for form in forms if error(form) <= allowed), plain)
    for digits in range(2, 16) if best.has(sympy.Float) else ():
        rounded = best.xreplace({n: _rounded(n, digits) for n in best.atoms(sympy.Float)})
        if digits == 15 or error(rounded) <= allowed:  # sympy prints fifteen
            best = rounded
            break
    return best.xreplace(dict(zip(symbols, map(sympy.Symbol, names), strict=True)))


def values_of(expression: Any, symbols: Sequence[Any], x: ndarray) -> ndarray:
    """(rows,), at x (rows, symbols). No name reaches the code that sympy generates."""
    dummies = [sympy.Dummy() for _ in symbols]
    anonymous = expression.xreplace(dict(zip(symbols, dummies, strict=True)))
    function = sympy.lambdify(dummies, anonymous, ["scipy", "numpy"], docstring_limit=0)
    return function(*x.T) + np.zeros(len(x))


def _expression(formula: Sum, symbols: Sequence[Any]) -> Any:
    terms = []
    for coefficient, powers, factors in formula:
        parts = [symbols[column] ** _number(power) for column, power in powers]
        for function, inner, power in factors:
            argument = _expression(inner, symbols)
            if function == "exp":
                parts.append(_exponential(argument * _number(power)))
            else:
                parts.append(FUNCTIONS[function].apply(argument, sympy) ** _number(power))
        terms.append(sympy.Mul(_number(coefficient), *parts))
    return sympy.Add(*terms)


def _exponential(argument: Any) -> Any:
    """sympy takes a float out of an exp, however small the factor; a whole number stays in."""
    shift, rest = argument.as_coeff_Add()
    whole = int(shift.round()) if shift.is_finite and abs(shift) > LARGEST_SHIFT else 0
    return sympy.exp(shift - whole) * sympy.exp(rest + whole)


def _number(number: float) -> Any:
    if not isinstance(number, Exact):
        return sympy.Float(float(number))
    size = sympy.Rational(abs(number.ratio)) * sympy.pi**number.pi
    return (sympy.sqrt(size) if number.root else size) * (1 if number > 0 else -1)


def _rounded(number: Any, digits: int) -> Any:
    value = float(f"{float(number):.{digits}g}")
    return sympy.Integer(int(value)) if value % 1 == 0 and abs(value) < 1e5 else sympy.Float(value)

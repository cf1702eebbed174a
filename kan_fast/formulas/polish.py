"""Fits all of a formula's free numbers together."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from kan_fast.extras import require
from kan_fast.formulas.numbers import is_free
from kan_fast.formulas.program import Inputs, Program, evaluate
from kan_fast.formulas.tidy import tidied
from kan_fast.formulas.tree import PLAIN, Factor, Sum, Term, length, numbers, renumbered


class Candidate(NamedTuple):
    formula: Sum
    error: float  # root mean square, never under the target's floor; infinite if undefined
    length: float

    def score(self, evidence: float) -> float:
        """Nats, to be minimised. `evidence` is how many independent rows the error stands for."""
        return evidence * math.log(self.error) + self.length


@contextmanager
def quietly() -> Iterator[None]:
    """Trials overflow and leave their domains all the time; their errors show it."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


class Target:
    """What a formula should match: `y`, to within `floor` once both are multiplied by `weight`."""

    def __init__(self, inputs: Inputs, y: ndarray, weight: ndarray, floor: float) -> None:
        self.inputs, self.y, self.weight, self.floor = inputs, y, weight, floor

    def part(self, rows: int) -> "Target":
        inputs = Inputs(self.inputs.columns.T[:rows], self.inputs.is_positive)
        return Target(inputs, self.y[:rows], self.weight[:rows], self.floor)

    def residuals(self, formula: Sum) -> ndarray:
        return (evaluate(formula, self.inputs) - self.y) * self.weight

    def judged(self, formula: Sum, residuals: ndarray | None = None) -> Candidate:
        residuals = self.residuals(formula) if residuals is None else residuals
        error = math.sqrt(residuals @ residuals / len(residuals))
        return Candidate(
            formula, max(error, self.floor) if error < 1e20 else math.inf, length(formula)
        )

    def polished(self, formula: Sum, evaluations: int = 40) -> Candidate:
        """By MINPACK's Levenberg-Marquardt, which costs microseconds a step at this size."""
        program = Program(formula, self.inputs)
        free, fit = program.free, _Fit(program, self)
        if not len(free) or fit.residuals(program.start[free])[0] == _UNDEFINED:
            return self.judged(formula)
        found = require("scipy.optimize", "fit").leastsq(
            fit.residuals,
            program.start[free],
            Dfun=fit.jacobian,
            col_deriv=True,
            maxfev=evaluations,
            ftol=1e-4,
            xtol=1e-14,
            factor=1.0,
        )[0]
        residuals = fit.residuals(found)[: len(self.y)]
        pairs = zip(numbers(formula), fit.numbers.tolist(), strict=True)
        fitted = (new if is_free(old) else old for (old, _), new in pairs)
        return self.judged(renumbered(formula, fitted.__next__), residuals)

    def tidied(self, candidate: Candidate) -> Candidate:
        neat = self.judged(tidied(candidate.formula))
        return neat if neat.error < 1.01 * candidate.error else candidate

    def thawed(self, formula: Sum, added: Sequence[int] = ()) -> Sum:
        """With every number free, but the powers of what can be negative.

        A term that holds a monomial takes in these other columns too, to the power zero.
        """

        def powers(term: Term) -> tuple[tuple[int, float], ...]:
            new = [
                n for n in added if term.powers and is_positive[n] and n not in dict(term.powers)
            ]
            return (
                *((n, power(p, is_positive[n])) for n, p in term.powers),
                *((n, 0.0) for n in new),
            )

        def power(number: float, can_vary: bool) -> float:
            return float(number) if can_vary else number

        def new_factor(factor: Factor) -> Factor:
            can_vary = factor.function == PLAIN and evaluate(factor.inner, self.inputs).min() > 0
            return Factor(
                factor.function, self.thawed(factor.inner, added), power(factor.power, can_vary)
            )

        is_positive = self.inputs.is_positive
        return tuple(
            Term(float(term.coefficient), powers(term), tuple(map(new_factor, term.factors)))
            for term in formula
        )


_UNDEFINED = 1e30


class _Fit:
    """In these variables a term keeps its typical size when an exponent moves, in any units.

    Each has an extra row with no residual and a slight slope. Numbers that can trade off exactly,
    as in `a exp(x + b)`, would otherwise run away together.
    """

    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target, self._at = program, target, b""
        self._coupling = program.coupling[np.ix_(program.free, program.free)]

    def residuals(self, variables: ndarray) -> ndarray:
        program, target = self._program, self._target
        if self._at != variables.tobytes():
            self._at = variables.tobytes()
            self._factors = np.exp(self._coupling @ (program.start[program.free] - variables))
            self.numbers = program.start.copy()
            self.numbers[program.free] = variables * self._factors
            self._residuals = (program.values(self.numbers) - target.y) * target.weight
            if not self._residuals @ self._residuals < _UNDEFINED:
                self._residuals = np.full_like(target.y, _UNDEFINED)
        return np.concatenate([self._residuals, np.zeros_like(variables)])

    def jacobian(self, variables: ndarray) -> ndarray:
        self.residuals(variables)
        free = self._program.free
        plain = self._program.jacobian(self._target.weight)[free]
        if not math.isfinite(plain.sum()):
            plain = np.nan_to_num(plain, posinf=0, neginf=0)
        slopes = (np.diag(self._factors) - self._coupling.T * self.numbers[free]) @ plain
        return np.hstack([slopes, np.diag(1e-6 * np.sqrt((slopes * slopes).sum(1)))])

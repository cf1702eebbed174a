"""Library functions of one quantity, `f(rate * u + shift)`, and the best of them for a curve."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from kan_fast.bases.library import BUILT_IN, FUNCTIONS
from kan_fast.formulas.polish import Candidate, Target
from kan_fast.formulas.program import Inputs, apply
from kan_fast.formulas.tree import Term, applied, column

_CENTRES = -3, -1.5, -1.05, -0.6, -0.2, 0.2, 0.6, 1.05, 1.5, 3  # in half-ranges of u
_RATES = 0.3, 0.9, 2.5, 7
_FASTEST_WAVE = 30  # radians in half the range
_NATS_PER_COMPLEXITY = 0.35


class Match(NamedTuple):
    """`height * function(rate * u + shift) + level`."""

    function: str
    rate: float
    shift: float
    height: float
    level: float
    error: float  # root mean square, over the curve's standard deviation

    def score(self, floor: float) -> float:
        return math.log(self.error + floor) + _least_score(self.function)


def _least_score(function: str) -> float:
    return _NATS_PER_COMPLEXITY * FUNCTIONS[function].complexity


def trial_curves(function: str, u: ndarray, is_brief: bool = False) -> tuple[ndarray, ndarray]:
    """(trials, 2) rates and shifts for which the function is finite on u, and its values."""
    middle, reach = (u.max() + u.min()) / 2, np.ptp(u) / 2 or 1.0
    grids = []
    if function in ("sin", "cos") or function not in BUILT_IN:
        rates = np.arange(0.75, _FASTEST_WAVE / (3 if is_brief else 1), 0.75) / reach
        phases = np.arange(2 if is_brief else 3) * np.pi / (2 if is_brief else 3)
        grids.append([(rate, phase - rate * middle) for rate in rates for phase in phases])
    if function not in ("sin", "cos"):
        has_scale = FUNCTIONS[function].power is None and function not in ("log", "abs", "sgn")
        rates = np.outer([1, -1], _RATES if has_scale else 1).ravel() / reach
        centres = [middle] if function == "exp" else [0, *(middle + reach * np.array(_CENTRES))]
        grids.append([(rate, -rate * centre) for rate in rates for centre in centres])
    pairs = np.concatenate(grids)
    values = apply(function, pairs[:, :1] * u + pairs[:, 1:])
    spreads = values.std(1)
    kept = (spreads > 1e-9) & (spreads < 1e50)
    return pairs[kept], values[kept]


def matched(function: str, u: ndarray, v: ndarray, is_thorough: bool = True) -> Match | None:
    """The closest such curve to the points (u, v); None if none is defined at all of them."""
    pairs, values = trial_curves(function, u)
    if not len(pairs):
        return None
    centred = values - values.mean(1, keepdims=True)
    overlaps = centred @ (v - v.mean())
    heights = overlaps / (centred**2).sum(1)
    middle = float(u.mean())  # about which the rate and the shift are independent
    target = Target(Inputs(u[:, None] - middle), v, np.full_like(v, 1 / (v.std() or 1)), 1e-300)

    def polished(trial: int) -> Candidate:
        (rate, shift), height = pairs[trial].tolist(), float(heights[trial])
        inner = Term(rate).times(column(0)), Term(shift + rate * middle)
        level = Term(float(v.mean() - height * values[trial].mean()))
        start = Term(height).times(applied(function, inner)), level
        return target.polished(start, 200 if is_thorough else 40)

    trials = np.argsort(-heights * overlaps)[: 6 if is_thorough else 1]
    (curve, level), error, _ = min(map(polished, trials), key=lambda found: found.error)
    rate, shift = (term.coefficient for term in curve.factors[0].inner)
    return Match(function, rate, shift - rate * middle, curve.coefficient, level.coefficient, error)


def best_match(functions: Iterable[str], u: ndarray, v: ndarray, floor: float) -> Match:
    """Errors under `floor` count alike, so the simplest function to reach it ends the search."""
    best = Match("x", 1, 0, 0, float(v.mean()), 1)
    for function in sorted(functions, key=_least_score):
        if math.log(floor) + _least_score(function) >= best.score(floor):
            break
        if (match := matched(function, u, v, False)) and match.score(floor) < best.score(floor):
            best = match
    return best

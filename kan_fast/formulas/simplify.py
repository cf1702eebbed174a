"""Makes a formula shorter, as far as the data cannot tell the difference."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kan_fast.formulas.numbers import ONE, Exact, is_free, simpler
from kan_fast.formulas.polish import Candidate, Target
from kan_fast.formulas.program import Program
from kan_fast.formulas.tidy import tidied
from kan_fast.formulas.tree import (
    PLAIN,
    Factor,
    Sum,
    Term,
    applied,
    numbers,
    renumbered,
    replaced,
    scaled,
    spliced,
    sums,
)


class _Snap(NamedTuple):
    key: tuple[float, float]  # the value, and what it becomes
    formula: Sum  # with this snap and those before it
    allowance: float  # the nats that all of them may cost


def snapped(candidate: Candidate, target: Target, evidence: float, trials: int = 40) -> Candidate:
    """Turns free numbers into exact ones, and drops those that are zero. Powers come first."""
    candidate = target.tidied(candidate)
    for of_powers in (True, False):
        refused: set[tuple[float, float]] = set()
        plan, left = _plan(candidate, target, evidence, of_powers, refused), trials
        while plan and (left := left - 1) >= 0:
            trial = target.polished(tidied(plan[-1].formula), 15)
            if evidence * math.log(trial.error / candidate.error) <= plan[-1].allowance:
                candidate = target.tidied(trial)
            elif len(plan) > 1:
                plan = plan[: len(plan) // 2]
                continue
            else:
                refused.add(plan[0].key)
            plan = _plan(candidate, target, evidence, of_powers, refused)
    return candidate


def shortened(formula: Sum) -> Iterator[Sum]:
    """The formula less one term, or with one factor left out or made plainer."""
    for path, terms in sums(formula):
        for number, term in enumerate(terms):
            if len(terms) > 1:
                yield replaced(formula, path, spliced(terms, number))
            for place, factor in enumerate(term.factors):
                rest = Term(float(term.coefficient), term.powers, spliced(term.factors, place))
                for plainer in _plainer(factor):
                    yield replaced(formula, path, spliced(terms, number, rest.times(plainer)))


def _plainer(factor: Factor) -> Iterator[Term]:
    yield Term(ONE)
    function, inner, power = factor
    constant = sum(term.coefficient for term in inner if term.is_constant)
    if function != PLAIN:
        yield Term(ONE, (), (Factor(PLAIN, inner, power),))
    elif abs(power) > 4 and constant > 0:  # a high power is on its way to an exponential
        varying = tuple(term for term in inner if not term.is_constant)
        size = Term(float(np.float64(constant) ** power))
        yield size.times(applied("exp", scaled(varying, power / constant)))


def simplest(candidate: Candidate, target: Target, evidence: float) -> Candidate:
    best = snapped(candidate, target, evidence)
    while math.isfinite(best.error):
        trials = [target.polished(target.thawed(tidied(less))) for less in shortened(best.formula)]
        near = sorted(trials, key=lambda trial: trial.error)[:3]
        near = [t for t in near if evidence * math.log(t.error / best.error) < best.length / 2]
        rivals = [snapped(trial, target, evidence) for trial in near]
        rival = min(rivals, key=lambda trial: trial.score(evidence), default=best)
        if not (rival.score(evidence) < best.score(evidence) and rival.length < best.length):
            break
        best = rival
    return best


def _plan(
    candidate: Candidate,
    target: Target,
    evidence: float,
    of_powers: bool,
    refused: set[tuple[float, float]],
) -> list[_Snap]:
    """Snaps, the surest first. After each, the other numbers move as the linear model says."""
    listed = list(numbers(candidate.formula))
    free = [n for n, (number, _) in enumerate(listed) if is_free(number)]
    open_places = [place for place, n in enumerate(free) if listed[n][1] == of_powers]
    if not open_places or not math.isfinite(candidate.error):
        return []
    program = Program(candidate.formula, target.inputs)
    program.values(program.start)
    start, coupling = program.start[free], program.coupling[np.ix_(free, free)] * of_powers
    slopes = np.nan_to_num(program.jacobian(target.weight)[free], posinf=0, neginf=0)
    slopes -= (coupling.T * start) @ slopes
    norms = np.linalg.norm(slopes, axis=1)
    if not (np.isfinite(norms).all() and (norms > 1e-100).all()):
        return []
    _, sizes, axes = np.linalg.svd(slopes.T / norms, full_matrices=False)
    deviation = candidate.error * math.sqrt(len(target.y) / evidence)
    # Slopes are good to seven digits, so a direction that is weaker may be an exact trade-off.
    sizes[sizes < 1e-6] = min(1e-3 * candidate.error, 1e-6)
    root = axes.T / sizes * deviation / norms[:, None]  # the covariance is `root @ root.T`
    values, allowance, plan = start.copy(), 1.0, list[_Snap]()
    exact: dict[int, Exact] = {}
    while True:
        doubts = np.linalg.norm(root, axis=1) + 1e-15 * np.abs(values) + 1e-300
        options = [
            (min(gain, 8) - abs(values[place] - number) / doubts[place], place, number)
            for place in open_places
            if place not in exact and math.isfinite(values[place] + doubts[place])
            for gain, number in simpler(float(values[place]), float(doubts[place]), of_powers)
            if (start[place], number) not in refused
        ]
        if not options:
            return plan
        _, place, exact[place] = max(options)
        along, distance = (
            root[place] / doubts[place],
            (exact[place] - values[place]) / doubts[place],
        )
        values = values + distance * (root @ along)
        root = root - np.outer(root @ along, along)
        allowance += distance**2 / 2 + 1
        moved = (values * np.exp(coupling @ (start - values))).tolist()
        new = {n: exact.get(place, moved[place]) for place, n in enumerate(free)}
        taken = (new.get(n, number) for n, (number, _) in enumerate(listed))
        formula = renumbered(candidate.formula, taken.__next__)
        plan.append(_Snap((start[place], exact[place]), formula, allowance))

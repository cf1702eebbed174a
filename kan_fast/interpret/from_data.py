"""A formula from data."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import nn

from kan_fast.arguments import check_integer
from kan_fast.bases.library import FUNCTIONS
from kan_fast.formulas.parts import MOST_INPUTS
from kan_fast.formulas.polish import Candidate, Target, quietly
from kan_fast.formulas.program import Inputs, evaluate
from kan_fast.formulas.search import Search
from kan_fast.formulas.tree import Term, free_count
from kan_fast.formulas.writing import written
from kan_fast.interpret.activity import scores
from kan_fast.interpret.formula import (
    NO_LAW,
    Formula,
    evaluated,
    predicted,
    relative_error,
    spread,
    target_on,
)
from kan_fast.interpret.reading import TooLongError, read
from kan_fast.layers.network import KAN
from kan_fast.training.budget import Budget, progress_bar
from kan_fast.training.fit import Fit, fit
from kan_fast.training.seeds import seeded
from kan_fast.training.tables import as_columns, as_targets, column_names

_LEAST_ROWS = 10
_MOST_CONSTANTS = 12  # in a compact law
_LAST_SHARE = 0.93  # of the time, by which the search must end


def find_formula(
    x: Any,
    y: Any,
    *,
    names: Sequence[str] | None = None,
    noise: Any = None,
    seconds: float = 30,
    seed: int = 0,
    progress: bool | None = None,
) -> Formula:
    """The shortest law that leaves only rounding or noise; else a spline model, and no expression.

    A fifth of the rows are kept out of the fit, and give the error. `noise` is as in `fit`.
    """
    budget, table = Budget(seconds, None), as_columns(x, "x")
    labels, rows = column_names(table, names), table.values.numpy()
    wanted, weight = (values.numpy() for values in as_targets(y, noise, len(rows)))
    if wanted.shape[1] != 1 or len(rows) < _LEAST_ROWS:
        raise ValueError(
            f"find_formula takes one column of y, with at least {_LEAST_ROWS} rows; got shape "
            f"{wanted.shape}"
        )
    order = np.random.default_rng(check_integer("seed", seed, 0)).permutation(len(rows))
    held, kept = order[: len(rows) // 5], order[len(rows) // 5 :]
    splines: list[Fit] = []

    def add_spline(hidden: list[int], share: float) -> nn.Module:
        with seeded(seed, torch.device("cpu")):
            model = KAN([len(labels), *hidden, 1], grid_size=3, dtype=torch.float64, device="cpu")
        options: Any = {"noise": 1 / weight[kept], "seconds": share * seconds, "progress": False}
        splines.append(
            fit(model, rows[kept], wanted[kept], seed=seed, distributed=False, **options)
        )
        return splines[-1].model

    emphasis = _even_weights(wanted) if noise is None else weight
    target = target_on(rows, kept, wanted[:, 0], emphasis[:, 0], _precision(rows, wanted))
    with quietly(), progress_bar(budget, progress) as show:
        law = _searched(target, rows, seed, budget, add_spline, show)
        expression = None if law is None else written(law.formula, target, labels)
        values = np.nan * wanted if law is None else evaluated(expression, labels, rows)[:, None]
    error, spline, spline_error = relative_error(values[held], wanted[held]), None, math.inf
    if splines:
        spline = min(splines, key=lambda result: result.error).model
        spline_error = relative_error(predicted(spline, rows[held]), wanted[held])
    if not np.isfinite(values).all() or error > 1.5 * spline_error + target.floor:
        return Formula(None, spline_error, f"{NO_LAW}; `model` is a spline model", spline)
    share = 100 * np.linalg.norm(values - wanted) / spread(wanted)
    left = f"{share:.3g}% of the spread, with no pattern found in it"
    left = left if error > 100 * target.floor else "only rounding"
    return Formula(expression, error, f"a law that leaves {left}", spline)


def _searched(
    target: Target,
    x: ndarray,  # every row
    seed: int,
    budget: Budget,
    add_spline: Callable[[list[int], float], nn.Module],  # hidden widths, and a share of the time
    show: Callable[[str], None],
) -> Candidate | None:
    """The search alone; then from what small KANs have learnt; then beside a large one."""
    columns = np.flatnonzero(np.ptp(target.inputs.columns, axis=1)).tolist()
    if len(columns) > MOST_INPUTS:
        ranked = scores(add_spline([4], 0.15), x).inputs.argsort(descending=True).tolist()
        columns = sorted([n for n in ranked if n in columns][:MOST_INPUTS])
    search = Search(target, columns, seed, lambda: budget.spent > _LAST_SHARE)

    def law_by(until: float) -> Candidate | None:
        while budget.spent < until and search.advance():
            show(f"closest so far {search.leader.error:.1e}")
        is_over = budget.spent < until or until == _LAST_SHARE
        return _law(search, target, Inputs(x)) if is_over else None

    # Many constants may only approximate, and what passes for much noise may be a misfit.
    law = law_by(0.1)
    if law is None or _unexplained(law, target) > 0.05 or free_count(law.formula) > 3:
        for hidden in ([], [1]):  # a sum of curves, and a curve of such a sum
            with suppress(TooLongError):
                model = add_spline(hidden, min(1 / budget.seconds, 0.08))
                search.offer(read(model, target.inputs.columns.T, x.shape[1], list(FUNCTIONS))[0])
        law = law_by(0.6)
    if law is None or _unexplained(law, target) > 0.05:
        add_spline([min(2 * x.shape[1] + 2, 8)] * 2, 0.2)
        law = law_by(_LAST_SHARE)
    return law


def _law(search: Search, target: Target, everywhere: Inputs) -> Candidate | None:
    most = np.clip(target.inputs.rows / 400, 0.25, 0.95)  # few rows cannot tell noise from misfit
    laws = [
        found
        for found in search.finalists()
        if search.patterns.none_left(found.formula)
        and free_count(found.formula) <= _MOST_CONSTANTS
        and np.isfinite(evaluate(found.formula, everywhere)).all()
        and _unexplained(found, target) < most
    ]
    return min(laws, key=lambda found: found.score(target.inputs.rows), default=None)


def _unexplained(law: Candidate, target: Target) -> float:
    """Its error over that of the best constant."""
    if law.error <= target.floor:
        return 0
    return law.error / target.polished((Term(float(target.y.mean()) or 1.0),)).error


def _even_weights(y: ndarray) -> ndarray:
    """So that a few large values do not decide alone."""
    usual = y.clip(*np.quantile(y, [0.01, 0.99])).std()
    return 1 / np.hypot(y, usual / 2 or np.abs(y).max() or 1)


def _precision(*tables: ndarray) -> float:
    """That of float32 if a table has been through it, and not merely holds round numbers."""
    with np.errstate(over="ignore"):
        is_single = any((t.astype(np.float32) == t).all() and (t % 2**-8).any() for t in tables)
    return torch.finfo(torch.float32 if is_single else torch.float64).eps

"""Formulas from a model, or from data."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
import torch
from numpy import ndarray
from torch import nn

from kan_fast.arguments import check_integer
from kan_fast.bases.library import FUNCTIONS, known_name
from kan_fast.formulas.parts import MOST_INPUTS
from kan_fast.formulas.polish import Candidate, Target, quietly
from kan_fast.formulas.program import Inputs
from kan_fast.formulas.search import LONGEST, ROUGH_EVIDENCE, Search
from kan_fast.formulas.simplify import simplest, snapped
from kan_fast.formulas.tree import Term, free_count
from kan_fast.formulas.writing import values_of, written
from kan_fast.interpret.activity import in_float64, scores
from kan_fast.interpret.reading import MOST_EDGES, TooLongError, read
from kan_fast.layers.network import KAN
from kan_fast.training.budget import Budget, progress_bar
from kan_fast.training.fit import Fit, fit, seeded
from kan_fast.training.tables import as_columns, as_targets, column_names, input_for

_MOST_ROWS = 4000  # that constants are fitted to
_LEAST_ROWS = 10
_MOST_CONSTANTS = 12  # in a compact law
_LAST_SHARE = 0.93  # of the time, by which the search must end
_NO_LAW = "no compact law fits"


@dataclass(frozen=True)
class Formula:
    expression: Any  # sympy, a Tuple for several outputs; None if no compact law fits
    error: float  # relative L2 of the expression as it prints; if there is none, of the model
    status: str
    model: nn.Module | None = field(repr=False)  # None if a law was found before one was needed

    def __str__(self) -> str:
        answer = self.status if self.expression is None else self.expression
        return f"{answer} (error {self.error:.1e})"

    def _sympy_(self) -> Any:
        if self.expression is None:
            raise ValueError(f"there is no expression: {self.status}")
        return self.expression


def to_formula(
    model: nn.Module,
    x: Any,
    y: Any = None,
    *,
    names: Sequence[str] | None = None,
    functions: Sequence[str] | None = None,
    tolerance: float = 0.05,
) -> Formula:
    """The model as a formula: each learned curve is matched, then all constants fitted together.

    Args:
        y: what the constants are fitted to and the error is measured against; by default, the
            model's own outputs on x.
        functions: those of the library to choose from; by default, all.
        tolerance: how far the formula may lie from the model, over the outputs' spread.
    """
    table = as_columns(x, "x")
    labels, rows = column_names(table, names), table.values.numpy()
    outputs = _predicted(model, rows)
    wanted = outputs if y is None else as_targets(y, None, len(rows))[0].numpy()
    if wanted.shape != outputs.shape:
        raise ValueError(f"y has shape {wanted.shape}, but the model gives {outputs.shape}")
    functions = [functions] if isinstance(functions, str) else functions
    library = list(FUNCTIONS) if functions is None else list(map(known_name, functions))
    order = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    precision = torch.finfo(next(model.parameters()).dtype).eps

    def refusal(reason: str) -> Formula:
        return Formula(None, _relative(outputs, wanted), f"{_NO_LAW}: {reason}", model)

    with quietly():
        try:
            readings = read(model, rows, len(labels), library)
        except TooLongError:
            return refusal(f"it would have over {MOST_EDGES} edges; fit with sparsity, and prune")
        expressions = []
        for reading, column in zip(readings, wanted.T, strict=True):
            target = _target(rows, order, column, np.ones_like(column), precision)
            candidate = target.part(400).polished(
                target.tidied(target.judged(reading)).formula, 100
            )
            if candidate.length < 3 * LONGEST:
                shorten = simplest if candidate.length < 2 * LONGEST else snapped
                candidate = shorten(candidate, target.part(400), ROUGH_EVIDENCE)
            expressions.append(written(target.polished(candidate.formula).formula, target, labels))
        values = np.stack([_values(each, labels, rows) for each in expressions], 1)
    if not np.isfinite(values).all():
        return refusal("the nearest formula is undefined on part of x")
    pairs = zip(values.T, outputs.T, strict=True)
    if (
        distance := max(np.linalg.norm(ours - its) / _spread(its) for ours, its in pairs)
    ) > tolerance:
        return refusal(f"the nearest formula is {distance:.0%} off the model")
    expression = expressions[0] if len(expressions) == 1 else sympy.Tuple(*expressions)
    return Formula(expression, _relative(values, wanted), "read from the model", model)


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
    deviations = None if noise is None else 1 / weight[kept]
    if noise is None:  # so that a few large values do not decide alone
        usual = wanted.clip(*np.quantile(wanted, [0.01, 0.99])).std()
        weight = 1 / np.hypot(wanted, usual / 2 or np.abs(wanted).max() or 1)
    is_single = any(
        (values.astype(np.float32) == values).all() and (values % 2**-8).any()
        for values in (rows, wanted)
    )
    precision = torch.finfo(torch.float32 if is_single else torch.float64).eps
    target = _target(rows, kept[:_MOST_ROWS], wanted[:, 0], weight[:, 0], precision)
    splines: list[Fit] = []

    def add_spline(hidden: list[int], share: float) -> nn.Module:
        with seeded(seed, torch.device("cpu")):
            model = KAN([len(labels), *hidden, 1], grid_size=3, dtype=torch.float64, device="cpu")
        options: Any = {"noise": deviations, "seconds": share * seconds, "progress": False}
        splines.append(fit(model, rows[kept], wanted[kept], seed=seed, **options))
        return splines[-1].model

    with quietly(), progress_bar(budget, progress) as show:
        columns = [n for n in range(len(labels)) if np.ptp(rows[kept, n]) > 0]
        if len(columns) > MOST_INPUTS:
            ranked = scores(add_spline([4], 0.15), rows[kept]).inputs.argsort(descending=True)
            columns = sorted([n for n in ranked.tolist() if n in columns][:MOST_INPUTS])
        search = Search(target, columns, seed, lambda: budget.spent > _LAST_SHARE)

        def law_by(until: float) -> Candidate | None:
            while budget.spent < until and search.advance():
                show(f"closest so far {search.leader.error:.1e}")
            is_over = budget.spent < until or until == _LAST_SHARE
            return _law(search, target, Inputs(rows)) if is_over else None

        def is_doubtful(law: Candidate | None) -> bool:
            """What passes for much noise may be a misfit, which a spline would show up."""
            return law is None or _unexplained(law, target) > 0.05

        law = law_by(0.1)
        if (
            law is None or is_doubtful(law) or free_count(law.formula) > 3
        ):  # many constants may only approximate
            for hidden in ([], [1]):  # a sum of curves, and a curve of such a sum
                with suppress(TooLongError):
                    model = add_spline(hidden, min(1 / seconds, 0.08))
                    search.offer(read(model, rows[kept], len(labels), list(FUNCTIONS))[0])
            law = law_by(0.6)
        if is_doubtful(law):
            add_spline([min(2 * len(labels) + 2, 8)] * 2, 0.2)
            law = law_by(_LAST_SHARE)
        spline = min(splines, key=lambda result: result.error).model if splines else None
        if law is not None:
            expression = written(law.formula, target, labels)
            values = _values(expression, labels, rows)
            error = _relative(values[held, None], wanted[held])
    spline_error = (
        math.inf if spline is None else _relative(_predicted(spline, rows[held]), wanted[held])
    )
    if law is None or not np.isfinite(values).all() or error > 1.5 * spline_error + target.floor:
        return Formula(None, spline_error, f"{_NO_LAW}; `model` is a spline model", spline)
    status = "a law that leaves only rounding"
    if error > 100 * target.floor:
        share = np.linalg.norm(values - wanted[:, 0]) / _spread(wanted)
        status = f"a law that leaves {100 * share:.3g}% of the spread, with no pattern found in it"
    return Formula(expression, error, status, spline)


def _unexplained(law: Candidate, target: Target) -> float:
    """Its error over that of the best constant."""
    if law.error <= target.floor:
        return 0
    return law.error / target.polished((Term(float(target.y.mean()) or 1.0),)).error


def _law(search: Search, target: Target, everywhere: Inputs) -> Candidate | None:
    check = Target(everywhere, np.zeros(everywhere.rows), np.ones(everywhere.rows), 0)
    most = np.clip(target.inputs.rows / 400, 0.25, 0.95)  # few rows cannot tell noise from misfit
    laws = [
        found
        for found in search.finalists()
        if search.explains(found, target)
        and free_count(found.formula) <= _MOST_CONSTANTS
        and np.isfinite(check.residuals(found.formula)).all()
        and _unexplained(found, target) < most
    ]
    return min(laws, key=lambda found: found.score(target.inputs.rows), default=None)


def _target(x: ndarray, rows: ndarray, y: ndarray, weight: ndarray, precision: float) -> Target:
    """On these rows, with weights that make errors relative."""
    y, weight = y[rows], weight[rows]
    size = math.sqrt(np.mean((y * weight) ** 2)) or 1.0
    return Target(Inputs(x[rows], x.min(0) >= 0), y, weight / size, max(2 * precision, 1e-12))


@torch.no_grad()
def _predicted(model: nn.Module, x: ndarray) -> ndarray:
    model = in_float64(model)
    return model(input_for(model, x)).reshape(len(x), -1).numpy(force=True)


def _values(expression: Any, names: Sequence[str], x: ndarray) -> ndarray:
    return values_of(expression, list(map(sympy.Symbol, names)), x)


def _spread(values: ndarray) -> float:
    return float(np.linalg.norm(values - values.mean(0)) + 1e-9 * np.linalg.norm(values)) or 1


def _relative(values: ndarray, wanted: ndarray) -> float:
    return float(np.linalg.norm(values - wanted) / (np.linalg.norm(wanted) or 1))

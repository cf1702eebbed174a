"""A formula from a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch import nn

from kan_fast.bases.library import FUNCTIONS, known_name
from kan_fast.formulas.curves import best_match
from kan_fast.formulas.polish import Target, quietly
from kan_fast.formulas.program import Inputs, evaluate
from kan_fast.formulas.search import LONGEST, ROUGH_EVIDENCE
from kan_fast.formulas.simplify import simplest, snapped
from kan_fast.formulas.tree import Sum, Term, applied, column
from kan_fast.formulas.writing import written
from kan_fast.interpret.formula import (
    NO_LAW,
    Formula,
    evaluated,
    predicted,
    relative_error,
    spread,
    target_on,
)
from kan_fast.interpret.reading import MOST_EDGES, TooLongError, read
from kan_fast.training.tables import as_columns, as_targets, column_names

_CURVE_POINTS = 200
_READ, _UNDEFINED = "read from the model", "the nearest formula is undefined on part of x"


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
    outputs = predicted(model, rows)
    wanted = outputs if y is None else as_targets(y, None, len(rows))[0].numpy()
    if wanted.shape != outputs.shape:
        raise ValueError(f"y has shape {wanted.shape}, but the model gives {outputs.shape}")
    functions = [functions] if isinstance(functions, str) else functions
    library = list(FUNCTIONS) if functions is None else list(map(known_name, functions))
    order = np.random.default_rng(0).permutation(len(rows))
    precision = torch.finfo(next(model.parameters()).dtype).eps

    def refusal(reason: str) -> Formula:
        return Formula(None, relative_error(outputs, wanted), f"{NO_LAW}: {reason}", model)

    with quietly():
        try:
            readings = read(model, rows, len(labels), library)
        except TooLongError:
            return refusal(f"it would have over {MOST_EDGES} edges; fit with sparsity, and prune")
        expressions = []
        for reading, output in zip(readings, wanted.T, strict=True):
            target = target_on(rows, order, output, np.ones_like(output), precision)
            expressions.append(written(_polished(reading, target), target, labels))
        values = np.stack([evaluated(each, labels, rows) for each in expressions], 1)
    if not np.isfinite(values).all():
        return refusal(_UNDEFINED)
    pairs = zip(values.T, outputs.T, strict=True)
    if (
        distance := max(np.linalg.norm(ours - its) / spread(its) for ours, its in pairs)
    ) > tolerance:
        return refusal(f"the nearest formula is {distance:.0%} off the model")
    expression = expressions[0] if len(expressions) == 1 else sympy.Tuple(*expressions)
    return Formula(expression, relative_error(values, wanted), _READ, model)


def additive_formula(
    model: nn.Module, x: np.ndarray, names: Sequence[str], functions: Sequence[str], floor: float
) -> Formula:
    """Of a sum of curves, the nearest function to each, however rough the match."""
    outputs, terms = predicted(model, x)[:, 0], list[Term]()
    for number in range(len(names)):
        line = np.tile(x[0], (_CURVE_POINTS, 1))
        line[:, number] = u = np.quantile(
            x[:, number], np.linspace(0, 1, _CURVE_POINTS), method="nearest"
        )
        if np.ptp(curve := predicted(model, line)[:, 0]) > 1e-12 * np.abs(outputs).max():
            with quietly():
                match = best_match(functions, u, curve, floor)
            inner = Term(match.rate).times(column(number)), Term(match.shift)
            terms.append(Term(match.height).times(applied(match.function, inner)))
    order = np.random.default_rng(0).permutation(len(x))
    target = target_on(x, order, outputs, np.ones_like(outputs), np.finfo(float).eps.item())
    with quietly():
        level = Term(float(np.mean(outputs - evaluate(tuple(terms), Inputs(x)))))
        expression = written(target.tidied(target.judged((*terms, level))).formula, target, names)
        values = evaluated(expression, names, x)
    if not np.isfinite(values).all():
        return Formula(None, 0.0, f"{NO_LAW}: {_UNDEFINED}", model)
    return Formula(expression, relative_error(values, outputs), _READ, model)


def _polished(reading: Sum, target: Target) -> Sum:
    few = target.part(400)
    candidate = few.polished(target.tidied(target.judged(reading)).formula, 100)
    if candidate.length < 3 * LONGEST:  # the time to shorten grows as the cube of the length
        shorten = simplest if candidate.length < 2 * LONGEST else snapped
        candidate = shorten(candidate, few, ROUGH_EVIDENCE)
    return target.polished(candidate.formula).formula

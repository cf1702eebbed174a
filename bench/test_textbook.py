"""Textbook problems in physical units, with the default settings: 1e-5 in a minute."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bench.markdown import at_most, cell, format_error, table, targets
from bench.runs import DEFAULT
from bench.textbook import PROBLEMS
from kan_fast import pinn
from kan_fast.pinn.problems import relative_error
from kan_fast.pinn.references.scoring import sample_reference

PAGE = "solver-performance.md"
SECONDS, TARGET = 60, 1e-5


class ClosedForm:
    """A `p` on one part of the domain, whose fields are a formula's and derivatives autograd's."""

    def __init__(self, problem, formula, part):
        self.names = problem.names
        self.normal = SimpleNamespace(**problem.domain.normal(part) or {})
        shares = torch.rand(len(part), 200, dtype=torch.float64, generator=torch.Generator())
        self.points = {
            name: (low + (high - low) * share).requires_grad_()
            for (name, (low, high)), share in zip(part.items(), shares, strict=True)
        }
        vars(self).update(self.points | formula(**self.points))

    def __getattr__(self, name):
        field, columns = self.names.channel(name)
        value = getattr(self, self.names.fields[field])
        for column in columns:
            value = self.diff(value, self.names.coordinates[column])
        return value

    def diff(self, expression, name):
        return torch.autograd.grad(expression.sum(), self.points[name], create_graph=True)[0]


@pytest.mark.parametrize("case", PROBLEMS)
def test_closed_form(case):
    """Each residual is a billionth of what a change as large as the field's spread would give."""
    problem, exact = PROBLEMS[case]()
    ranges = problem.domain.ranges
    inside = ClosedForm(problem, exact, ranges)

    def spoiled(**points):
        phase = sum((points[name] - low) / (high - low) for name, (low, high) in ranges.items())
        return {
            field: value + getattr(inside, field).std().item() * torch.sin(0.4 + n + phase)
            for n, (field, value) in enumerate(exact(**points).items())
        }

    def sizes(function, formula, part):
        residuals = function(ClosedForm(problem, formula, part))
        listed = residuals if isinstance(residuals, list) else [residuals]
        return np.array([residual.abs().max().item() for residual in listed])

    checks = [(c.function, part) for c in problem.conditions for part in c.region.parts]
    for function, part in [(problem.equations, ranges), *checks]:
        assert (sizes(function, exact, part) < 1e-9 * sizes(function, spoiled, part)).all()


def field_reference(exact, field, **points):
    return {field: exact(**{name: torch.tensor(x) for name, x in points.items()})[field].numpy()}


@pytest.mark.parametrize("case", PROBLEMS)
def test_solve(case, seed, keep, device):
    problem, exact = PROBLEMS[case]()
    solution = pinn.solve(
        problem, seconds=SECONDS, tolerance=1e-8, seed=seed, device=device, progress=False
    )
    # Fields differ in their units, so each is scored alone. An offset such as 300 K flatters a
    # relative error, so the error over the field's standard deviation is kept too.
    errors, over_spread = [], []
    for field in problem.fields:
        reference = partial(field_reference, exact, field)
        values = sample_reference(problem.domain, reference)[1][field]
        errors.append(relative_error(solution, reference))
        over_spread.append(errors[-1] * math.hypot(1, values.mean() / values.std()))
    figures = {"error": np.max(errors), "over spread": np.max(over_spread)}
    keep(case, DEFAULT, seed, figures | {"seconds": solution.seconds, "status": solution.status})


def report(runs, docs):
    medians = {case: runs.median(case, DEFAULT) for case in PROBLEMS if runs.of(case, DEFAULT)}
    rows = [
        [
            f"{case}: {build.__doc__.removesuffix('.')}",
            cell(runs.median(case, DEFAULT), format_error),
            cell(runs.worst(case, DEFAULT), format_error),
            cell(runs.median(case, DEFAULT, "over spread"), format_error),
            cell(runs.median(case, DEFAULT, "seconds"), "{:.0f} s".format),
            str(len(runs.of(case, DEFAULT))),
        ]
        for case, build in PROBLEMS.items()
    ]
    text = f"Median error within {SECONDS} s, {len(medians)} of {len(PROBLEMS)} run"
    header = ["Median", "Worst", "Over the field's spread", "Time", "Seeds"]
    return [
        targets(at_most(text, medians, TARGET, format_error)),
        table(["Relative L2 error of the worst field", *header], rows),
    ]

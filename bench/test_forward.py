"""The built-in problems with the default settings, against their targets."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from bench.markdown import at_least, at_most, cell, format_error, table, targets
from bench.runs import DEFAULT, model_option
from kan_fast import pinn
from kan_fast.pinn.problems import load, relative_error
from kan_fast.pinn.problems.projectile import GRAVITY
from kan_fast.pinn.references.scoring import sample_reference

PAGE = "solver-performance.md"


class Case(NamedTuple):
    name: str
    seconds: float
    target: float = math.nan


CASES = {
    "projectile": Case("projectile", 5, 1e-7),
    "poisson": Case("poisson", 20, 1e-7),
    "helmholtz": Case("helmholtz", 30, 1e-6),
    "helmholtz-66": Case("helmholtz-66", 120, 1e-4),
    "burgers": Case("burgers", 60, 1e-5),
    "burgers-long": Case("burgers", 600, 1e-7),
    "allen-cahn": Case("allen-cahn", 60, 3e-5),
    "swing": Case("swing", 5, 1e-6),
    "four-bus": Case("four-bus", 30, 1e-5),
    "four-bus-swapped": Case("four-bus-swapped", 30),
    "schrodinger": Case("schrodinger", 120, 1e-4),
    "cavity": Case("cavity", 300, 2e-3),
    "cavity-2000": Case("cavity-2000", 600, 1e-2),
}
ALLOWANCES = {DEFAULT: 1, "spline": 10}  # the factor by which a model may miss each target


def sensitivities(t, v0x, v0z):
    return {"x_v0x": t, "z_v0z": t, "x_v0z": 0, "z_v0x": 0}


def energy_error(solution):
    points, _ = sample_reference(solution.domain, sensitivities)
    p, launched = solution(**points), (points["v0x"] ** 2 + points["v0z"] ** 2) / 2
    energy = ((p.x_t**2 + p.z_t**2) / 2 + GRAVITY * p.z).cpu().numpy()
    return float(np.linalg.norm(energy - launched) / np.linalg.norm(launched))


def poisson_with_slopes(x, y):
    across, up = np.pi * x, np.pi * y**2
    return {
        **load("poisson").reference(x, y),
        "u_x": np.pi * np.cos(across) * np.sin(up),
        "u_y": 2 * np.pi * y * np.sin(across) * np.cos(up),
    }


# By case and figure: how it is measured, and its target.
CHECKS = {
    ("projectile", "derivatives by v0"): (lambda s: relative_error(s, sensitivities), 1e-5),
    ("projectile", "energy"): (energy_error, 1e-5),
    ("poisson", "H¹"): (lambda s: relative_error(s, poisson_with_slopes), math.nan),
}


@pytest.mark.parametrize("case", CASES)
def test_solve(case, model, seed, keep, device):
    built_in, seconds = load(CASES[case].name), CASES[case].seconds
    solution = pinn.solve(
        built_in.problem,
        seconds=seconds,
        seed=seed,
        device=device,
        progress=False,
        **model_option(model),
    )
    timings = solution.timings
    figures = {
        "error": relative_error(solution, built_in.reference),
        "seconds": solution.seconds,
        "size": solution.size,
        "converged": solution.converged,
        "share": (timings["gram"] + timings["factor"]) / timings["step"],
    }
    checks = {name: check(solution) for (of, name), (check, _) in CHECKS.items() if of == case}
    keep(case, model, seed, figures | checks)


def error_table(runs, model):
    def row(case, figure, label, target):
        found, allowed = runs.of(case, model), target * ALLOWANCES.get(model, math.nan)
        median = runs.median(case, model, figure)
        return [
            label,
            f"{CASES[case].seconds} s",
            cell(allowed, format_error),
            cell(median, format_error),
            cell(runs.worst(case, model, figure), format_error),
            "-" if math.isnan(median + allowed) else "yes" if median <= allowed else "**no**",
            str(len(found)),
            str(sum(run["converged"] for run in found)) if found else "-",
            cell(runs.median(case, model, "size"), "{:,.0f}".format),
            cell(runs.median(case, model, "share"), "{:.0%}".format),
        ]

    rows = []
    for case, (name, _, target) in CASES.items():
        rows.append(row(case, "error", f"`{name}`", target))
        for (of, figure), (_, bound) in CHECKS.items():
            if of == case:
                rows.append(row(case, figure, f"`{name}`, {figure}", bound))
    header = ["Time", "Target", "Median", "Worst", "Met", "Seeds", "Converged", "Weights"]
    return table([f"Relative L2 error, {model} model", *header, "Gram and factor"], rows)


def report(runs, docs):
    def medians(model, figure="error"):
        return {case: runs.median(case, model, figure) for case in CASES if runs.of(case, model)}

    def over_targets(model, allowance):
        aimed = {case: c.target for case, c in CASES.items() if not math.isnan(c.target)}
        ratios = {case: e / aimed[case] for case, e in medians(model).items() if case in aimed}
        text = f"Median error over its target, {model} model, {len(ratios)} of {len(aimed)} run"
        return at_most(text, ratios, allowance)

    share = "Share of a step in the Gram product and the factorisation"
    return [
        targets(
            *(over_targets(model, allowance) for model, allowance in ALLOWANCES.items()),
            at_least(share, medians(DEFAULT, "share"), 0.75, "{:.0%}".format),
        ),
        *(error_table(runs, model) for model in sorted(runs.models(), key=lambda m: m != DEFAULT)),
    ]

"""The papers' methods beside the default, once each; and the memory of a solve on many points."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

from bench.markdown import at_most, cell, format_error, table, targets
from bench.runs import DEFAULT
from bench.test_memory import resident_bytes
from kan_fast import KAN, pinn
from kan_fast.pinn.problems import cavity, helmholtz, relative_error, swing

PAGE = "solver-performance.md"
SECONDS, POINTS = 8, 100_000
PAPER = {"optimizer": "adam", "points": 51 * 51}  # Shukla et al.'s optimiser and points


def on_helmholtz(**options):
    return helmholtz.problem, helmholtz.reference, options


def multigrid():
    model = KAN([2, 10, 1], grid_size=5, spline_order=5)
    return on_helmholtz(**PAPER, model=model, grids=(5, 10, 20))


def measured_swing(count, names):
    """Shuai and Li's variants: measurements in place of the initial conditions."""
    random = np.random.default_rng(0)
    points = {name: random.uniform(*ends, count) for name, ends in swing.domain.ranges.items()}
    values = dict(zip(names, swing.integrated(*points.values()), strict=False))
    measured = pinn.Observations(**points, **values)
    return (
        pinn.Problem(swing.domain, ["delta"], swing.problem.equations, [measured]),
        swing.reference,
        {},
    )


def viscous_cavity():
    viscosity, plain = pinn.EntropyViscosity(nu=1 / 400, half_life=10), cavity.problem

    def equations(p):
        *momentum, continuity = plain.equations(p)
        added = viscosity([p.u, p.v], momentum) - viscosity.nu
        laplacians = p.u_xx + p.u_yy, p.v_xx + p.v_yy
        return [
            *(r - added * bend for r, bend in zip(momentum, laplacians, strict=True)),
            continuity,
        ]

    problem = pinn.Problem(plain.domain, plain.fields, equations, plain.conditions)
    return problem, cavity.reference, {"callback": viscosity.anneal, "seconds": 2 * SECONDS}


CASES = {
    "`helmholtz`, the defaults": on_helmholtz,
    "Adam": lambda: on_helmholtz(**PAPER),
    "Adam, then L-BFGS": lambda: on_helmholtz(**PAPER | {"optimizer": "adam+lbfgs"}),
    "Adam, residual-based attention": lambda: on_helmholtz(**PAPER, weighting="attention"),
    "Adam, adaptive loss weights": lambda: on_helmholtz(**PAPER, weighting="adaptive"),
    "Adam, multigrid [2, 10, 1], G = 5, 10, 20": multigrid,
    **{
        f'`model="{model}"`': lambda model=model: on_helmholtz(model=model)
        for model in ("legendre", "jacobi", "hermite", "rbf")
    },
    "`swing` from 40 angles (variant I)": lambda: measured_swing(40, ["delta"]),
    "`swing` from 40 angles and speeds (II)": lambda: measured_swing(40, ["delta", "delta_t"]),
    "`cavity`, the defaults": lambda: (cavity.problem, cavity.reference, {"seconds": 2 * SECONDS}),
    "`cavity`, entropy viscosity": viscous_cavity,
}


@pytest.mark.parametrize("case", CASES)
def test_method(case, keep, device):
    problem, reference, options = CASES[case]()
    solution = pinn.solve(problem, **{"seconds": SECONDS} | options, device=device, progress=False)
    figures = {"error": relative_error(solution, reference), "snr": pinn.gradient_snr(solution)}
    keep(case, DEFAULT, 0, figures | {"seconds": solution.seconds, "steps": solution.steps})


def peak_bytes():
    pinn.solve(helmholtz.problem, steps=5, points=POINTS, progress=False)
    return resident_bytes("VmHWM")


def test_memory(keep):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        keep("memory", DEFAULT, 0, {"bytes": pool.submit(peak_bytes).result()})


def report(runs, docs):
    shown = {"seconds": "{:.0f} s".format, "steps": "{:,.0f}".format, "error": format_error}
    shown["snr"] = "{:.2f}".format
    rows = [
        [case, *(cell(runs.median(case, DEFAULT, name), show) for name, show in shown.items())]
        for case in CASES
    ]
    peak = {"peak": runs.median("memory", DEFAULT, "bytes") / 1e9}
    text = f"The process's peak memory, for `helmholtz` on {POINTS:,} points"
    return [
        targets(at_most(text, peak, 2, "{:.2f} GB".format)),
        table(["Method", "Time", "Steps", "Relative L2 error", "Gradient SNR at the end"], rows),
    ]

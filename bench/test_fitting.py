"""`fit` on the studies of the KAN papers, and pykan's first workflow beside pykan."""

import contextlib
import io
import math
import statistics
import time

import numpy as np
import pytest
import sympy
import torch
from scipy import special

import kan_fast
from bench.markdown import at_least, at_most, cell, format_error, table, targets
from bench.runs import DEFAULT
from kan_fast import KAN
from kan_fast.comparison.peers import generators_kept

PAGE = "fitting-performance.md"
SLOPE = -3.8  # within 5% of the -4 that cubic splines approach
GRIDS = (3, 5, 10, 20, 50, 100, 200)
WIDE_GRIDS = (3, 5, 10, 20)


def toy(x):
    return np.exp(np.sin(np.pi * x[:, 0]) + x[:, 1] ** 2)


def wide_toy(x):
    return np.exp((np.sin(np.pi * x / 2) ** 2).mean(1))


def jump(x):
    return np.where(x < 0, 5 + sum(np.sin(k * x) for k in range(1, 5)), np.cos(10 * x))[:, 0]


def harmonic(degree, order):
    return lambda polar, azimuth: special.sph_harm_y(degree, order, polar, azimuth).real


UNIT, SIGNED, HALF_TURN = (0, 1), (-1, 1), (0, math.pi)
# The paper gives no ranges. These keep clear of the functions' singularities.
SPECIAL = {
    "Jacobi elliptic sn(u, m)": (lambda u, m: special.ellipj(u, m)[0], SIGNED, UNIT),
    "Incomplete elliptic K(φ, m)": (special.ellipkinc, SIGNED, UNIT),
    "Incomplete elliptic E(φ, m)": (special.ellipeinc, SIGNED, UNIT),
    **{
        f"Bessel {name}(v, x)": (getattr(special, f"{name.lower()}v"), UNIT, (0.5, 5))
        for name in "JYIK"
    },
    **{
        f"Legendre P{order}(v, x)": (lambda v, x, m=order: special.lpmv(m, v, x), UNIT, (-0.9, 0.9))
        for order in range(3)
    },
    **{
        f"Harmonic Y({degree}, {order})": (harmonic(degree, order), HALF_TURN, HALF_TURN)
        for degree, order in ((1, 0), (1, 1), (2, 0), (2, 1), (2, 2))
    },
}


def drawn(ranges, rows, seed):
    """Training inputs, and a thousand others."""
    low, high = np.transpose(ranges)
    return np.split(np.random.default_rng(seed).uniform(low, high, (rows + 1000, len(low))), [rows])


def network(widths, seed, **options):
    torch.manual_seed(seed)
    return KAN(widths, dtype=torch.float64, **options)


def rmse(model, x, function):
    with torch.no_grad():
        return float(np.sqrt(np.mean((model(torch.tensor(x))[:, 0].numpy() - function(x)) ** 2)))


@pytest.mark.parametrize("case", ["toy", "wide"])
def test_grid_extension(case, seed, keep):
    function, inputs, grids = (toy, 2, GRIDS) if case == "toy" else (wide_toy, 100, WIDE_GRIDS)
    x, fresh = drawn([SIGNED] * inputs, 20_000, seed)
    model, figures, start = network([inputs, 1, 1], seed, grid_size=3), {}, time.perf_counter()
    for size in grids:
        model = kan_fast.fit(model, x, function(x), grids=(size,), seconds=60, seed=seed).model
        figures[str(size)] = rmse(model, fresh, function)
    slope = np.polyfit(np.log(grids), np.log(list(figures.values())), 1)[0]
    keep(case, DEFAULT, seed, figures | {"slope": slope, "seconds": time.perf_counter() - start})


@pytest.mark.parametrize("case", SPECIAL)
def test_special_function(case, seed, keep):
    function, *ranges = SPECIAL[case]
    x, fresh = drawn(ranges, 5000, seed)
    model, start = network([2, 5, 5, 1], seed), time.perf_counter()
    found = kan_fast.fit(model, x, function(*x.T), seconds=20, seed=seed)
    error = rmse(found.model, fresh, lambda x: function(*x.T))
    keep(case, DEFAULT, seed, {"error": error, "seconds": time.perf_counter() - start})


def test_jump(seed, keep):
    x, fresh = drawn([(-math.pi, math.pi)], 20_000, seed)
    model = kan_fast.fit(network([1, 1], seed), x, jump(x), seconds=10, seed=seed).model
    keep(
        "jump",
        DEFAULT,
        seed,
        {"error": rmse(model, fresh, jump) / np.mean(jump(fresh) ** 2) ** 0.5},
    )


def our_workflow(x, y, seed):
    torch.manual_seed(seed)
    model = kan_fast.fit(KAN([2, 5, 1], grid_size=3), x, y, grids=(3,), sparsity=1e-3).model
    model = kan_fast.fit(kan_fast.prune(model, x), x, y, grids=(3, 10)).model
    return kan_fast.to_formula(model, x, y, names=["x_1", "x_2"]).expression


def pykans_workflow(x, y, seed):
    """The calls and settings of its introductory notebook, less the plots."""
    kan = pytest.importorskip("kan")
    data = dict.fromkeys(["train_input", "test_input"], x)
    data |= dict.fromkeys(["train_label", "test_label"], y[:, None])
    model = kan.KAN(width=[2, 5, 1], grid=3, k=3, seed=seed)
    model.fit(data, opt="LBFGS", steps=50, lamb=0.001)
    model = model.prune()
    model.fit(data, opt="LBFGS", steps=50)
    model = model.refine(10)
    model.fit(data, opt="LBFGS", steps=50)
    model.auto_symbolic(lib=["x", "x^2", "x^3", "x^4", "exp", "log", "sqrt", "tanh", "sin", "abs"])
    model.fit(data, opt="LBFGS", steps=50)
    return model.symbolic_formula()[0][0]


@pytest.mark.parametrize("library", ["kan_fast", "pykan"])
def test_workflow(library, seed, keep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # pykan writes checkpoints
    x, fresh = drawn([SIGNED] * 2, 1000, seed)
    data, previous = (torch.tensor(x), torch.tensor(toy(x))), torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        if library == "kan_fast":
            our_workflow(*(part[:100] for part in data), seed)  # the imports, which pykan has had
        else:
            pytest.importorskip("kan")
        with generators_kept(), contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            expression = (our_workflow if library == "kan_fast" else pykans_workflow)(*data, seed)
            seconds = time.perf_counter() - start
    finally:
        torch.set_default_dtype(previous)
    error = math.inf
    if expression is not None:
        values = sympy.lambdify(sympy.symbols("x_1 x_2"), expression)(*fresh.T)
        error = float(np.linalg.norm(values - toy(fresh)) / np.linalg.norm(toy(fresh)))
    keep("workflow", library, seed, {"seconds": seconds, "error": error})


def report(runs, docs):
    def median(case, figure="error", model=DEFAULT):
        return runs.median(case, model, figure)

    def seeds(case, model=DEFAULT):
        return str(len(runs.of(case, model)))

    def one(figure):
        return {"median": figure}

    errors = [median(case) for case in SPECIAL]
    typical = math.nan if any(map(math.isnan, errors)) else statistics.median(errors)
    lead = median("workflow", "seconds", "pykan") / median("workflow", "seconds", "kan_fast")
    ours, theirs = (median("workflow", model=name) for name in ("kan_fast", "pykan"))
    seconds, slope = "{:.1f} s".format, "{:.2f}".format
    sizes = sorted({*GRIDS, *WIDE_GRIDS})
    extension = [
        [
            label,
            *(cell(median(case, str(n)), format_error) if n in grids else "" for n in sizes),
            cell(median(case, "seconds"), seconds),
            seeds(case),
        ]
        for case, label, grids in (("toy", "[2, 1, 1]", GRIDS), ("wide", "[100, 1, 1]", WIDE_GRIDS))
    ]
    specials = [
        [
            case,
            cell(median(case), format_error),
            cell(median(case, "seconds"), seconds),
            seeds(case),
        ]
        for case in SPECIAL
    ]
    workflows = [
        [
            name,
            cell(median("workflow", "seconds", name), "{:.2f} s".format),
            cell(median("workflow", model=name), format_error),
            cell(runs.worst("workflow", name), format_error),
            seeds("workflow", name),
        ]
        for name in ("kan_fast", "pykan")
    ]
    worst = cell(runs.worst("jump", DEFAULT), format_error)
    return [
        targets(
            at_most(
                "Slope of log error in log G, 2 inputs", one(median("toy", "slope")), SLOPE, slope
            ),
            at_most("Its error at the finest grid", one(median("toy", "200")), 1e-8, format_error),
            at_most("The slope, 100 inputs", one(median("wide", "slope")), SLOPE, slope),
            at_most("Median RMSE of the special functions", one(typical), 1e-6, format_error),
            at_most(
                f"Relative L2 error with a jump ({seeds('jump')} seeds, the worst {worst})",
                one(median("jump")),
                5e-4,
                format_error,
            ),
            at_least("pykan's time for its workflow, over ours", one(lead), 20),
            at_most("Our formula's error, beside pykan's", one(ours), theirs, format_error),
        ),
        table(["RMSE at G =", *map(str, sizes), "Time", "Seeds"], extension),
        table(["Special function", "RMSE", "Time", "Seeds"], specials),
        table(["Workflow", "Time", "Relative L2 error", "Worst", "Seeds"], workflows),
    ]

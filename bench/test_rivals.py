"""Our solver beside DeepXDE and PINA, for the same minute."""

import math

import numpy as np
import pytest

from bench import charts, rivals
from bench.markdown import at_least, cell, format_error, table, targets
from bench.runs import DEFAULT, model_option
from kan_fast import pinn
from kan_fast.comparison.contenders import OURS
from kan_fast.pinn.problems import load, relative_error

PAGE = "solver-performance.md"
SECONDS = 60
CASES = ["burgers", "helmholtz", "allen-cahn"]
PEERS = {"deepxde": rivals.deepxde, "pina": rivals.pina}
LABELS = {DEFAULT: OURS, "mlp": f"{OURS} with an MLP", "deepxde": "DeepXDE", "pina": "PINA's KAN"}


def ours(problem, model, seed):
    recorder = rivals.Recorder(SECONDS)
    solution = pinn.solve(
        problem,
        seconds=SECONDS,
        seed=seed,
        progress=False,
        callback=lambda best: recorder.offer(lambda: best),
        **model_option(model),
    )
    recorder.offer(lambda: solution, last=True)
    return recorder


@pytest.mark.parametrize("contender", LABELS)
@pytest.mark.parametrize("case", CASES)
def test_solve(case, contender, seed, keep, device):
    if device.type != "cpu":
        pytest.skip("the rivals are set up for the CPU")
    built_in = load(case)
    if contender in PEERS:
        recorder = PEERS[contender](case, built_in.problem.domain, SECONDS, seed)
    else:
        recorder = ours(built_in.problem, contender, seed)
    seconds, models = zip(*recorder.snapshots, strict=True)
    errors = [relative_error(model, built_in.reference) for model in models]
    # A rival is credited with its best moment, which only the reference could have told it.
    error = np.nanmin(errors) if contender in PEERS else errors[-1]
    keep(case, contender, seed, {"error": error, "curve": [seconds, errors]})


def report(runs, docs):
    def lead(case):
        return float(np.min([runs.median(case, peer) for peer in PEERS])) / runs.median(
            case, DEFAULT
        )

    def figure(case, name):
        seeds = len(runs.of(case, name))
        error = cell(runs.median(case, name), format_error)
        return f"{error} ({seeds} seed{'s' * (seeds > 1)})" if seeds else error

    curves = {
        case: {
            label: [run["curve"] for run in runs.of(case, name)] for name, label in LABELS.items()
        }
        for case in CASES
    }
    leads = {case: lead(case) for case in CASES}
    rows = [
        [f"`{case}`", *(figure(case, name) for name in LABELS), cell(leads[case])] for case in CASES
    ]
    measured = {case: lead for case, lead in leads.items() if not math.isnan(lead)}
    text = f"The better rival's error over ours, {len(measured)} of {len(CASES)} run"
    return [
        charts.error_curves(docs, "rivals", "Relative L2 error against time", curves),
        targets(at_least(text, measured, 1000)),
        table([f"Median error in {SECONDS} s", *LABELS.values(), "Lead"], rows),
    ]

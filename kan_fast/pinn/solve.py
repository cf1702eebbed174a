"""The solver's entrance."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from tqdm.auto import tqdm

from kan_fast.arguments import check_integer
from kan_fast.pinn import recipes, schedule
from kan_fast.pinn.collocation import point_counts
from kan_fast.pinn.marching import open_window
from kan_fast.pinn.names import TIME
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.run import Run, StopError
from kan_fast.pinn.settings import DEFAULT_TOLERANCE, Settings
from kan_fast.pinn.solution import Solution
from kan_fast.pinn.time_windows import is_initial_value, terms_within
from kan_fast.pinn.window import Snapshot, Window
from kan_fast.training.budget import Budget

DEFAULT_SECONDS = 60
_FINAL_POINTS = 20_000  # inside the domain, for the residuals that are reported


def solve(
    problem: Problem,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    start: Solution | None = None,
    device: torch.device | str = "cpu",
    progress: bool | None = None,
    callback: Callable[[Solution], Any] | None = None,
    **options: Any,
) -> Solution:
    """Solve a problem as accurately as the budget allows.

    Args:
        seconds, steps: the budget; 60 seconds if neither is given. With `steps` alone, a `seed`
            repeats the run.
        start: an earlier solution on the same domain, to go on from.
        progress: whether to show a bar; by default, on a terminal only.
        callback: called every few steps with the best solution so far.
        tolerance: stop once every residual is under it. `converged` uses 1e-3 if none is given.
        model: "chebyshev", "spline", "mlp", "legendre", "jacobi", "hermite", "rbf", or a module,
            which is copied. That maps coordinates in [-1, 1] to fields of size one.
        points: training points inside the domain.
        windows: how many equal stretches of time get a network each.
        scales: an (offset, scale) for any field.
        weights: a factor on any residual, by its name in `Solution.residuals`.
        optimizer: "lm" (Levenberg-Marquardt), "adam", "lbfgs" or "adam+lbfgs".
        learning_rate: Adam's at the start.
        weighting: "fixed", "attention" (residual-based) or "adaptive" (by gradient norms).
        grids: sizes that a spline module is refined to, in turn.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"solve takes a Problem, not {problem!r}")
    budget = Budget(DEFAULT_SECONDS if seconds is None and steps is None else seconds, steps)
    if start is not None:
        options.setdefault("model", start.model)
    settings, windows = Settings(**options), []
    with torch.inference_mode(False), torch.enable_grad():
        run = Run(problem, settings, budget, check_integer("seed", seed, 0), torch.device(device))
        if start is not None:
            windows = _resumed(run, start)
        hidden = None if progress is None else not progress
        with tqdm(total=100, disable=hidden, bar_format=_BAR) as bar:

            def on_round() -> None:
                last = run.history[-1]
                text = f"step {last.step}, {last.size} weights, residual {last.residual:.1e}"
                bar.set_description_str(text, refresh=False)
                bar.update(min(100 * budget.spent, 100) - bar.n)
                if callback is not None:
                    callback(_solution(run, [window.best for window in windows], "running"))

            run.on_round = on_round
            status = _train(run, windows)
        return _solution(run, _final_snapshots(run, windows), status)


_BAR = "{percentage:3.0f}% |{bar}| {elapsed}, {desc}"


def _train(run: Run, windows: list[Window]) -> str:
    try:
        (recipes.train if recipes.applies(run) else schedule.train)(run, windows)
    except StopError as stop:
        return str(stop)
    except KeyboardInterrupt:
        if not run.budget.taken:  # there is nothing to keep
            raise
        return "interrupted"
    reached = run.settings.tolerance and all(w.residual <= run.settings.tolerance for w in windows)
    return "tolerance reached" if reached else "no further progress"


def _resumed(run: Run, start: Solution) -> list[Window]:
    problem, earlier = run.problem, start.problem
    outlines = [(list(p.domain.ranges.items()), p.fields, p.periodic) for p in (problem, earlier)]
    if outlines[0] != outlines[1] or run.settings.model != start.model:
        raise ValueError(
            "start must have the same domain, fields, periodic coordinates and model; it has "
            f"{earlier.domain!r}, {earlier.fields}, {earlier.periodic} and {start.model!r}"
        )
    if len(start.snapshots) > 1 and (recipes.applies(run) or not is_initial_value(problem, run.terms)):
        raise ValueError(
            "start is cut into windows of time, which only the default optimiser can go on with, on "
            "an initial-value problem; make it with windows=1"
        )
    windows: list[Window] = []
    for survey, rung in start.snapshots:
        network, terms = copy.deepcopy(survey.network), run.terms
        if len(start.snapshots) > 1:
            previous = windows[-1].best.survey.network if windows else None
            terms = terms_within(problem, terms, network.ranges[TIME], previous)
        windows.append(Window(run, terms, network, rung, survey.ceiling.to(run.device)))
    return windows


def _final_snapshots(run: Run, windows: list[Window]) -> list[Snapshot]:
    """The best networks, surveyed on points that had no part in choosing them."""
    ranges = run.problem.domain.ranges
    if TIME in ranges:  # stopped during the first pass: an untrained network covers the rest
        reached = windows[-1].network.ranges[TIME][1] if windows else ranges[TIME][0]
        if reached < ranges[TIME][1]:
            windows.append(open_window(run, (reached, ranges[TIME][1]), windows[-1] if windows else None))
    snapshots: list[Snapshot] = []
    for window in windows:
        if window.unreviewed:
            window.review()
        survey, rung = window.best
        if snapshots:
            times, previous = survey.network.ranges[TIME], snapshots[-1].survey.network
            window.terms = terms_within(run.problem, run.terms, times, previous)
        counts = point_counts(window.terms, max(_FINAL_POINTS // len(windows), 500))
        snapshots.append(Snapshot(window.survey(survey.network, [4 * n for n in counts]), rung))
    return snapshots


def _solution(run: Run, snapshots: list[Snapshot], status: str) -> Solution:
    residuals: dict[str, float] = {}
    for survey, _ in snapshots:
        labels = [label for term in survey.terms for label in term.labels]
        for label, residual in zip(labels, survey.residuals, strict=True):
            residuals[label] = max(residual, residuals.get(label, 0))
    tolerance = run.settings.tolerance or DEFAULT_TOLERANCE
    return Solution(
        problem=run.problem,
        model=run.settings.model,
        converged=status != "running" and max(residuals.values()) < tolerance,
        status=status,
        residuals=residuals,
        seconds=run.budget.elapsed,
        steps=run.budget.taken,
        history=tuple(run.history),
        timings=dict(run.clock.seconds),
        snapshots=snapshots,
    )

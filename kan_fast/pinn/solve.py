"""The solver's entrance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import torch

from kan_fast.arguments import check_integer, check_options
from kan_fast.pinn import recipes, schedule
from kan_fast.pinn.calibration import first_window
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.resuming import checked_start, resumed
from kan_fast.pinn.run import Run
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.settings import Settings
from kan_fast.pinn.solution import Solution
from kan_fast.pinn.statement import signature
from kan_fast.pinn.time_windows import is_initial_value
from kan_fast.pinn.uncertainty import estimated
from kan_fast.pinn.verdict import ending, last_look, misled, note_missed, solution_of
from kan_fast.pinn.window import Snapshot, Window
from kan_fast.training.budget import Budget, StopError, progress_bar
from kan_fast.training.least_squares import flattened
from kan_fast.training.ranks import shared

DEFAULT_SECONDS = 60
_OPTIONS = "seconds", "steps", *(option.name for option in fields(Settings))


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
    distributed: bool = True,
    **options: Any,
) -> Solution:
    """Solve a problem as accurately as the budget allows.

    Args:
        seconds, steps: the budget; 60 seconds if neither is given. With `steps` alone, a `seed`
            repeats the run.
        start: an earlier solution on the same domain, to go on from.
        progress: whether to show a bar; by default, on a terminal only.
        callback: called every few steps with the best solution so far.
        distributed: whether the ranks of a `torchrun` job share this solve. All must then call it.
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
    check_options("solve", options, _OPTIONS)
    if torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={str(device)!r}, but torch finds no GPU here; use device='cpu'")
    seconds = DEFAULT_SECONDS if seconds is None and steps is None else seconds
    sampler = Sampler(check_integer("seed", seed, 0), problem.periodic, torch.device(device))

    def work() -> Solution:
        return _solve(problem, Budget(seconds, steps), sampler, start, progress, callback, options)

    def inputs() -> list[Any]:
        stretches = start.stretches if isinstance(start, Solution) else ()
        weights = [flattened(stretch.network.weights()).cpu() for stretch in stretches]
        given = seed, seconds, steps, repr(problem.domain), options
        with torch.inference_mode(False), torch.enable_grad():
            return [*given, *weights, *signature(problem)]

    return shared(work, inputs, distributed, sampler.device)


def _solve(
    problem: Problem,
    budget: Budget,
    sampler: Sampler,
    start: Solution | None,
    progress: bool | None,
    callback: Callable[[Solution], Any] | None,
    options: dict[str, Any],
) -> Solution:
    design = None if start is None else checked_start(problem, start, options).design
    if design is not None:
        options["model"] = design.model
    settings = Settings(**options)
    with torch.inference_mode(False), torch.enable_grad():
        run = Run(problem, settings, budget, sampler, design)
        marches = is_initial_value(problem, run.terms) and not recipes.applies(run)
        if (settings.windows or 1) > 1 and not marches:
            raise ValueError(
                "windows needs the default optimiser and an initial-value problem: one with time, "
                "and no unknowns, observations or conditions at later instants"
            )
        windows = [] if start is None else resumed(run, start, marches)
        with progress_bar(budget, progress) as show, suppress(KeyboardInterrupt):

            def on_round() -> None:
                last = run.history[-1]
                show(f"step {last.step}, {last.size} weights, residual {last.residual:.1e}")
                if callback is not None:
                    callback(solution_of(run, [each.result for each in windows], "running", False))

            run.on_round = on_round
            status, snapshots = _train_and_look(run, windows, marches)
            estimate = estimated(run, snapshots[0].survey)
            drift = max(window.drift() for window in windows)
            return solution_of(run, snapshots, status, True, estimate, drift)
        if not windows:
            raise KeyboardInterrupt
        # A second Ctrl-C skips the last look, and loses nothing.
        return solution_of(run, [window.result for window in windows], "interrupted", False)


def _train_and_look(run: Run, windows: list[Window], marches: bool) -> tuple[str, list[Snapshot]]:
    """The status and the last look. Training goes on while that finds what it has missed."""
    taken = -1
    while (stop := _train(run, windows)) is None:
        snapshots = last_look(run, windows)
        numbers = misled(run, windows, snapshots)
        if not numbers or run.budget.taken == taken or run.settings.grids:  # grids are passed once
            return ending(run, windows, snapshots), snapshots
        taken = run.budget.taken
        for number in numbers:
            note_missed(run, snapshots[number].survey)
            windows[number].reconsider()
        # One layer needs shorter windows for a narrow feature, if there is time to march again.
        if marches and windows[numbers[0]].is_shallow and run.budget.spent < 0.5:
            del windows[numbers[0] :]
    run.stopped = True
    if not windows:
        windows.append(first_window(run, run.terms))
    return stop, last_look(run, windows)


def _train(run: Run, windows: list[Window]) -> str | None:
    """What stopped it, unless it ended by itself."""
    try:
        (recipes.train if recipes.applies(run) else schedule.train)(run, windows)
    except StopError as stop:
        return str(stop)
    except KeyboardInterrupt:
        return "interrupted"
    return None

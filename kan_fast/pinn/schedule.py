"""The default course of a solve: a first pass, then ever larger networks while the budget lasts."""

import copy
from dataclasses import replace

from kan_fast.pinn.marching import first_window, march
from kan_fast.pinn.names import TIME
from kan_fast.pinn.run import Run, StopError
from kan_fast.pinn.stiffness import thin_layers
from kan_fast.pinn.terms import Term
from kan_fast.pinn.time_windows import is_initial_value, terms_within
from kan_fast.pinn.window import Window
from kan_fast.training.knobs import K

_THIN, _MILD = K("thin", 0.005), K("mild", 0.1)  # shares of the highest derivatives in an equation
_EASED_GOAL, _EASED_STEP = K("eased", 1e-3), K("easestep", 3)
_NEAR_ROUNDING = 1e-10


def train(run: Run, windows: list[Window]) -> None:
    """Returns when the goal is met or nothing helps. `windows` holds the work so far throughout."""
    marches = is_initial_value(run.problem, run.terms)
    if not windows and marches:
        march(run, windows)
    elif not windows:
        windows.append(window := first_window(run, run.terms))
        if window.is_shallow and _improve(window, 1, 1, while_shallow=True):
            return
        _ease_into(window)
    if len(windows) == 1:
        _improve(windows[0], 1, 1)
    else:
        _sweep(run, windows)


def _improve(window: Window, until: float, share: float, while_shallow: bool = False) -> bool:
    """Train until so much of the budget is spent; true if the window has no use for more.

    `share` is its part of what then remains, which limits its growth.
    """
    budget, goal = window.run.budget, window.run.goal
    while window.residual > goal:
        if (budget.spent >= until and until < 1) or (while_shallow and not window.is_shallow):
            return False
        window.train()
        if not window.stalled:
            continue
        if window.residual < _NEAR_ROUNDING:
            break
        if not window.grow(share * (1 - budget.spent)) and window.gain(40) < 1.05:
            break
    return True


def _ease_into(window: Window) -> None:
    """Reach thin layers, or a high Reynolds number, from a problem with more diffusion."""
    run, (equations, *conditions) = window.run, window.terms
    highest, share = thin_layers(window.best.survey)
    factor = _MILD / share
    if K("v", 0): print("share", share)
    if share > _THIN:
        return
    equations = replace(equations, layered=True)

    def eased() -> list[Term]:
        return [replace(equations, factors=dict.fromkeys(highest, factor)), *conditions]

    network = copy.deepcopy(window.network)
    network.body = run.build(run.ladder, window.rung)
    stage = Window(run, eased(), network, window.rung, window.ceiling)
    try:
        while run.budget.spent < 0.5:
            stage.train()
            if stage.residual > _EASED_GOAL and not stage.stalled:
                continue
            if stage.residual > _EASED_GOAL and run.ladder.rungs[stage.rung].width < K("easewidth", 6) and stage.grow(0.1):
                continue
            if (factor := factor / _EASED_STEP) < 1.3:
                break
            stage.retarget(eased())
    finally:
        window.terms = [equations, *conditions]
        window.adopt(stage.network, stage.rung)


def _sweep(run: Run, windows: list[Window]) -> None:
    """Improve the windows in order, each from the better start that the last has given it."""
    finished = False
    while not finished:
        spent = run.budget.spent
        end = 1 if spent > 0.25 else max(3 * spent, 0.1)
        finished, moved = True, False
        for number, window in enumerate(windows):
            if moved:
                previous = windows[number - 1].best.survey.network
                times = window.network.ranges[TIME]
                window.retarget(terms_within(run.problem, run.terms, times, previous))
            before, spent = window.best, run.budget.spent
            settled = window.is_shallow and window.residual < 1e-8
            if not settled:
                until = spent + (0.98 * end - spent) / (len(windows) - number)
                share = 1 / (len(windows) - number if end == 1 else len(windows))
                finished &= _improve(window, until, share)
            moved = window.best is not before
        if end == 1 and not finished and run.budget.spent > 0.9:
            raise StopError("step limit" if run.budget.taken > 0.9 * run.budget.steps else "time limit")

"""The default course of a solve: a first pass, then ever larger networks while the budget lasts."""

from kan_fast.pinn.calibration import TRUSTED, first_window
from kan_fast.pinn.easing import ease_into
from kan_fast.pinn.marching import SETTLED_SHALLOW, march
from kan_fast.pinn.names import TIME
from kan_fast.pinn.run import Run
from kan_fast.pinn.time_windows import is_initial_value
from kan_fast.pinn.window import Window
from kan_fast.training.budget import StopError

_NEAR_ROUNDING = 1e-10


def train(run: Run, windows: list[Window]) -> None:
    """Returns when the goal is met or nothing helps. `windows` holds the work so far throughout."""
    if is_initial_value(run.problem, run.terms):
        march(run, windows)
    elif not windows:
        windows.append(window := first_window(run, run.terms))
        while window.is_shallow:
            if not _advance_alone(window):
                return
        ease_into(window)
    if len(windows) > 1:
        _sweep(run, windows)
        return
    while _advance_alone(windows[0]):
        pass


def _advance(window: Window, share: float) -> bool:
    """A round of training, and growth for this share of what is left; false if it is no use."""
    if window.residual <= window.run.goal:
        return False
    window.train()
    if not window.stalled:
        return True
    if window.residual < _NEAR_ROUNDING or (window.residual < 1e-8 and window.idle_rounds > 15):
        return False
    return window.grow(share * (1 - window.run.budget.spent)) or window.idle_rounds < 40


def _advance_alone(window: Window) -> bool:
    """`_advance`, after lowering a scale that is far too high and would flatter the residuals."""
    survey = window.best.survey
    excess = float((survey.network.unit / survey.spread).min())
    is_open = not window.run.settings.scales and not survey.vanishing.all()
    if is_open and excess > 10 and survey.score < TRUSTED:
        survey.network.unit /= excess
        window.retarget(window.terms)
    return _advance(window, 1)


def _sweep(run: Run, windows: list[Window]) -> None:
    """Improve the windows in order, each from the better start that the last has given it."""
    budget, unfinished = run.budget, True
    while unfinished:
        if budget.spent > 0.95:  # a sweep that breaks off leaves a jump
            raise StopError("step limit" if budget.taken > 0.95 * budget.steps else "time limit")
        end = 0.98 if budget.spent > 0.25 else max(3 * budget.spent, 0.1)
        unfinished = moved = False
        for number, window in enumerate(windows):
            if moved:
                previous = windows[number - 1].best.survey.network
                window.retarget(run.terms_over(window.network.ranges[TIME], previous))
            before, left = window.best, len(windows) - number
            until = budget.spent + (end - budget.spent) / left
            share = 1 / (left if end > 0.9 else len(windows))
            floor = SETTLED_SHALLOW if window.is_shallow and not run.settings.tolerance else 0
            while window.residual > floor and _advance(window, share):
                if budget.spent >= until:
                    unfinished = True
                    break
            moved = window.best is not before

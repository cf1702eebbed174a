"""The first pass through time: windows as long as a small network can follow.

Over a long time a wrong solution, such as one that dies away, fits all but a moment of the
equations, and training cannot leave it. A short window has no room for one.
"""

import copy
import math

import torch

from kan_fast.pinn.calibration import HEADROOM, calibrated
from kan_fast.pinn.domain import Range
from kan_fast.pinn.names import TIME
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.resolution import degree_of_data
from kan_fast.pinn.run import Run, StopError
from kan_fast.pinn.stiffness import radians_in_time
from kan_fast.pinn.terms import Term
from kan_fast.pinn.time_windows import terms_within
from kan_fast.pinn.window import Window
from kan_fast.training.knobs import K

_TRAPPED = K("trapped", 3e-3)  # above this residual, a window may hold a wrong solution
_SETTLED = K("settled", 1e-6)  # below this, it is left for the later sweeps
_SETTLED_SHALLOW = 1e-8
_RADIANS = K("radians", 4)  # in half a window, which a small network follows with ease
_SHORTEST = 1e-10  # of the whole time


def march(run: Run, windows: list[Window]) -> None:
    """Fills `windows`, whose last is always the one in training."""
    start, end = run.problem.domain.ranges[TIME]
    time, shortest = run.problem.names.coordinates.index(TIME), _SHORTEST * (end - start)
    fixed = run.settings.windows
    length = (end - start) / (fixed or 1)
    failures: list[float] = []  # the residuals of longer windows from this start
    while start < end:
        stop = end if end - start < 1.3 * length else start + length
        length = stop - start
        window = open_window(run, (start, stop), windows[-1] if windows else None)
        radians = radians_in_time(window.best.survey, time)
        if not window.is_shallow:
            forced = degree_of_data(window.terms, [TIME], window.network.offset, run.sampler)
            radians = max(radians, forced / 3)
        if not (windows or fixed or failures) and radians > (3 if window.is_shallow else 1.8) * _RADIANS:
            length *= max(_RADIANS / radians, 1e-3)
            failures.append(math.inf)
            continue
        windows.append(window)
        # Where little happens in time, the trouble lies in space, and a shorter window has it too.
        busy = not fixed and (radians > _RADIANS / 2 or not run.problem.domain.space)
        if window.is_shallow:
            _settle_shallow(window)
        else:  # the first has no earlier network to start from
            share = (1 - run.budget.spent) * length / (end - start)
            _settle(window, min(share * (K("firstshare", 1.5) if len(windows) == 1 else K("latershare", 0.7)), 0.5), busy)
        if K("v", 0): print(f"window {start:.4g} +{length:.3g} rad {radians:.1f} act {window.best.survey.activity[time]:.1f} rung {window.rung} rounds {window.rounds} res {window.residual:.1e} at {run.budget.elapsed:.1f}")
        if length < shortest and window.residual > _TRAPPED:
            raise StopError(f"stalled at {TIME} = {start:.6g}, where the solution may blow up")
        if not fixed and length >= shortest and _should_split(windows, busy):
            failures.append(windows.pop().residual)
            length /= 4 if window.residual > _TRAPPED else 2
            continue
        if not fixed:
            length *= _stretch(window, bool(failures), time)
        start, failures = stop, []


def open_window(run: Run, times: Range, previous: Window | None) -> Window:
    if previous is None:
        return first_window(run, terms_within(run.problem, run.terms, times, None))
    before = previous.best.survey
    terms = terms_within(run.problem, run.terms, times, before.network)
    with torch.no_grad():
        state = before.network(run.sampler.draw(terms[-1], 256).x)
    # Scales never fall, so that a field that has died away is not chased into the rounding.
    scale = torch.maximum(before.network.scale, before.spread).where(~before.vanishing, run.rough_scale)
    rung = 0 if previous.is_shallow else previous.best.rung
    if K("warm", 1) and not previous.is_shallow:
        body, offset, scale = copy.deepcopy(before.network.body), before.network.offset, before.network.scale
    else:
        rung = max(rung - 1, 0)
        body, offset = run.build(run.ladder, rung), state.mean(0)
    network = FieldNetwork(body, terms[0].parts[0], run.layout, offset, scale)
    return Window(run, terms, network, rung, torch.maximum(previous.ceiling, HEADROOM * scale))


def first_window(run: Run, terms: list[Term]) -> Window:
    trial = calibrated(run, terms)
    network, rung = trial.network, 0
    if run.settings.is_recipe:  # it will not grow
        rung = min(len(run.ladder.rungs) - 1, max(len(run.ladder.rungs) - 5, 0))
    if run.settings.model != "chebyshev" or rung or K("fresh", 0):
        network.body = run.build(run.ladder, rung)
    return Window(run, terms, network, rung, trial.ceiling)


def _settle_shallow(window: Window) -> None:
    while window.residual > max(window.run.goal, _SETTLED_SHALLOW / 100):
        window.train()
        if window.gain(1) < 2:
            lacks_degree = window.rung == 0 and _SETTLED_SHALLOW / 10 < window.residual < _TRAPPED
            if not (lacks_degree and window.grow(1)):
                return


def _settle(window: Window, share: float, busy: bool) -> None:
    """Train for this share of the budget, unless the window is done sooner or is trapped."""
    budget = window.run.budget
    until = budget.spent + share
    while window.residual > max(window.run.goal, _SETTLED):
        window.train()
        trapped = window.residual > _TRAPPED
        if not trapped and budget.spent > until:
            return
        if not window.stalled:
            continue
        if trapped and busy and (window.residual > 10 * _TRAPPED or window.rung >= 2):
            return
        if not window.grow(max(share, 0.2 * trapped)) and (trapped or window.gain(10) < 1.5):
            return


def _should_split(windows: list[Window], busy: bool) -> bool:
    window = windows[-1]
    if window.is_shallow:
        return window.residual > max(_SETTLED_SHALLOW, window.run.goal)
    as_before = len(windows) > 1 and window.residual < 2 * windows[-2].residual
    return busy and window.residual > max(_TRAPPED, window.run.goal) and not as_before


def _stretch(window: Window, was_split: bool, time: int) -> float:
    """The next window's length over this one's."""
    if was_split:
        return 1
    if window.is_shallow:
        return 2.5 if window.rounds <= 1 else 1.4 if window.rung == 0 else 1
    return min(max(_RADIANS / window.best.survey.activity[time], 0.8), 3)

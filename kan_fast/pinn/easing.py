"""Reaches thin layers, or a high Reynolds number, from the same problem with more diffusion."""

import copy
from dataclasses import replace

from kan_fast.pinn.stiffness import thin_layers
from kan_fast.pinn.terms import Term
from kan_fast.pinn.window import LOST, Window

_THIN, _MILD = 0.005, 0.1  # shares of the highest derivatives in an equation
_STEP = 3.0  # the factor by which each stage has less diffusion
_GOAL = 2e-3  # the residual at which a stage has done its part
_WIDEST = 6  # of the networks that are worth a stage's time
_SHARE = 0.75  # of the budget


def ease_into(window: Window) -> None:
    """If the window's equations have thin layers, give it a network that nearly has them too."""
    run, (equations, *conditions) = window.run, window.terms
    highest, share = thin_layers(window.best.survey)
    if share > _THIN:
        return
    equations, factor = replace(equations, layered=True), _MILD / share

    def eased() -> list[Term]:
        return [replace(equations, factors=dict.fromkeys(highest, factor)), *conditions]

    network = copy.deepcopy(window.network)
    network.body = run.build(window.rung)
    stage = Window(run, eased(), network, window.rung, window.ceiling)
    step, solved = _STEP, None
    try:
        while run.budget.spent < _SHARE:
            _train_stage(stage)
            if solved is None or stage.residual < LOST:
                solved = stage.best, factor
            elif step > 1.2:  # the layer was lost: go back, and take a smaller step
                (stage.best, factor), step = solved, step**0.5
            if factor == 1:
                break
            factor = factor / step if factor > 1.3 * step else 1
            stage.retarget(eased())
    finally:
        window.terms = [equations, *conditions]
        window.adopt(stage.network, stage.rung)


def _train_stage(stage: Window) -> None:
    while stage.residual > _GOAL and stage.run.budget.spent < _SHARE:
        stage.train()
        may_grow = stage.run.ladder.rungs[stage.rung].width < _WIDEST and stage.residual < LOST
        if stage.stalled and not (may_grow and stage.grow(0.1)):
            return

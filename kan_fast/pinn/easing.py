"""Reaches thin layers, or a high Reynolds number, from the same problem with more diffusion."""

import copy
from dataclasses import replace

from kan_fast.pinn.stiffness import thin_layers
from kan_fast.pinn.terms import Term
from kan_fast.pinn.window import Window

_THIN, _MILD = 0.005, 0.1  # shares of the highest derivatives in an equation
_STEP = 3  # the factor by which each stage has less diffusion
_GOAL = 1e-3  # the residual at which a stage has done its part
_WIDEST = 6  # of the networks that are worth a stage's time
_SHARE = 0.5  # of the budget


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
    try:
        while run.budget.spent < _SHARE:
            stage.train()
            if stage.residual > _GOAL:
                may_grow = run.ladder.rungs[stage.rung].width < _WIDEST
                if not stage.stalled or (may_grow and stage.grow(0.1)):
                    continue
            if (factor := factor / _STEP) < 1.3:
                break
            stage.retarget(eased())
    finally:
        window.terms = [equations, *conditions]
        window.adopt(stage.network, stage.rung)

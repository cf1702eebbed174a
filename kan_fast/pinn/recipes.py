"""Training as the papers do it: one network on fixed points, through set stages."""

import copy
from collections.abc import Sequence
from itertools import product

import torch

from kan_fast.grid.refine import refine
from kan_fast.pinn.calibration import first_window
from kan_fast.pinn.noise import Weighing
from kan_fast.pinn.rows import Rows, in_blocks, loss_gradient
from kan_fast.pinn.run import Run
from kan_fast.pinn.window import ROUND, Window
from kan_fast.training.first_order import FirstOrder, lbfgs
from kan_fast.training.least_squares import Block, Optimiser, weight_count
from kan_fast.training.normal_equations import most_rows

_ROUND = 100  # first-order steps between looks at fresh points
_FINAL_RATE = 0.01  # Adam's rate falls to this share over its stage
_MEMORY, _ATTENTION_RATE = 0.999, 0.01  # gamma and eta of residual-based attention
_BALANCE_RATE = 0.1
_LEAST_ROWS = 1000  # with room for fewer residuals, Gauss-Newton is no use


def applies(run: Run) -> bool:
    return run.settings.is_recipe or _too_large(run)


def train(run: Run, windows: list[Window]) -> None:
    """Each grid takes each optimiser in turn, and the stages share the budget equally."""
    settings, budget = run.settings, run.budget
    if not windows:
        windows.append(first_window(run, run.terms))
    (window,) = windows
    Weighing(window)
    fallback = settings.optimizer == "lm" and _too_large(run)
    names = ("adam+lbfgs" if fallback else settings.optimizer).split("+")
    stages = list(product(settings.grids or [0], names))
    for number, (grid, name) in enumerate(stages):
        if grid and name == names[0]:
            network = copy.deepcopy(window.network)
            network.body = refine(network.body, grid)
            window.adopt(network, window.rung)
        stage = _Stage(window, name)
        while (done := budget.spent * len(stages) - number) < 1 or number + 1 == len(stages):
            if window.residual <= run.goal:
                return
            stage.begin_round(done)
            left = max((1 - done) * budget.steps / len(stages), 1) if done < 1 else 1
            window.train(stage, round(min(ROUND if name == "lm" else _ROUND, left)))


def _too_large(run: Run) -> bool:
    model = run.settings.model
    return not isinstance(model, str) and most_rows(weight_count(model)) < _LEAST_ROWS


class _Stage:
    """An optimiser, with the weighting of the residuals that goes with it."""

    def __init__(self, window: Window, name: str) -> None:
        self._window = window
        weights = window.network.weights()
        self._adam = torch.optim.Adam(weights) if name == "adam" else None
        self._optimiser: Optimiser = window.newton
        if name != "lm":
            self._optimiser = FirstOrder(self._adam or lbfgs(weights))
        # L-BFGS remembers the curvature of one loss, so its weights stay as they are.
        self._weighting = "fixed" if name == "lbfgs" else window.run.settings.weighting
        self._plain = window.pieces
        self._attention = torch.ones_like(self._plain[0].weight)
        self._balance = self._attention.new_ones(len(self._plain))

    def begin_round(self, done: float) -> None:
        if self._adam is not None:
            rate = self._window.run.settings.learning_rate
            self._adam.param_groups[0]["lr"] = rate * _FINAL_RATE**done
        if self._weighting == "adaptive":
            network = self._window.network
            norms = torch.stack([loss_gradient(network, [piece]).norm() for piece in self._plain])
            wanted = (norms.mean() / norms).clamp(max=1e3)
            self._balance.lerp_(wanted.nan_to_num(1), _BALANCE_RATE)
            pairs = zip(self._plain, self._balance.sqrt(), strict=True)
            self._window.pieces = [p._replace(weight=p.weight * factor) for p, factor in pairs]

    def step(self, blocks: Sequence[Block]) -> float:
        if self._weighting == "attention":
            network, (equations, *conditions) = self._window.network, self._plain
            with torch.no_grad():
                weighted = Rows(network, [equations]).residuals().view_as(equations.weight)
            sizes = (weighted / equations.points.mass.sqrt()).abs()
            shares = sizes / sizes.amax(1, keepdim=True).clamp(min=1e-300)
            self._attention = _MEMORY * self._attention + _ATTENTION_RATE * shares
            attended = equations._replace(weight=equations.weight * self._attention)
            self._window.pieces = [attended, *conditions]
            blocks = in_blocks(network, self._window.pieces)
        return self._optimiser.step(blocks)

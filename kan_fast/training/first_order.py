"""torch's optimisers on blocks of residuals."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from kan_fast.training.least_squares import Block

_FAR_UPHILL = 1e3  # times the loss at the start of a step


class _UndefinedError(Exception):
    pass


class FirstOrder:
    """Gives a torch optimiser the interface of `LevenbergMarquardt`. It holds one block's graph."""

    def __init__(self, optimiser: torch.optim.Optimizer) -> None:
        self.optimiser = optimiser

    def step(self, blocks: Sequence[Block]) -> float:
        """The loss before the step; NaN, with nothing moved, if that is not finite."""
        losses: list[float] = []

        def loss() -> Any:
            self.optimiser.zero_grad()
            total = 0.0
            for block in blocks:
                part = block.residuals().square().sum()
                part.backward(inputs=parameters)
                total += float(part.detach())
            if not math.isfinite(total):
                if not losses:
                    raise _UndefinedError
                self.optimiser.zero_grad()  # torch's line search backs off only from finite values
                total = _FAR_UPHILL * losses[0]
            losses.append(total)
            return total

        parameters = [weight for group in self.optimiser.param_groups for weight in group["params"]]
        try:
            return float(self.optimiser.step(loss))
        except _UndefinedError:
            return math.nan


def lbfgs(parameters: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
    """One iteration a step. torch's tolerances would stop it near a loss of 1e-9."""
    return torch.optim.LBFGS(
        parameters,
        max_iter=1,
        max_eval=25,
        tolerance_grad=0,
        tolerance_change=0,
        history_size=50,
        line_search_fn="strong_wolfe",
    )

"""Levenberg-Marquardt with geodesic acceleration."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kan_fast.training.budget import Stopwatch
from kan_fast.training.least_squares import Block, assign, flattened
from kan_fast.training.normal_equations import NormalEquations, Workspace
from kan_fast.training.knobs import K

_EASE, _STIFFEN = K("ease", 2.5), K("stiffen", 3.0)  # factors on the damping
_LEAST_DAMPING = K("least", 1e-26)  # of the largest curvature
_TRIALS, _BENDS = 12, K("bends", 8)
_WORTH_BENDING = K("pays", 0.1)  # the least share of the gain that the last bend must have brought
_SHARPEST_BEND = 0.7  # of the move


class LevenbergMarquardt:
    """Damped Gauss-Newton steps on float64 parameters. No step raises the loss.

    A straight step soon leaves the curved valley of a network's loss. The residuals at its end show
    the curvature, and the same factorisation bends the step to follow it: geodesic acceleration.
    Bending is cheap beside a new Jacobian, so it is repeated while it pays.

    `metric` (weights,) is how much each weight resists a move; by default all do alike.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        metric: Tensor | None = None,
        workspace: Workspace | None = None,
        clock: Stopwatch | None = None,
    ) -> None:
        self.parameters = list(parameters)
        self.metric = torch.ones_like(flattened(self.parameters)) if metric is None else metric
        self.damping: float | None = None
        self._workspace, self._clock = workspace or Workspace(), clock or Stopwatch()

    @torch.no_grad()
    def step(self, blocks: Sequence[Block]) -> float:
        system = NormalEquations(blocks, self.parameters, self.metric, self._workspace, self._clock)
        loss, curvature = _loss(system.residuals), system.curvature
        if not math.isfinite(loss + curvature):
            return math.nan
        damping = K("start", 1.0) * loss if self.damping is None else self.damping
        damping = min(max(damping, _LEAST_DAMPING * curvature), 1e3 * curvature)
        best = system.origin
        try:
            for trial in range(_TRIALS):
                if system.factor(damping):
                    reached, move = self._bent_move(system, blocks, loss)
                    if reached < loss:
                        # Where the loss falls fast, the linear model holds and damping only slows it.
                        damping /= max(_EASE, min(loss / max(reached, 1e-300), 100) ** K('quick', 1.0))
                        loss, best = reached, best + move
                        break
                damping *= _STIFFEN * 2 ** (trial // 2)
        finally:  # an interruption must not leave a trial point behind
            assign(self.parameters, best)
        self.damping = damping
        return loss

    def _bent_move(
        self, system: NormalEquations, blocks: Sequence[Block], to_beat: float
    ) -> tuple[float, Tensor]:
        move = best = system.first_move()
        least, root = math.inf, self.metric.sqrt()
        targets, gaps = [], []
        for bends_left in range(_BENDS, -1, -1):
            assign(self.parameters, system.origin + move)
            residuals = torch.cat([block.residuals() for block in blocks])
            loss, before = _loss(residuals), least
            if not loss < least:
                break
            least, best = loss, move
            if not bends_left or before - loss < _WORTH_BENDING * (to_beat - loss):
                break
            targets.append(system.improved(move, residuals))
            gaps.append((targets[-1] - move) * root)
            move = _extrapolated(torch.stack(targets, 1), torch.stack(gaps, 1))
            if not ((move - best) * root).norm() < _SHARPEST_BEND * (best * root).norm():
                break
        return least, best


def _extrapolated(targets: Tensor, gaps: Tensor) -> Tensor:
    """Anderson's method: the mix of the bends so far whose next correction should be least."""
    if gaps.shape[1] == 1 or not gaps.isfinite().all():
        return targets[:, -1]
    return targets[:, -1] - targets.diff() @ (torch.linalg.pinv(gaps.diff()) @ gaps[:, -1])


def _loss(residuals: Tensor) -> float:
    return float(residuals @ residuals)

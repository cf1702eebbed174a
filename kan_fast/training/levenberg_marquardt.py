"""Levenberg-Marquardt with geodesic acceleration."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kan_fast.training.budget import Stopwatch
from kan_fast.training.least_squares import Block, assign, flattened
from kan_fast.training.normal_equations import NormalEquations, Workspace
from kan_fast.training.knobs import K

_EASE, _STIFFEN = K("ease", 2.5), K("stiffen", 3.0)  # factors on the damping
_LEAST_DAMPING = K("least", 1e-26)  # of the largest curvature
_TRIALS, _BENDS = 12, K("bends", 8)
_WORTH_BENDING = K("pays", 0.2)  # the least share of the gain that the last bend must have brought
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
        damping = K("start", 0.01) * loss if self.damping is None else self.damping
        damping = min(max(damping, _LEAST_DAMPING * curvature), 1e3 * curvature)
        best = system.origin
        try:
            for trial in range(_TRIALS):
                if system.factor(damping):
                    move = system.first_move()
                    promised = system.reduction(move)
                    losses, move = self._bent_move(system, blocks, move, loss)
                    if losses[-1] < loss:
                        # Where the straight step keeps its promise, damping only slows it.
                        is_linear = loss - losses[1] > K("linear", 0.9) * promised
                        damping /= K("quick", 10) if is_linear else _EASE
                        loss, best = losses[-1], best + move
                        break
                damping *= _STIFFEN * 2 ** (trial // 2)
        finally:  # an interruption must not leave a trial point behind
            assign(self.parameters, best)
        self.damping = damping
        return loss

    def _bent_move(
        self, system: NormalEquations, blocks: Sequence[Block], move: Tensor, to_beat: float
    ) -> tuple[list[float], Tensor]:
        """The falling losses, from infinity on, and the move that gave the last."""
        losses, best, root = [math.inf], move, self.metric.sqrt()
        targets, gaps = [], []
        for bends_left in range(min(max(len(move) // K("bendper", 100), 3), _BENDS), -1, -1):
            assign(self.parameters, system.origin + move)
            residuals = torch.cat([block.residuals() for block in blocks])
            self._clock.seconds["evals"] += 1
            if not (loss := _loss(residuals)) < losses[-1]:
                break
            losses.append(loss)
            best = move
            if not bends_left or losses[-2] - loss < _WORTH_BENDING * abs(to_beat - loss):
                break
            targets.append(system.improved(move, residuals))
            gaps.append((targets[-1] - move) * root)
            move = _extrapolated(torch.stack(targets), torch.stack(gaps))
            if not ((move - best) * root).norm() < _SHARPEST_BEND * (best * root).norm():
                break
        return losses, best


def _extrapolated(targets: Tensor, gaps: Tensor) -> Tensor:
    """Anderson's method: the mix of the bends so far whose next correction should be least."""
    changes = gaps.diff(dim=0)  # (bends - 1, weights)
    # In NumPy and by sums, since waking the matrix library's threads costs more than the work.
    products = (changes[:, None] * torch.cat([changes, gaps[-1:]])).sum(2).cpu().numpy()
    if not len(changes) or not np.isfinite(products).all():
        return targets[-1]
    mix = np.linalg.lstsq(products[:, :-1], products[:, -1], rcond=1e-14)[0]
    return targets[-1] - (targets.new_tensor(mix)[:, None] * targets.diff(dim=0)).sum(0)


def _loss(residuals: Tensor) -> float:
    return float(residuals @ residuals)

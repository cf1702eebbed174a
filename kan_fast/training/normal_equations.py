"""The damped linear problem inside a Gauss-Newton step."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kan_fast.ops.gram import add_gram
from kan_fast.training.budget import Stopwatch
from kan_fast.training.least_squares import Block, assign, flattened

_ROUNDING = 2e-15  # of the diagonal: added to it, since its sums are no more exact
_LEAST_DAMPING = 1e-13  # of the largest curvature
KEPT_ENTRIES = 2**26  # of the Jacobian (512 MiB); a larger one is computed again for each use
MOST_WEIGHTS = 6000  # for the normal matrix; past that, the residuals must be few


def most_rows(weights: int) -> int:
    """How many residuals a step on so many weights should be given at most."""
    return sys.maxsize if weights <= MOST_WEIGHTS else min(KEPT_ENTRIES // weights, MOST_WEIGHTS)


class Penalty(NamedTuple):
    """`(w - centre)' matrix (w - centre)`, of the flattened parameters w."""

    matrix: Tensor
    centre: Tensor

    def pull(self, weights: Tensor) -> Tensor:
        return self.matrix @ (weights - self.centre)


class Workspace:
    """Memory that lasts from step to step, since fresh pages cost as much as filling them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, rows: int, columns: int) -> Tensor:
        if name not in self._buffers or len(self._buffers[name]) < rows * columns:
            self._buffers.pop(name, None)
            self._buffers[name] = like.new_empty(rows * columns)
        return self._buffers[name][: rows * columns].view(rows, columns)


class NormalEquations:
    """Minimises `|r + J d|^2 + damping * sum(metric * d^2)`, in the smaller of J's two spaces.

    A `penalty` is added to that.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        parameters: Sequence[Tensor],
        metric: Tensor,
        workspace: Workspace,
        clock: Stopwatch,
        penalty: Penalty | None = None,
    ) -> None:
        self._penalty = penalty
        self._blocks, self._parameters, self._metric = blocks, parameters, metric
        self._workspace, self._clock = workspace, clock
        self.origin = flattened(parameters)
        self._sizes = [block.rows for block in blocks]
        rows, weights = sum(self._sizes), len(self.origin)
        self._dual = rows < weights and penalty is None
        self._kept = self._dual or rows * weights <= KEPT_ENTRIES
        held = rows if self._kept else max(self._sizes)
        self._jacobian = workspace.take("jacobian", self.origin, held, weights)
        side = rows if self._dual else weights
        self._gram = workspace.take("gram", self.origin, side, side).zero_()
        self._gradient = torch.zeros_like(self.origin)
        if penalty is not None:
            self._gram += penalty.matrix
            self._gradient += penalty.pull(self.origin)
        pieces = []
        for residuals, jacobian in self._linearized():
            pieces.append(residuals)
            self._gradient.addmv_(jacobian.T, residuals)
            if not self._dual:
                with clock.timing("gram"):
                    add_gram(self._gram, jacobian)
        self.residuals = torch.cat(pieces)
        if self._dual:
            with clock.timing("gram"):
                for columns, part in zip(
                    self._jacobian.T.split(1024), metric.split(1024), strict=True
                ):
                    add_gram(self._gram, (columns * part.rsqrt()[:, None]).contiguous())
        self._diagonal = self._gram.diagonal().clone()

    @property
    def curvature(self) -> float:
        """The largest entry of the undamped matrix, in the metric."""
        return float((self._diagonal if self._dual else self._diagonal / self._metric).max())

    def loss(self, move: Tensor | float, residuals: Tensor) -> float:
        """The undamped loss, if the residuals are these at `move`."""
        loss = residuals.square().sum()
        if self._penalty is not None:
            weights = self.origin + move
            loss += (weights - self._penalty.centre) @ self._penalty.pull(weights)
        return float(loss)

    def inverse(self) -> Tensor | None:
        """Of the penalised matrix with next to no damping; None if that is singular."""
        is_definite = self.factor(_LEAST_DAMPING * self.curvature)
        return torch.cholesky_inverse(self._factor, upper=True) if is_definite else None

    def factor(self, damping: float) -> bool:
        """Prepare for `improved`; false if rounding has left the matrix indefinite."""
        with self._clock.timing("factor"):
            self._damping = damping
            added = damping if self._dual else damping * self._metric
            self._gram.diagonal().copy_(self._diagonal * (1 + _ROUNDING) + added)
            # The transposes are in LAPACK's layout, so nothing is rearranged.
            self._factor = self._workspace.take("factor", self._gram, *self._gram.shape).T
            failed = self._gram.new_empty((), dtype=torch.int32)
            torch.linalg.cholesky_ex(self._gram.T, upper=True, out=(self._factor, failed))
            return not failed.item()

    def first_move(self) -> Tensor:
        if self._dual:
            return self.improved(torch.zeros_like(self.origin), self.residuals)
        return -self._solved(self._gradient)

    def promise(self, first_move: Tensor) -> float:
        """The fall in the loss that the linear model promises."""
        return float((self._damping * self._metric * first_move - self._gradient) @ first_move)

    def improved(self, move: Tensor, residuals: Tensor) -> Tensor:
        """The best move, if the residuals are these at `move` and J holds from there on."""
        if self._dual:
            pull = self._jacobian.T @ self._solved(residuals - self._jacobian @ move)
            return -pull / self._metric
        gradient = self._damping * self._metric * move
        if self._penalty is not None:
            gradient += self._penalty.pull(self.origin + move)
        if self._kept:
            gradient.addmv_(self._jacobian.T, residuals)
        else:
            assign(self._parameters, self.origin)
            pieces = zip(self._linearized(), residuals.split(self._sizes), strict=True)
            for (_, jacobian), piece in pieces:
                gradient.addmv_(jacobian.T, piece)
        return move - self._solved(gradient)

    def _linearized(self) -> Iterator[tuple[Tensor, Tensor]]:
        first = 0
        for block in self._blocks:
            jacobian = self._jacobian[first : first + block.rows]
            first += block.rows * self._kept
            yield block.linearize(jacobian), jacobian

    def _solved(self, right: Tensor) -> Tensor:
        # `cholesky_solve` would copy the factor each time.
        half = torch.linalg.solve_triangular(self._factor.T, right[:, None], upper=False)
        return torch.linalg.solve_triangular(self._factor, half, upper=True)[:, 0]

"""The course of a fit: several starts, ever finer grids, and the best on the validation rows."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.bases import BSpline
from kan_fast.grid.refine import refine
from kan_fast.training.budget import Budget, StopError
from kan_fast.training.knots import follow_activations, layer_inputs, trained_splines
from kan_fast.training.least_squares import Optimiser, root_mean_square, weight_count
from kan_fast.training.normal_equations import MOST_WEIGHTS
from kan_fast.training.penalties import edge_sizes, sparse_layers, sparsity_penalty
from kan_fast.training.samples import Samples
from kan_fast.training.trainers import Minibatches, Newton, State, Trainer, newton_rows

_STARTS = 4
_STEPS_ON_A_GRID = 12  # that the budget must have left, for a finer one to be worth trying


class Record(NamedTuple):
    """The errors are root mean squares, over the spread of the targets."""

    step: int
    seconds: float
    grid_size: int | None
    training_error: float
    validation_error: float


class Best(NamedTuple):
    score: float
    error: float  # on the validation rows
    losses: Tensor  # on each of them
    state: State


class Course:
    def __init__(
        self,
        state: State,
        training: Samples,
        validation: Samples,
        budget: Budget,
        sparsity: float,
        is_newton: bool,
        dtype: torch.dtype,  # that the result will have
    ) -> None:
        self._training, self._validation, self._budget = training, validation, budget
        self._sparsity, self._is_newton, self._dtype = sparsity, is_newton, dtype
        self._floor = max(torch.finfo(dtype).eps, 1e-14) if dtype.itemsize >= 4 else 1e-4
        self._step_seconds = 0.0
        self._after_best: list[float] = []  # scores
        self.history: list[Record] = []
        self.on_round: Callable[[Record], None] = lambda record: None
        self.best = Best(math.inf, math.inf, validation.weight, copy.deepcopy(state))
        self._review(state)
        self.best.state.strengths *= min(state.variance, 1)  # a good start must not be smoothed

    def run(self, grids: Sequence[int] | None, restarts: bool, rows: Samples) -> str:
        """Returns the status. The last steps take in all these `rows`."""
        try:
            try:
                self._through_grids(grids, restarts)
                self._after_best.clear()
                self._train(copy.deepcopy(self.best.state), 1, patience=4, gain=1.03)
                status = "no further progress"
            except StopError as stop:
                status = str(stop)
            # If the round after the best spoilt it, so would further steps.
            is_stable = all(score < 1.1 * self.best.score for score in self._after_best[:1])
            if self._is_newton and is_stable and rows.size > self._rows_for(self.best.state).size:
                self._finish(rows)
        except KeyboardInterrupt:
            return "interrupted"
        return status

    def _through_grids(self, grids: Sequence[int] | None, restarts: bool) -> None:
        state, idle = copy.deepcopy(self.best.state), 0
        state = self._refined(state, grids[0] if grids else None, is_graded=False)
        if restarts:
            state = self._best_start(state)
        for stage in range(len(grids) if grids else 64):
            before, spent = self.best.score, self._budget.spent
            share = grids[stage] / sum(grids[stage:]) if grids else 0.25
            self._train(state, spent + (1 - spent) * share, patience=1, gain=1.15)
            idle = 0 if self.best.score < 0.9 * before else idle + 1
            if grids is None:  # fine detail may show nothing on several coarse grids
                size = self._next_size(state) if idle < (2 if self.best.error < 0.03 else 4) else 0
            else:
                size = grids[stage + 1] if stage + 1 < len(grids) else 0
            if not size:
                return
            state = self._refined(state, size, is_graded=True)

    def _next_size(self, state: State) -> int:
        """Twice the grid, or zero if the data or the budget cannot make use of that."""
        size, weights = grid_size(state.model), 2 * weight_count(state.model)
        most = min(self._training.y.numel(), MOST_WEIGHTS) if self._is_newton else math.inf
        cost = self._budget.share_of(_STEPS_ON_A_GRID, _STEPS_ON_A_GRID * 4 * self._step_seconds)
        is_useful = size and 4 * size <= min(self._training.size, 4096) and weights <= most
        return 2 * size if size and is_useful and cost < 1 - self._budget.spent else 0

    def _refined(self, state: State, size: int | None, is_graded: bool) -> State:
        model, samples, strengths = state.model, self._rows_for(state), state.strengths
        errors = samples.misfit(model).square().sum(1) if is_graded else None
        anchor = state.anchor
        if size is not None and size != grid_size(model):
            model, anchor = refine(model, size), anchor and refine(anchor, size)
            self._step_seconds *= weight_count(model) / weight_count(state.model)
            strengths = strengths * strengths.new_tensor([0.01 if is_graded else 1, 1])
        follow_activations(model, anchor, samples.x, self._dtype, errors)
        return replace(state, model=model, anchor=anchor, strengths=strengths)

    def _best_start(self, first: State) -> State:
        """Small networks often start toward a poor minimum, and a few steps show it."""
        ranked: list[tuple[float, State]] = []
        while len(ranked) < _STARTS and (not ranked or self._budget.spent < 0.05):
            state = copy.deepcopy(first)
            for module in state.model.modules():
                if ranked and hasattr(module, "reset_parameters"):
                    module.reset_parameters()  # type: ignore[operator]
            state = self._refined(state, None, is_graded=False)
            trainer = self._trainer(state)
            ranked.append((min(self._round(trainer, state)[0] for _ in range(3)), state))
        return min(ranked, key=lambda entry: entry[0])[1]

    def _train(self, state: State, until: float, patience: int, gain: float) -> None:
        """Until that share of the budget, or until so many rounds have not brought the gain."""
        trainer, scores = self._trainer(state), list[float]()
        if not self._is_newton or self._sparsity:  # these gain little in each round
            patience, gain = patience + 1, 1.02
        score = self.best.score
        while self._budget.spent < until or not scores:
            before, (score, is_moving) = score, self._round(trainer, state)
            scores.append(min([score, *scores[-1:]]))
            has_stalled = len(scores) > patience and scores[-1 - patience] < gain * scores[-1]
            has_stalled |= self._is_newton and abs(score - before) < 2e-3 * score
            if has_stalled and not (is_moving and len(scores) < 8):
                if not trainer.calm():
                    return
                scores = scores[-1:]
        self._check_budget()

    def _trainer(self, state: State) -> Trainer:
        if self._is_newton and weight_count(state.model) <= MOST_WEIGHTS:
            return Newton(state, self._rows_for(state), self._sparsity)
        return Minibatches(state, self._training, self._sparsity)

    def _rows_for(self, state: State) -> Samples:
        most = newton_rows(weight_count(state.model)) if self._is_newton else 2**12
        return self._training.take(slice(most))

    def _round(self, trainer: Trainer, state: State) -> tuple[float, bool]:
        try:
            is_moving = trainer.round(self._step)
        finally:  # the steps of a round that was cut short count too
            score = self._review(state)
        if self.best.error < self._floor and not self._sparsity:
            raise StopError("exact to rounding")
        follow_activations(state.model, state.anchor, self._rows_for(state).x, self._dtype)
        return score, is_moving

    def _check_budget(self) -> None:
        self._budget.check((3 if self._is_newton else 1) * self._step_seconds)

    def _step(self, optimiser: Optimiser, blocks: list[Any]) -> float:
        self._check_budget()
        start = time.perf_counter()
        loss = optimiser.step(blocks)
        self._budget.taken += 1
        self._step_seconds = time.perf_counter() - start
        if not math.isfinite(loss):
            raise StopError("NaN or infinite residuals")
        return loss

    def _review(self, state: State) -> float:
        """Score the model on the validation rows, and keep it if it is the best."""
        misfit = self._validation.misfit(state.model).abs().nan_to_num(1e100, 1e100)
        score = error = root_mean_square(misfit)
        if not self._validation.are_classes:
            # One row beside a jump must not hide the progress on all the others.
            typical = float(misfit.sqrt().mean() / 0.822) ** 2  # the deviation of normal noise
            score, state.variance = math.sqrt(error * typical), typical**2
        if self._sparsity:
            inputs: Any = layer_inputs(
                state.model, self._training.x[:256], sparse_layers(state.model)
            )
            with torch.no_grad():
                penalty = sum(float(sparsity_penalty(edge_sizes(*pair))) for pair in inputs.items())
            score = math.sqrt(error**2 + self._sparsity * abs(penalty))
        self._after_best.append(score)
        if score < self.best.score:
            self._after_best.clear()
            self.best = Best(score, error, misfit.square().sum(1), copy.deepcopy(state))
        trained = root_mean_square(self._training.take(slice(2048)).misfit(state.model))
        budget = self._budget
        self.history.append(
            Record(budget.taken, budget.elapsed, grid_size(state.model), trained, error)
        )
        self.on_round(self.history[-1])
        return score

    def _finish(self, rows: Samples) -> None:
        """A few steps on every row, under the smoothing that the validation rows have approved."""
        state = copy.deepcopy(self.best.state)
        cost = self._step_seconds * rows.size / self._rows_for(state).size
        # Validation rows that these steps do not newly take in can lose a little by chance.
        allowed = self.best.error * (1 if rows.size > self._training.size else 1.02)

        def step(optimiser: Optimiser, blocks: list[Any]) -> float:
            if self._budget.elapsed + cost > self._budget.seconds:
                raise StopError
            return optimiser.step(blocks)

        if weight_count(state.model) <= MOST_WEIGHTS and math.isfinite(self.best.score):
            with suppress(StopError):
                Newton(state, rows, self._sparsity).round(step, steps=2)
            if root_mean_square(self._validation.misfit(state.model)) <= allowed:
                self.best = self.best._replace(state=state)


def grid_size(model: torch.nn.Module) -> int | None:
    bases = [layer.basis for layer in trained_splines(model)]
    return max((basis.grid_size for basis in bases if isinstance(basis, BSpline)), default=None)

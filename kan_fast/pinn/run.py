"""What all the training in one call of `solve` shares."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from kan_fast.training.knobs import K
from kan_fast.pinn.corners import jumping_corners
from kan_fast.pinn.ladders import Ladder, Task, ladder_for
from kan_fast.pinn.names import TIME
from kan_fast.pinn.resolution import degree_of_data
from kan_fast.pinn.network import Layout
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.scaling import first_guess
from kan_fast.pinn.settings import Settings
from kan_fast.pinn.statement import terms_of
from kan_fast.training.budget import Budget, Stopwatch
from kan_fast.training.normal_equations import Workspace

_FLOOR = 1e-12  # rounding leaves about this much of a residual


class Record(NamedTuple):
    step: int
    seconds: float
    loss: float  # on the training points
    residual: float  # the largest on fresh points
    size: int  # weights in training


class StopError(Exception):
    """Ends the training from any depth. Its text is the status."""


class Run:
    def __init__(
        self, problem: Problem, settings: Settings, budget: Budget, seed: int, device: torch.device
    ) -> None:
        self.problem, self.settings, self.budget, self.device = problem, settings, budget, device
        self.terms = terms_of(problem, device)
        labels = [label for term in self.terms for label in term.labels]
        for option, known in (("weights", labels), ("scales", problem.fields)):
            if unknown := getattr(settings, option).keys() - set(known):
                raise ValueError(f"{option} names {sorted(unknown)}; choose from {list(known)}")
        self.sampler = Sampler(seed, problem.periodic, device)
        offset, scale, _ = first_guess(self.terms, len(problem.fields), self.sampler)
        # For a field that gives no sign of its scale yet, as before a load is switched on.
        self.rough_scale = scale.where(scale > 0, offset.abs().where(offset != 0, 1))
        self.layout = Layout(problem.periodic)
        if isinstance(settings.model, str) and K("corners", 1):  # the inputs of a user's model are fixed
            found = jumping_corners(problem.domain, self.terms[1:], offset, self.rough_scale, self.sampler)
            self.layout = Layout(problem.periodic, found)
        still = [name for name in problem.domain.ranges if name != TIME]  # windows deal with time
        self._degree = degree_of_data(self.terms, still, offset, self.sampler)
        if K("v", 0): print("degree", self._degree)
        self.ladder = self.ladder_of(settings.model)
        self.workspace, self.clock = Workspace(), Stopwatch()
        self.history: list[Record] = []
        self.on_round: Callable[[], None] = lambda: None
        # With a margin, since other fresh points give other residuals.
        self.goal = max(_FLOOR, (settings.tolerance or 0) / 2)

    def ladder_of(self, model: str | nn.Module) -> Ladder:
        order = max(len(partial) for partial in self.terms[0].wrt)
        inputs = self.layout.inputs(self.problem.domain.ranges)
        return ladder_for(model, Task(inputs, len(self.problem.fields), order, self._degree))

    def build(self, ladder: Ladder, rung: int) -> nn.Module:
        """A new body, from this run's seed; torch's own generator is left as it was."""
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(int(self.sampler.uniform(1) * 2**53))
            return ladder.build(rung)

    def check_budget(self, next_seconds: float) -> None:
        if self.budget.taken >= self.budget.steps:
            raise StopError("step limit")
        if self.budget.elapsed + next_seconds >= self.budget.seconds:
            raise StopError("time limit")

"""What all the training in one call of `solve` shares."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.pinn.corners import MOST, holes_in, jumping_corners, possible_wedges
from kan_fast.pinn.ladders import Ladder, Task, ladder_for
from kan_fast.pinn.layout import Layout, Wedge
from kan_fast.pinn.names import TIME
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.parts import Range, Ranges
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.resolution import degree_of_data
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.scaling import first_guess
from kan_fast.pinn.settings import Settings
from kan_fast.pinn.statement import terms_of
from kan_fast.pinn.terms import Points, Term
from kan_fast.pinn.time_windows import continuity_labels, terms_within
from kan_fast.training.budget import Budget, Stopwatch
from kan_fast.training.linearized import Workspace
from kan_fast.training.seeds import seeded

FLOOR = 1e-12  # rounding leaves about this much of a residual
_LAST_LOOK = 0.3  # seconds kept for the final residuals, or a twentieth of a short budget


class Record(NamedTuple):
    step: int
    seconds: float
    loss: float  # on the training points
    residual: float  # the largest on fresh points
    size: int  # weights in training


class Design(NamedTuple):
    """What fixes the shapes and scales of a run's networks, for a later run to go on from."""

    model: str | nn.Module
    layout: Layout
    task: Task
    rough_scale: Tensor

    def with_layout(self, layout: Layout, ranges: Ranges) -> "Design":
        return self._replace(layout=layout, task=self.task._replace(inputs=layout.width(ranges)))


class Run:
    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        budget: Budget,
        sampler: Sampler,
        design: Design | None,
    ) -> None:
        self.problem, self.settings, self.budget, self.sampler = problem, settings, budget, sampler
        self.terms = terms_of(problem, sampler.device)
        labels = [label for term in self.terms for label in term.labels]
        labels += continuity_labels(problem, self.terms)
        for option, known in (("weights", labels), ("scales", list(problem.fields))):
            if unknown := getattr(settings, option).keys() - set(known):
                raise ValueError(f"{option} names {sorted(unknown)}; choose from {known}")
        offset, scale, _ = first_guess(self.terms, len(problem.fields), sampler)
        # For a field that gives no sign of its scale yet, as before a load is switched on.
        self.rough_scale = scale.where(scale > 0, offset.abs().where(offset != 0, 1))
        self.suspects: list[Wedge] = []  # that the networks get if the residuals call for them
        self.design = (design or self._design(offset))._replace(rough_scale=self.rough_scale)
        self.ladder = ladder_for(self.design.model, self.design.task)
        self.workspace, self.clock = Workspace(), Stopwatch()
        self.missed: dict[str, Points] = {}  # by term: what only a last look has found
        self.history: list[Record] = []
        self.on_round: Callable[[], None] = lambda: None
        self.stopped = False
        # With a margin, since other fresh points give other residuals.
        self.goal = max(FLOOR, (settings.tolerance or 0) / 2)

    def build(self, rung: int, ladder: Ladder | None = None) -> nn.Module:
        """A new body, from this run's seed; torch's own generator is left as it was."""
        with seeded(int(self.sampler.uniform(1) * 2**53), host := torch.device("cpu")), host:
            return (ladder or self.ladder).build(rung)

    def add_wedges(self, wedges: tuple[Wedge, ...]) -> None:
        """For the networks that are built from now on."""
        layout = self.design.layout._replace(wedges=self.design.layout.wedges + wedges)
        self.design, self.suspects = self.design.with_layout(layout, self.problem.domain.ranges), []
        self.ladder = ladder_for(self.design.model, self.design.task)

    def terms_over(self, times: Range, previous: FieldNetwork | None) -> list[Term]:
        return terms_within(self.problem, self.terms, times, previous)

    def check_budget(self, next_seconds: float) -> None:
        self.budget.check(next_seconds + min(_LAST_LOOK, self.budget.seconds / 20))

    def _design(self, offset: Tensor) -> Design:
        problem, model, sampler = self.problem, self.settings.model, self.sampler
        ranges, layout = problem.domain.ranges, Layout(problem.periodic, pieces=problem.pieces)
        if isinstance(model, str):  # the inputs of a user's module are fixed
            given = problem.domain, self.terms[1:], offset, self.rough_scale, sampler
            corners = jumping_corners(*given)
            wedges = [] if corners else possible_wedges(*given)
            jumps = tuple(wedge for wedge in wedges if not wedge.power)
            layout = layout._replace(corners=corners, wedges=jumps * (len(jumps) <= MOST))
            layout = layout._replace(holes=holes_in(problem.pieces or [problem.domain.whole]))
            self.suspects = [wedge for wedge in wedges if wedge.power]
        still = [name for name in ranges if name != TIME]  # detail in time goes to the windows
        task = Task(
            inputs=layout.width(ranges),
            outputs=len(problem.fields),
            order=max(len(partial) for partial in self.terms[0].wrt),
            degree=degree_of_data(self.terms, still, offset, sampler),
            is_fixed=self.settings.is_recipe,
            pieces=len(problem.pieces),
        )
        return Design(model, layout, task, self.rough_scale)

"""One network in training, on the whole domain or on a stretch of its time."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from kan_fast.pinn.collocation import Collocation, interior_count, point_counts
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.rows import Piece, in_blocks
from kan_fast.pinn.run import Record, Run, StopError
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import Term
from kan_fast.training.knobs import K
from kan_fast.training.least_squares import Optimiser
from kan_fast.training.levenberg_marquardt import LevenbergMarquardt
from kan_fast.training.normal_equations import MOST_WEIGHTS, most_rows

ROUND = K("round", 4)  # Gauss-Newton steps between looks at fresh points
_POOL = K("pool", 3)  # fresh points for each training point
_WORTHWHILE_STEPS = K("afford", 50)  # a larger network needs about so many to overtake a smaller
_LOST = K("lost", 0.1)  # a network that stalls above this residual has learnt nothing worth keeping


class Snapshot(NamedTuple):
    survey: Survey  # of a network that no longer changes
    rung: int


class Window:
    """Trains a network on some terms, grows it, and keeps the best that fresh points have seen."""

    def __init__(
        self, run: Run, terms: Sequence[Term], network: FieldNetwork, rung: int, ceiling: Tensor
    ) -> None:
        self.run, self.terms, self.ceiling = run, terms, ceiling
        self.step_seconds, self._cubic_seconds, self.rounds = 0.0, 0.0, 0
        self._best: Snapshot | None = None
        self._collocation = Collocation(run.sampler, run.settings.weights)
        self.adopt(network, rung)
        if not run.history:
            self._record(self.best.survey.score**2, self.best.survey)

    @property
    def best(self) -> Snapshot:
        assert self._best is not None
        return self._best

    @property
    def residual(self) -> float:
        return max(self.best.survey.residuals)

    def adopt(self, network: FieldNetwork, rung: int, damping: float | None = None) -> None:
        """Go on with another network."""
        run = self.run
        self.network, self.rung = network.to(run.device), rung
        metric = run.ladder.metric(network.body)
        self.newton = LevenbergMarquardt(network.weights(), metric, run.workspace, run.clock)
        self.newton.damping = damping
        self._begin()

    def retarget(self, terms: Sequence[Term]) -> None:
        """Go on with other terms."""
        self.terms, self._best = terms, None
        self.newton.damping = None
        self._begin()

    def train(self, optimiser: Optimiser | None = None, steps: int = ROUND) -> None:
        """Some steps, then a look at fresh points. A given optimiser keeps its training points."""
        run, blocks, loss = self.run, in_blocks(self.network, self.pieces), math.nan
        before = Counter(run.clock.seconds)
        for _ in range(steps):
            run.check_budget(self.step_seconds)
            with run.clock.timing("step"):
                loss = (optimiser or self.newton).step(blocks)
            run.budget.taken += 1
            self.unreviewed = True
            if not math.isfinite(loss):
                raise StopError("NaN or infinite residuals")
        taken = Counter(run.clock.seconds) - before
        self.step_seconds = taken["step"] / steps
        self._cubic_seconds = (taken["gram"] + taken["factor"]) / steps
        survey = self.review()
        if optimiser is None:
            self.pieces = self._collocation.renewed(survey, self._counts)
        self.rounds += 1
        self._record(loss, survey)
        run.on_round()

    def review(self) -> Survey:
        """Survey the network as it stands, and keep it if it is the best."""
        counts = [max(_POOL * count, 64) for count in self._counts]
        survey = self.survey(self.network, counts)
        self.unreviewed = False
        if K('v', 0) > 2 and self.rounds % K('v', 0) == 0: print('  ', ' '.join(f'{r:.1e}' for r in survey.residuals), list(self.terms[0].factors.values())[:1], survey.spread.numpy(), self.network.scale.numpy(), self.ceiling.numpy(), self.newton.damping)
        self._scores.append(min(survey.score, *self._scores[-1:], math.inf))
        if self._best is None or survey.score < self._best.survey.score:
            survey.network = copy.deepcopy(self.network)
            self._best = Snapshot(survey, self.rung)
        return survey

    def survey(self, network: FieldNetwork, counts: Sequence[int]) -> Survey:
        return Survey(network, self.terms, self._collocation.pools(self.terms, counts), self.ceiling)

    def gain(self, rounds: int) -> float:
        """The factor by which this network has improved over so many rounds; inf until it has had them."""
        scores = self._scores
        return scores[-1 - rounds] / max(scores[-1], 1e-300) if len(scores) > rounds else math.inf

    @property
    def is_shallow(self) -> bool:
        return not self.run.ladder.rungs[self.rung].depth

    @property
    def stalled(self) -> bool:
        return self.gain(2) < 2 if self.is_shallow else self.gain(K("win", 5)) < K("stall", 2.0)

    def grow(self, share: float) -> bool:
        """Climb a rung, if there is one that this share of the budget can make use of."""
        run, rung = self.run, self.rung + 1
        if rung == len(run.ladder.rungs):
            return False
        larger = copy.deepcopy(self.network)
        larger.body = run.build(run.ladder, rung)
        as_deep = run.ladder.rungs[rung].depth == run.ladder.rungs[self.rung].depth
        ratio = larger.size / self.network.size
        step_seconds = self.step_seconds * ratio + self._cubic_seconds * (ratio**2.8 - ratio)
        if larger.size > MOST_WEIGHTS or run.budget.share_of(_WORTHWHILE_STEPS, step_seconds) > share:
            return False
        damping = None
        if as_deep and (self._scores[-1] < _LOST or self.is_shallow):
            run.ladder.carry_over(self.network.body, larger.body)
            damping = self.newton.damping and K("regrow", 10) * self.newton.damping
        self.adopt(larger, rung, damping)
        return True

    def _record(self, loss: float, survey: Survey) -> None:
        budget, size = self.run.budget, self.network.size
        self.run.history.append(Record(budget.taken, budget.elapsed, loss, max(survey.residuals), size))

    def _begin(self) -> None:
        equations, size = self.terms[0], self.network.size
        interior = min(interior_count(equations, size), most_rows(size) // (2 * len(equations.uses)))
        self._counts = point_counts(self.terms, self.run.settings.points or max(interior, 500 * (size > MOST_WEIGHTS)))
        self._scores: list[float] = []
        self.pieces: list[Piece] = self._collocation.renewed(self.review(), self._counts, True)

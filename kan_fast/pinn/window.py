"""One network in training, on the whole domain or on a stretch of its time."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kan_fast.pinn.collocation import Collocation, interior_count, point_counts
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.rows import Piece, in_blocks
from kan_fast.pinn.run import FLOOR, Record, Run
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import Term
from kan_fast.training.budget import StopError
from kan_fast.training.least_squares import Optimiser
from kan_fast.training.levenberg_marquardt import LevenbergMarquardt
from kan_fast.training.normal_equations import MOST_WEIGHTS

ROUND = 4  # Gauss-Newton steps between looks at fresh points
LOST = 0.07  # a network that stalls above this residual has learnt nothing worth keeping
_ALIKE = 2  # residuals within this factor of the best's
_POOL = 3  # fresh points for each training point


class Snapshot(NamedTuple):
    survey: Survey  # of a network that no longer changes
    rung: int


class Window:
    """Trains a network on some terms, grows it, and keeps the best that fresh points have seen."""

    best: Snapshot
    pieces: list[Piece]

    def __init__(
        self, run: Run, terms: Sequence[Term], network: FieldNetwork, rung: int, ceiling: Tensor
    ) -> None:
        self.run, self.terms, self.ceiling = run, terms, ceiling
        self.rounds = 0
        self.idle_rounds = 0  # since the best last improved by more than chance
        self.unreviewed = False
        self._best_score: float | None = None
        self._alike: list[tuple[float, FieldNetwork]] = []  # earlier bests, with their residuals
        self._earlier: Snapshot | None = None  # the best before a restart
        self._earlier_drift = 0.0
        self._step_seconds = self._cubic_seconds = 0.0
        self._collocation = Collocation(run.sampler, run.settings.weights, run.missed)
        self.adopt(network, rung)
        if not run.history:
            self._record(self.best.survey.score**2, self.best.survey)

    @property
    def residual(self) -> float:
        return max(self.best.survey.removable)

    @property
    def result(self) -> Snapshot:
        """The best, or that from before a restart until the new network overtakes it."""
        earlier = self._earlier
        return earlier if earlier and earlier.survey.score < self.best.survey.score else self.best

    @property
    def is_shallow(self) -> bool:
        return not self.run.ladder.rungs[self.rung].depth

    @property
    def stalled(self) -> bool:
        return self.gain(2 if self.is_shallow else 6) < 2

    def gain(self, rounds: int) -> float:
        """The factor by which this network has improved in so many rounds, once it has had them."""
        scores = self._scores
        return scores[-1 - rounds] / max(scores[-1], 1e-300) if len(scores) > rounds else math.inf

    def adopt(self, network: FieldNetwork, rung: int, damping: float | None = None) -> None:
        """Go on with another network."""
        run = self.run
        self.network, self.rung = network.to(run.sampler.device), rung
        metric = network.metric(run.ladder.metric(network.body))
        self.newton = LevenbergMarquardt(network.weights(), metric, run.workspace, run.clock)
        self.newton.damping = damping
        self._begin()

    def retarget(self, terms: Sequence[Term]) -> None:
        """Go on from the best network with other terms, by which it is judged afresh."""
        self.terms, self._best_score = terms, None
        self.adopt(copy.deepcopy(self.best.survey.network), self.best.rung)

    def reconsider(self) -> None:
        """Judge its networks afresh, now that the run knows of points that they miss."""
        if self._earlier:
            survey = self.survey(self._earlier.survey.network, self._pool_counts)
            self._earlier = self._earlier._replace(survey=survey)
        self.retarget(self.terms)

    def restart(self, network: FieldNetwork) -> None:
        """Go on with a new network on the lowest rung, whose progress is judged by itself."""
        self._earlier_drift, self._earlier = self.drift(), self.best
        self._best_score, self._step_seconds, self._cubic_seconds = None, 0.0, 0.0
        self.adopt(network, 0)

    def grow(self, share: float) -> bool:
        """Climb a rung, if there is one that this share of the budget can make use of."""
        run, rung, rungs = self.run, self.rung + 1, self.run.ladder.rungs
        if rung == len(rungs):
            return False
        larger = copy.deepcopy(self.network)
        larger.body = run.build(rung)
        ratio = larger.size / self.network.size
        seconds = self._step_seconds * ratio + self._cubic_seconds * (ratio**2.8 - ratio)
        needed = min(max(larger.size / 28, 25), 50)  # steps, to overtake the smaller network
        # A budget of steps alone would allow any size, however long a step then takes.
        steps = max(50, (larger.size / 80) ** 2)
        if larger.size > MOST_WEIGHTS or run.budget.share_of(steps, needed * seconds) > share:
            return False
        damping = None
        as_deep = rungs[rung].depth == rungs[self.rung].depth
        if as_deep and (self.is_shallow or self._scores[-1] < 1.5 * LOST):
            run.ladder.carry_over(self.network.body, larger.body)
            damping = self.newton.damping and 10 * self.newton.damping
        self.adopt(larger, rung, damping)
        return True

    def train(self, optimiser: Optimiser | None = None, steps: int = ROUND) -> None:
        """Some steps, then a look at fresh points. A given optimiser keeps its training points."""
        run, blocks, loss = self.run, in_blocks(self.network, self.pieces), math.nan
        before = Counter(run.clock.seconds)
        for _ in range(steps):
            run.check_budget(self._step_seconds)
            with run.clock.timing("step"):
                loss = (optimiser or self.newton).step(blocks)
            run.budget.taken += 1
            self.unreviewed = True
            if not math.isfinite(loss):
                raise StopError("NaN or infinite residuals")
            taken, before = Counter(run.clock.seconds) - before, Counter(run.clock.seconds)
            self._step_seconds += (taken["step"] - self._step_seconds) / 2
            self._cubic_seconds += (taken["gram"] + taken["factor"] - self._cubic_seconds) / 2
            if loss < FLOOR**2:
                break
        self.rounds += 1
        self.idle_rounds += 1
        survey = self.review()
        if optimiser is None:
            self.pieces = self._collocation.renewed(survey, self._counts)
        self._record(loss, survey)
        run.on_round()

    def review(self) -> Survey:
        """Survey the network as it stands, and keep it if it is the best."""
        survey = self.survey(self.network, self._pool_counts)
        self.unreviewed = False
        left = math.hypot(*survey.removable)
        self._scores.append(min([left, *self._scores[-1:]]))
        if self._best_score is None or left < 0.95 * math.hypot(*self.best.survey.removable):
            self.idle_rounds = 0
        if self._best_score is None or survey.score < self._best_score:
            survey.network = copy.deepcopy(self.network)
            earlier = [] if self._best_score is None else self._alike
            self._alike = [(r, n) for r, n in earlier if r < _ALIKE * left]
            if not self._alike or left < 0.9 * self._alike[-1][0]:
                self._alike.append((left, survey.network))
            self.best, self._best_score = Snapshot(survey, self.rung), survey.score
        return survey

    @torch.no_grad()
    def drift(self) -> float:
        """How far the fields have moved, over their spread, for little gain in the residuals."""
        if self.result is not self.best:
            return self._earlier_drift
        survey, (_, first) = self.best.survey, self._alike[0]
        x, fields = survey.pools[0].x, len(survey.spread)
        moves = (survey.network(x) - first(x))[:, :fields].std(0)  # a constant may be left free
        return float((moves / survey.unit).max())

    def survey(self, network: FieldNetwork, counts: Sequence[int]) -> Survey:
        pools = self._collocation.pools(self.terms, counts)
        return Survey(network, self.terms, pools, self.ceiling)

    def _begin(self) -> None:
        interior = self.run.settings.points or interior_count(self.terms[0], self.network.size)
        self._counts = point_counts(self.terms, interior)
        self._pool_counts = [max(_POOL * count, 64) for count in self._counts]
        self._scores: list[float] = []
        self.pieces = self._collocation.renewed(self.review(), self._counts, whole=True)

    def _record(self, loss: float, survey: Survey) -> None:
        budget, residual = self.run.budget, max(survey.removable)
        record = Record(budget.taken, budget.elapsed, loss, residual, self.network.size)
        self.run.history.append(record)

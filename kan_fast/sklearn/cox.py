"""Proportional hazards with a KAN for the log hazard. From Knottenbelt et al. (2025)."""

import copy
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from kan_fast.arguments import check_choice, check_integer, check_positive
from kan_fast.interpret.activity import scores
from kan_fast.interpret.formula import Formula
from kan_fast.interpret.from_model import additive_formula, to_formula
from kan_fast.interpret.prune import prune
from kan_fast.models.survival import TIES, concordance, cox_loss, outcomes
from kan_fast.sklearn.choice import hidden_widths, network
from kan_fast.sklearn.estimators import TableEstimator, register_estimator
from kan_fast.training.knots import follow_activations
from kan_fast.training.samples import Samples
from kan_fast.training.tables import Columns, column_names
from kan_fast.training.trainers import Newton, State
from kan_fast.training.units import with_units

_GRID = 5
_MOST_SHRINKAGE = 1.0  # idle features share this strength, and would have it flatten the others
_FUNCTIONS = "x", "x^2", "sqrt", "exp", "log", "tanh", "gaussian"
_CLOSE = 0.05  # of a curve's spread: a simpler function wins once it is this close


class CoxKAN(TableEstimator):
    """`predict` gives the log hazard ratio to the training rows' mean.

    Args:
        hidden: the widths of the hidden layers. With none, each feature has one curve.
        threshold: what moves the log hazard by less than this many standard errors of an ordinary
            coefficient is pruned; 0 keeps everything.
        ties: "efron" or "breslow".
        steps: the most Gauss-Newton steps before pruning, and again after it.

    Attributes:
        model_: the trained `KAN`, in float64 and raw units.
        support_: for each feature, whether pruning has left it.
    """

    def __init__(
        self,
        hidden: Sequence[Any] = (),
        *,
        threshold: float = 2.0,
        ties: str = "efron",
        steps: int = 40,
        random_state: Any = None,
    ) -> None:
        self.hidden, self.threshold, self.ties = hidden, threshold, ties
        self.steps, self.random_state = steps, random_state

    def fit(self, X: Any, duration: Any, event: Any = None) -> "CoxKAN":  # noqa: N803
        """With no `event`, `duration` has both as its columns, as scikit-learn's searches need."""
        check_choice("ties", self.ties, TIES)
        check_integer("steps", self.steps, 1)
        if self.threshold != 0:
            check_positive("threshold, unless it is 0,", self.threshold)
        x = torch.tensor(self._validated(X).copy())
        times, seen = outcomes(*_both(duration, event), len(x))
        if seen.sum() < 2:
            raise ValueError(f"only {int(seen.sum())} of the rows have event = 1; two are needed")
        widths = [x.shape[1], *hidden_widths(self.hidden), 1]
        options = {"enable_standalone_scale_spline": False, "base_activation": nn.Identity}
        with torch.inference_mode(False), torch.enable_grad():
            model: Any = network(widths, self._seed(), grid_size=_GRID, **options)
            unit = torch.ones_like(x[:, :1])
            with_units(model, Samples(x, 0 * unit, unit), True)
            model.output_units.scale.fill_(0.3)
            state = State(model, x.new_ones(2), None)
            self._train(state, x, times, seen)
            self._select(state, x, times, seen)
        self.model_ = model = state.model.eval()
        model.output_units.offset -= model(x).detach().mean()
        self.limits_ = torch.stack(x.aminmax(dim=0))
        return self

    @torch.no_grad()
    def predict(self, X: Any) -> ndarray:  # noqa: N803
        """Past a feature's training range, its effect stays as it is at the end of that."""
        rows, _ = self._clamped(X)
        log_hazard: ndarray = self.model_(rows)[:, 0].numpy()
        return log_hazard

    def score(self, X: Any, duration: Any, event: Any = None) -> float:  # noqa: N803
        """Harrell's concordance index."""
        return concordance(self.predict(X), *_both(duration, event))

    def formula(self, X: Any, names: Sequence[str] | None = None) -> Formula:  # noqa: N803
        """The log hazard ratio, with one function for each curve. Its `error` is from `predict`."""
        rows, _ = self._clamped(X)
        known = getattr(self, "feature_names_in_", None) if names is None else names
        labels = column_names(Columns(rows, None), known)
        if len(cast(Any, self.model_).layers) > 1:
            return to_formula(self.model_, rows, names=labels, tolerance=math.inf)
        return additive_formula(self.model_, rows.numpy(), labels, _FUNCTIONS, _CLOSE)

    def _select(self, state: State, x: Tensor, times: Tensor, seen: Tensor) -> None:
        """Prune, and train what is left."""
        errors = float(state.model(x).detach().std()) * math.sqrt(seen.sum())
        least = min(0.99 * float(each.max()) for each in scores(state.model, x).edges)
        if errors * least <= self.threshold:
            for weight in state.model.parameters():
                weight.detach().zero_()
        elif self.threshold:
            state.model = prune(state.model, x, self.threshold / errors)
            self._train(state, x, times, seen)
        self.support_ = (scores(state.model, x).inputs > 0).numpy()

    def _train(self, state: State, x: Tensor, times: Tensor, seen: Tensor) -> None:
        """Iteratively reweighted least squares, under `fit`'s smoothing."""
        recent: list[tuple[float, nn.Module]] = []
        for step in range(self.steps + 1):
            follow_activations(state.model, None, x, torch.float64)
            risks = state.model(x).detach().requires_grad_()
            loss = cox_loss(risks, times, seen, self.ties) * len(x)
            recent = [*recent[-3:], (float(loss.detach()), copy.deepcopy(state.model))]
            if step == self.steps or (step > 5 and np.ptp([value for value, _ in recent]) < 0.02):
                break
            (excess,) = torch.autograd.grad(loss, risks)  # expected events, less those seen
            # The mean of the expected and the seen: as right on average, and never near zero.
            information = (excess / 2 + seen[:, None]).clamp(min=1e-12)
            rows = Samples(x, risks.detach() - excess / information, information.sqrt())
            state.strengths[1].clamp_(max=_MOST_SHRINKAGE)
            Newton(state, rows, 0.0).round(lambda newton, blocks: newton.step(blocks), steps=1)
        state.model = min(recent, key=lambda entry: entry[0])[1]  # a deep one may swing


def _both(duration: Any, event: Any) -> tuple[Any, Any]:
    if event is not None:
        return duration, event
    if np.shape(duration)[1:] != (2,):
        raise ValueError("give duration and event, or one table with those two columns in turn")
    first, second = np.asarray(duration).T
    return first, second


register_estimator(CoxKAN)

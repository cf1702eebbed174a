"""A regressor and a classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from kan_fast.sklearn.choice import chosen_model, linear_fit
from kan_fast.storage import register
from kan_fast.training.samples import Samples, all_logits, regression_samples
from kan_fast.training.tables import as_columns

_DTYPES = {np.dtype(code).str: code for code in "?bBhHiIlLqQefdO"}  # text sizes itself
_REACH = 0.05  # of a feature's range: how far past it the curves go on


class TableEstimator(BaseEstimator):
    random_state: Any
    limits_: Tensor  # (2, features): the range that the model serves

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _clamped(self, x: Any) -> tuple[Tensor, Tensor]:
        """The rows held within `limits_`, and what that took off them."""
        check_is_fitted(self, "limits_")
        rows = torch.tensor(self._validated(x, reset=False).copy())
        inside = rows.clamp(*self.limits_)
        return inside, rows - inside

    def _validated(self, x: Any, *y: Any, **options: Any) -> Any:
        if hasattr(x, "iloc") and x.ndim == 2 and x.size:  # for errors that name the column
            as_columns(x, "X")
        checked = validate_data(self, x, *y, dtype=np.float64, ensure_all_finite=False, **options)
        as_columns(checked[0] if y else checked, "X")
        return checked


class _KANEstimator(TableEstimator):
    """
    Args:
        hidden: the widths of the hidden layers; `()` gives an additive model. By default
            straight edges, curves and a hidden layer are tried, and each must clearly do better.
        grids, sparsity, seconds: as in `kan_fast.fit`, for each network.
        steps: the most Gauss-Newton steps for each network; Adam gets thirty times as many.
        random_state: it repeats a fit, unless `seconds` cuts that short.

    Attributes:
        model_: the trained `KAN`, in float64 and raw units, for `kan_fast.plot` and the like.
    """

    def __init__(
        self,
        hidden: Sequence[Any] | None = None,
        *,
        grids: Sequence[int] | None = None,
        sparsity: float = 0.0,
        steps: int = 80,
        seconds: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.hidden, self.grids, self.sparsity = hidden, grids, sparsity
        self.steps, self.seconds, self.random_state = steps, seconds, random_state

    def _train(self, samples: Samples, outputs: int) -> None:
        self.model_ = chosen_model(samples, outputs, self._seed(), self.get_params()).eval()
        low, high = samples.x.aminmax(dim=0)
        self.limits_ = torch.stack([low - _REACH * (high - low), high + _REACH * (high - low)])
        self.slopes_ = linear_fit(samples)[0]

    @torch.no_grad()
    def _outputs(self, x: Any) -> Tensor:
        # Past their knots splines fade to zero, so from there on the linear model takes over.
        inside, beyond = self._clamped(x)
        outputs: Tensor = self.model_(inside) + beyond @ self.slopes_
        return outputs


class KANRegressor(RegressorMixin, _KANEstimator):
    __doc__ = f"Least squares, for one target or several.\n{_KANEstimator.__doc__}"

    def fit(self, X: Any, y: Any) -> "KANRegressor":  # noqa: N803
        x, y = self._validated(X, y, y_numeric=True, multi_output=True)
        self.target_axes_ = y.ndim
        samples = regression_samples(x, y, None, torch.device("cpu"))
        self._train(samples, samples.y.shape[1])
        return self

    def predict(self, X: Any) -> ndarray:  # noqa: N803
        outputs = self._outputs(X).numpy()
        return outputs[:, 0] if self.target_axes_ == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KANClassifier(ClassifierMixin, _KANEstimator):
    __doc__ = f"Cross-entropy, for two classes or more.\n{_KANEstimator.__doc__}"

    def fit(self, X: Any, y: Any) -> "KANClassifier":  # noqa: N803
        x, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}; two or more are needed")
        labels = torch.from_numpy(numbers)
        self._train(
            Samples(torch.tensor(x.copy()), labels, torch.ones(len(x))), count if count > 2 else 1
        )
        return self

    def predict_proba(self, X: Any) -> ndarray:  # noqa: N803
        return all_logits(self._outputs(X)).softmax(1).numpy()

    def predict(self, X: Any) -> ndarray:  # noqa: N803
        likeliest = self.predict_proba(X).argmax(1)
        classes: ndarray = self.classes_[likeliest]
        return classes


def _parts(estimator: TableEstimator) -> dict[str, Any]:
    check_is_fitted(estimator)
    fitted = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
    arrays = {name: fitted.pop(name) for name in list(fitted) if isinstance(fitted[name], ndarray)}
    settings = estimator.get_params()
    for key, value in settings.items():
        if np.iterable(value) and not isinstance(value, str | tuple):
            settings[key] = list(value)
    if isinstance(settings["random_state"], np.random.RandomState):
        settings["random_state"] = None
    listed = {name: (array.tolist(), array.dtype.str) for name, array in arrays.items()}
    return {"settings": settings, "fitted": fitted, "arrays": listed}


def register_estimator(kind: type[TableEstimator]) -> None:
    def build(settings: Any, fitted: Any, arrays: Any) -> TableEstimator:
        estimator: Any = kind(**settings)
        for name, (values, kind_of_values) in arrays.items():
            fitted[name] = np.array(values, dtype=_DTYPES.get(kind_of_values))
        vars(estimator).update(
            {name: value for name, value in fitted.items() if name.endswith("_")}
        )
        return estimator

    register(kind, f"sklearn.{kind.__name__}", _parts, build)


register_estimator(KANRegressor)
register_estimator(KANClassifier)

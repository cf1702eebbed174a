"""The simplest network that the validation rows call for: straight, additive or deeper."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from kan_fast.layers.network import KAN
from kan_fast.training.fit import Fit, fit_samples
from kan_fast.training.samples import Samples, split
from kan_fast.training.seeds import seeded

_HELD_OUT = 0.2
_HIDDEN, _LEAST_ROWS_FOR_HIDDEN = 8, 100
_CLEAR_LEAD = 1.3  # standard errors by which a richer model must win
_ADAM_STEPS = 30  # for each Gauss-Newton step


def chosen_model(samples: Samples, outputs: int, seed: int, settings: dict[str, Any]) -> nn.Module:
    """`settings` are an estimator's."""

    def fitted(hidden: list[Any]) -> Fit:
        model = network([samples.x.shape[1], *hidden, outputs], seed, grid_size=3)
        options = {name: settings[name] for name in ("grids", "sparsity", "seconds", "steps")}
        return fit_samples(
            model, samples, _HELD_OUT, seed, **options, adam_steps=_ADAM_STEPS, progress=False
        )

    if (hidden := settings["hidden"]) is not None:
        return fitted(hidden_widths(hidden)).model
    best, (training, held) = _straight(samples), split(samples, _HELD_OUT, seed)
    if training.size == samples.size:  # too few rows to judge a curve by
        return best
    lacks_a_class = samples.are_classes and len(training.y.unique()) < len(samples.y.unique())
    losses = held.misfit(best if lacks_a_class else _straight(training)).square().sum(1)
    for hidden in [[], [max(_HIDDEN, 2 * outputs)]][: 1 + (samples.size >= _LEAST_ROWS_FOR_HIDDEN)]:
        rival = fitted(hidden)
        leads = losses - rival.losses
        if leads.mean() > _CLEAR_LEAD * leads.std() / math.sqrt(len(leads)):
            best, losses = rival.model, rival.losses
    return best


def linear_fit(samples: Samples) -> tuple[Tensor, Tensor]:
    """Slopes (inputs, outputs) and intercepts in raw units, by ridge or logistic regression."""
    scaler = StandardScaler().fit(samples.x.numpy())
    ridge = Ridge() if samples.size < 3 else RidgeCV(np.logspace(-4, 4, 17), alpha_per_target=True)
    linear = LogisticRegression(max_iter=1000) if samples.are_classes else ridge
    linear.fit(scaler.transform(samples.x.numpy()), samples.y.numpy())
    slopes = (np.atleast_2d(linear.coef_) / scaler.scale_).T
    return torch.tensor(slopes.copy()), torch.tensor(linear.intercept_ - scaler.mean_ @ slopes)


@torch.no_grad()
def _straight(samples: Samples) -> nn.Module:
    slopes, intercepts = linear_fit(samples)
    model = network(list(slopes.shape), 0, base_activation=nn.Identity, bias=True, scale_spline=0)
    layer: Any = model.layers[0]
    layer.base.copy_(slopes)
    layer.bias.copy_(intercepts)
    return model


def hidden_widths(hidden: Any) -> list[Any]:
    """A single width stands for one layer."""
    return list(hidden) if np.iterable(hidden) else [hidden] * bool(hidden)


def network(widths: list[Any], seed: int, **options: Any) -> KAN:
    with seeded(seed, torch.device("cpu")):
        return KAN(widths, dtype=torch.float64, device="cpu", **options)

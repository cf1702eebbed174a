"""A KAN with a Gaussian over each weight. From Hassan (2024), on Blundell et al. (2015)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from kan_fast.arguments import check_integer, check_positive
from kan_fast.layers.network import KAN
from kan_fast.models.units import set_units, units_of
from kan_fast.ops.torch_state import with_weights
from kan_fast.training.tables import as_columns

_FIRST_SPREAD, _FIRST_NOISE = 0.02, 0.3  # of the prior's spread, and of the targets'
_HALVINGS = 24


class Prediction(NamedTuple):
    """(*, outputs) each. The interval is for a new observation, with its noise."""

    mean: Tensor
    low: Tensor
    high: Tensor
    spread: Tensor  # of the function alone, which more data would narrow


class BayesianKAN(nn.Module):
    """Mean-field variational inference: minimise `loss`, then `predict`.

    A call draws new weights in training mode, and takes their means otherwise. `prior` is the
    spread of a weight, times the root of its layer's inputs. Other options go to the `KAN`.
    """

    priors: Tensor  # (weights,)
    fit_refusal = (
        "fit uses least squares, which leaves a BayesianKAN's spreads and noise untrained; "
        "minimise its `.loss(x, y)` with a torch optimiser"
    )

    def __init__(self, widths: Sequence[Any], *, prior: float = 1.0, **options: Any) -> None:
        super().__init__()
        self.network = KAN(widths, **{"enable_standalone_scale_spline": False, **options})
        prior, layers = check_positive("prior", prior), list[Any](self.network.layers)
        priors = [
            weight.new_full([weight.numel()], prior / layer.in_features**0.5)
            for layer in layers
            for weight in layer.parameters()
        ]
        self.register_buffer("priors", torch.cat(priors))
        self.log_spreads = nn.Parameter((_FIRST_SPREAD * self.priors).log())
        outputs = sum(widths[-1]) if isinstance(widths[-1], list | tuple) else widths[-1]
        self.log_noise = nn.Parameter(self.priors.new_full([outputs], math.log(_FIRST_NOISE)))
        units_of(self.network, outputs)

    @property
    def noise(self) -> Tensor:
        """(outputs,): the learned standard deviation of an observation, in its units."""
        units: Any = self.network.output_units
        return self.log_noise.exp() * units.scale

    def set_units(self, x: Any, y: Any) -> "BayesianKAN":
        """Before training, from the training rows; it then takes and gives their raw units."""
        rows = as_columns(x, "x").values, as_columns(y, "y").values
        set_units(*units_of(self.network, len(self.log_noise)), *rows)
        return self

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.draw(x) if self.training else self.network(x)
        return outputs

    def draw(self, x: Tensor) -> Tensor:
        """The outputs of one network from the posterior."""
        means = self._means()
        noise = self.log_spreads.exp() * torch.randn_like(self.log_spreads)
        pairs = zip(means.items(), noise.split([m.numel() for m in means.values()]), strict=True)
        weights = {name: mean + piece.view_as(mean) for (name, mean), piece in pairs}
        outputs: Tensor
        if torch.compiler.is_dynamo_compiling():  # which traces the swap, and does not make it
            outputs = functional_call(self.network, weights, x)
        else:
            outputs = with_weights(self.network, {id(means[n]): w for n, w in weights.items()})(x)
        return outputs

    def kl(self) -> Tensor:
        """The divergence of the posterior from the prior."""
        means = torch.cat([mean.flatten() for mean in self._means().values()])
        logs = self.log_spreads - self.priors.log()
        return (((2 * logs).exp() + (means / self.priors) ** 2 - 1) / 2 - logs).sum()

    def loss(self, x: Tensor, y: Tensor, rows: int | None = None) -> Tensor:
        """Minus the evidence's lower bound, for each row. For a batch, give the `rows` in all."""
        outputs = self.draw(x)
        if y.shape != outputs.shape and (*y.shape, 1) != outputs.shape:
            raise ValueError(f"y has shape {tuple(y.shape)}, the outputs {tuple(outputs.shape)}")
        misses = (outputs - y.view_as(outputs)) / self.noise
        each = (misses.square() / 2 + self.noise.log() + math.log(2 * math.pi) / 2).sum(-1)
        return each.mean() + self.kl() / (
            each.numel() if rows is None else check_integer("rows", rows, 1)
        )

    @torch.no_grad()
    def predict(self, x: Tensor, level: float = 0.95, draws: int = 100) -> Prediction:
        """The mean, and the central interval that holds this share of new observations."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        drawn = torch.stack([self.draw(x) for _ in range(check_integer("draws", draws, 2))])
        low, high = (_quantile(drawn, self.noise, (1 + side * level) / 2) for side in (-1, 1))
        return Prediction(drawn.mean(0), low, high, drawn.std(0))

    def _means(self) -> dict[str, nn.Parameter]:
        means = dict(self.network.named_parameters())
        if sum(mean.numel() for mean in means.values()) != len(self.priors):
            raise ValueError(
                "the network was refined or pruned, so its spreads no longer match its weights; "
                "build a BayesianKAN of the new size, and train that"
            )
        return means


def _quantile(centres: Tensor, spread: Tensor, share: float) -> Tensor:
    """Of an equal mixture of Gaussians (draws, *), by bisection."""
    low, high = (
        end + spread * torch.special.ndtri(spread.new_tensor(share))
        for end in centres.aminmax(dim=0)
    )
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_above = torch.special.ndtr((middle - centres) / spread).mean(0) > share
        low, high = low.where(is_above, middle), middle.where(is_above, high)
    return (low + high) / 2

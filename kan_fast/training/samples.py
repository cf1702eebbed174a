"""Rows of data, as the blocks of residuals that an optimiser takes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.ops.jacobian import weight_jacobian
from kan_fast.training.least_squares import weight_count
from kan_fast.training.structured import Structured
from kan_fast.training.tables import as_columns, as_targets

_BLOCK_ENTRIES = 2**23  # of a block's Jacobian
_CHUNK = 2**14  # rows evaluated at a time
_MOST_HELD_OUT = 4096


class Samples(NamedTuple):
    x: Tensor  # (rows, inputs)
    y: Tensor  # (rows, outputs); or (rows,) class numbers, for outputs that are logits
    weight: Tensor  # like y: makes the residuals free of units

    @property
    def size(self) -> int:
        return len(self.x)

    @property
    def are_classes(self) -> bool:
        return not self.y.is_floating_point()

    def take(self, rows: Any) -> "Samples":
        return Samples(self.x[rows], self.y[rows], self.weight[rows])

    def in_parts(self, most: int) -> list["Samples"]:
        return [self.take(slice(first, first + most)) for first in range(0, self.size, most)]

    def residuals(self, outputs: Tensor) -> Tensor:
        """(rows, *). For classes, their squares are twice the cross-entropy."""
        outputs = outputs.reshape(self.size, -1)
        if not self.are_classes:
            return (outputs - self.y) * self.weight
        entropy = nn.functional.cross_entropy(all_logits(outputs), self.y, reduction="none")
        return (2 * entropy + 1e-12).sqrt()[:, None]

    @torch.no_grad()
    def misfit(self, model: nn.Module) -> Tensor:
        return torch.cat([part.residuals(model(part.x)) for part in self.in_parts(_CHUNK)])


def mean_and_spread(y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. A constant one gets its size as its spread, or else one."""
    shares = weight**2 / (weight**2).sum(0)
    mean = (shares * y).sum(0)
    spread = (shares * (y - mean) ** 2).sum(0).sqrt()
    return mean, spread.where(spread > 1e-14 * mean.abs(), mean.abs().where(mean != 0, 1))


def regression_samples(x: Any, y: Any, noise: Any, device: torch.device) -> Samples:
    inputs = as_columns(x, "x").values
    targets, weight = as_targets(y, noise, len(inputs))
    size = (mean_and_spread(targets, weight)[1] * weight).square().mean(0).sqrt()
    if (weight != weight[:, :1]).any():  # the noise also says how the outputs compare
        size = size.square().mean().sqrt()
    return Samples(inputs.to(device), targets.to(device), (weight / size).to(device))


def split(samples: Samples, validation: float | Samples, seed: int) -> tuple[Samples, Samples]:
    """The training rows, shuffled, and the validation rows."""
    generator = torch.Generator().manual_seed(seed)
    samples = samples.take(torch.randperm(samples.size, generator=generator, device="cpu"))
    if isinstance(validation, Samples):
        return samples, validation
    count = min(int(validation * samples.size), _MOST_HELD_OUT)
    if count < 3:  # so few would choose by chance
        return samples, samples.take(slice(_MOST_HELD_OUT))
    return samples.take(slice(count, None)), samples.take(slice(count))


def all_logits(outputs: Tensor) -> Tensor:
    """One output is the log odds of the second of two classes."""
    return outputs if outputs.shape[1] > 1 else torch.cat([torch.zeros_like(outputs), outputs], 1)


class DataBlock:
    def __init__(self, model: nn.Module, samples: Samples) -> None:
        self.model, self.samples, self.rows = model, samples, samples.y.numel()

    def residuals(self) -> Tensor:
        return self.samples.residuals(self.model(self.samples.x)).T.flatten()

    def linearize(self, jacobian: Tensor) -> Tensor:
        x, residuals = self.samples.x, self.samples.residuals
        if isinstance(self.model, Structured):
            return self.model.linearized(x, residuals, jacobian).values.flatten()
        return weight_jacobian(self.model, x, residuals=residuals, out=jacobian).values.flatten()

    def split(self, count: int) -> list["DataBlock"]:
        # Copies, since a view would be pickled with all that it is a view of.
        shares = torch.arange(self.samples.size, device="cpu").tensor_split(count)
        return [DataBlock(self.model, self.samples.take(rows)) for rows in shares if len(rows)]


def data_blocks(model: nn.Module, samples: Samples) -> list[DataBlock]:
    size = max(_BLOCK_ENTRIES // (weight_count(model) * samples.y[0].numel()), 256)
    return [DataBlock(model, part) for part in samples.in_parts(size)]

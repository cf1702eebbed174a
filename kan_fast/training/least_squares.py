"""What the optimisers here minimise: the sum of squares of some blocks of residuals."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn


class Block(Protocol):
    """Residuals that are computed together, at the parameters' present values."""

    rows: int

    def residuals(self) -> Tensor:
        """(rows,), with a graph if gradients are on."""

    def linearize(self, jacobian: Tensor) -> Tensor:
        """The residuals. Their gradients are written over `jacobian` (rows, weights)."""

    def split(self, count: int) -> Sequence["Block"]:
        """At most so many blocks of about equal work, with the same rows in all."""


class Optimiser(Protocol):
    def step(self, blocks: Sequence[Block]) -> float:
        """Move the parameters, and return the loss. The blocks may differ from step to step."""


def trainable(model: nn.Module) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def weight_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in trainable(model))


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


@torch.no_grad()
def assign(parameters: Sequence[Tensor], values: Tensor) -> None:
    pieces = values.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view_as(parameter))


def root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())

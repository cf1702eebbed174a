"""The network that stands for the fields."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.pinn.domain import Ranges, bounds
from kan_fast.training.least_squares import trainable, weight_count

_CORNER_REACH = 0.1  # of a range: where nearness is half its greatest
_STEEP_REACH = 0.03  # and where a corner doubles the slopes
_TINY = 1e-12  # keeps the direction defined at the corner itself


class Corner(NamedTuple):
    columns: tuple[int, ...]  # the two coordinates
    sides: tuple[int, ...]  # for each, 0 at its low end and 1 at its high


class Layout(NamedTuple):
    """What a body's inputs are, apart from the coordinates mapped to [-1, 1]."""

    periodic: tuple[str, ...]  # each gives its sine and cosine instead
    corners: tuple[Corner, ...] = ()  # each adds the direction from it and the nearness to it

    def column(self, ranges: Ranges, name: str) -> int:
        """The input that a coordinate gives."""
        earlier = list(ranges)[: list(ranges).index(name)]
        return len(earlier) + len(set(earlier) & set(self.periodic))

    def inputs(self, ranges: Ranges) -> int:
        return len(ranges) + len(self.periodic) + 2 * len(self.corners)


class FieldNetwork(nn.Module):
    """Coordinates to fields, both in the user's units, around a `body` that is free of units."""

    offset: Tensor
    scale: Tensor
    unit: Tensor  # the size that each field is expected to have; at first, its scale

    def __init__(
        self, body: nn.Module, ranges: Ranges, layout: Layout, offset: Tensor, scale: Tensor
    ) -> None:
        super().__init__()
        self.body, self.ranges, self.layout = body.to(offset.device), ranges, layout
        self.register_buffer("offset", offset)
        self.register_buffer("scale", scale)
        self.register_buffer("unit", scale.clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.fields(self.inputs(x))

    def fields(self, inputs: Tensor) -> Tensor:
        return self.body(inputs) * self.scale + self.offset

    def inputs(self, x: Tensor) -> Tensor:
        """(N, `layout.inputs`), each in [-1, 1]."""
        centred = self._shares(x) * 2 - 1
        if self.layout == Layout(()):
            return centred
        columns = []
        for name, column in zip(self.ranges, centred.unbind(1), strict=True):
            angle = column * torch.pi
            columns += [angle.sin(), angle.cos()] if name in self.layout.periodic else [column]
        for across, apart in self._from_corners(x):
            columns += [2 * across / apart - 1, 2 * _CORNER_REACH / (apart + _CORNER_REACH) - 1]
        return torch.stack(columns, 1)

    def steepness(self, x: Tensor) -> Tensor:
        """(N,): how many times steeper than elsewhere the corners make the fields."""
        return sum(
            (_STEEP_REACH / apart for _, apart in self._from_corners(x)), torch.ones_like(x[:, 0])
        )

    def _shares(self, x: Tensor) -> Tensor:
        low, high = bounds(self.ranges, self.offset.device)
        return (x - low) / (high - low)

    def _from_corners(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each corner, the distance from its first face, and the sum of those from both."""
        shares = self._shares(x).unbind(1) if self.layout.corners else ()
        for columns, sides in self.layout.corners:
            across, along = (
                (1 - shares[column] if side else shares[column]) + _TINY
                for column, side in zip(columns, sides, strict=True)
            )
            yield across, across + along

    def weights(self) -> list[Tensor]:
        return trainable(self)

    @property
    def size(self) -> int:
        return weight_count(self)

"""Terms at points, as the blocks of residuals that an optimiser takes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kan_fast.ops.derivatives import derivatives, remembered
from kan_fast.ops.jacobian import weight_jacobian
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.terms import Points, Term, reader
from kan_fast.training.least_squares import flattened

_BLOCK_ENTRIES, _LEAST_ROWS = 2**24, 2048  # of a block's Jacobian


class Piece(NamedTuple):
    term: Term
    points: Points
    weight: Tensor  # (residuals, N)


class Rows:
    """Weighted residuals that share one pass through the network: equally many at each point."""

    def __init__(self, network: FieldNetwork, pieces: Sequence[Piece]) -> None:
        self.network, self.pieces = network, pieces
        self.x = torch.cat([piece.points.x for piece in pieces])
        self.weight = torch.cat([piece.weight for piece in pieces], 1)
        self.wrt = sorted({partial for piece in pieces for partial in piece.term.wrt})
        self.rows = self.weight.numel()
        self._inputs = remembered(network.inputs, self.x, self.wrt)

    def residuals(self) -> Tensor:
        return self._weighted(*derivatives(self._fields, self.x, self.wrt)).T.flatten()

    def linearize(self, jacobian: Tensor) -> Tensor:
        weights = self.network.weights()
        found = weight_jacobian(self._fields, self.x, self.wrt, self._weighted, weights, jacobian)
        return found.values.flatten()

    def _fields(self, x: Tensor) -> Tensor:
        return self.network.fields(self._inputs(x))

    def _weighted(self, *partials: Tensor) -> Tensor:
        for partial in partials:
            if partial.requires_grad:  # `where(u > 0, u.sqrt(), 0)` has NaN slopes where it is flat
                partial.register_hook(_finite)
        found, values, first = dict(zip(self.wrt, partials, strict=True)), [], 0
        for term, points, _ in self.pieces:
            rows = slice(first, first := first + len(points.x))
            values.append(term.residuals(points, reader(found, rows)))
        return (torch.cat(values, 1) * self.weight).T


def _finite(slopes: Tensor | None) -> Tensor | None:
    return None if slopes is None else slopes.nan_to_num(0, 0, 0)


def in_blocks(network: FieldNetwork, pieces: Sequence[Piece]) -> list[Rows]:
    """As few blocks as can be, since a pass through a small network costs mostly its calls."""
    most_rows = max(_BLOCK_ENTRIES // network.size, _LEAST_ROWS)
    groups: list[list[Piece]] = []
    for term, points, weight in sorted(pieces, key=lambda piece: len(piece.weight)):
        step = max(most_rows // len(weight), 1)
        for first in range(0, len(points.x), step):
            rows = slice(first, first + step)
            piece = Piece(term, points.take(rows), weight[:, rows])
            held = sum(other.weight.numel() for other in groups[-1]) if groups else most_rows
            if held + piece.weight.numel() > most_rows or len(groups[-1][0].weight) != len(weight):
                groups.append([])
            groups[-1].append(piece)
    return [Rows(network, group) for group in groups]


def loss_gradient(network: FieldNetwork, pieces: Sequence[Piece]) -> Tensor:
    """Of the sum of the squared residuals, flattened."""
    with torch.enable_grad():
        loss = torch.cat([block.residuals() for block in in_blocks(network, pieces)]).square().sum()
        return flattened(torch.autograd.grad(loss, network.weights(), materialize_grads=True))

"""One term's three sums, by either of two routes."""

from typing import Any

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges
from kan_fast.backends.triton import fused, staged, tiles
from kan_fast.backends.triton.launch import Job, launch, split, tiles_in, tuned
from kan_fast.backends.triton.tiles import ON_WEIGHTS, Tile, Variant

SHORT_BATCH = 128  # up to here, folding the weights costs more than computing the basis again
WORKSPACE_BYTES = 2**27
MOST_ACCUMULATORS = 8


class Product:
    """x and its factor are (rows, in), with at least one row; a cotangent is (rows, out)."""

    def __init__(
        self,
        variant: Variant,
        edges: Edges,
        recurrence: Tensor | None,
        x: Tensor,
        factor: Tensor | None,
    ) -> None:
        self.variant, self.edges, self.recurrence = variant, edges, recurrence
        self.x, self.factor, self.rows = x, factor, x.shape[0]
        self.inputs, self.size, self.outputs = edges.coefficients.shape
        self.slots = self.size + (edges.base is not None)

    def basis(self, rows: slice | None = None) -> tuple[Tensor | None, ...]:
        """The arguments with which each kernel on the points starts."""
        x, factor = self.x, self.factor
        if rows is not None:
            x, factor = x[rows], None if factor is None else factor[rows]
        return x, factor, self.edges.grid, self.recurrence

    def unfold(self, folded: Tensor, first: int, gradients: list[Any]) -> None:
        """Writes the gradients of the inputs from `first` on, given (slots, width, out)."""
        width, (_, coefficients, scale, _) = folded.shape[1], self.edges
        operands = folded, coefficients, scale, *gradients, *coefficients.shape, first, width
        launch(staged.unfold, self.weight_programs(width), ON_WEIGHTS, *operands)

    def weight_programs(self, width: int) -> tuple[int, int]:
        return tiles_in(width, ON_WEIGHTS.inputs), tiles_in(self.outputs, ON_WEIGHTS.outputs)

    def new_gradients(self) -> list[Any]:
        return [None if w is None else w.new_empty(w.shape) for w in self.edges[1:]]


class Fused(Product):
    """The basis never leaves the chip, and is computed once for each tile of outputs."""

    def forward(self) -> Tensor:
        rows, inputs, _, outputs = sizes = self.rows, *self.edges.coefficients.shape

        def job(tile: Tile) -> Tensor:
            across = tiles_in(rows, tile.rows), tiles_in(outputs, tile.outputs)
            splits, steps = split(
                tiles_in(inputs, tile.inputs), across[0] * across[1], self.x.device
            )
            result, parts = self._sum_in_parts(splits, outputs)
            operands = *self.basis(), *self.edges[1:], result, parts, *sizes, steps, self.variant
            launch(fused.forward, (*across, splits), tile, *operands)
            return result if splits == 1 else _added(parts, result)

        return self._tuned("forward", job)

    def input_gradient(self, cotangent: Tensor) -> Tensor:
        sizes = self.rows, self.inputs, self.size, self.outputs

        def job(tile: Tile) -> Tensor:
            across = tiles_in(self.rows, tile.rows), tiles_in(self.inputs, tile.inputs)
            splits = tiles_in(self.outputs, tile.outputs)
            result, parts = self._sum_in_parts(splits, self.inputs)
            operands = *self.basis(), *self.edges[1:], cotangent, result, parts, *sizes
            launch(fused.input_gradient, (*across, splits), tile, *operands, self.variant)
            return result if splits == 1 else _added(parts, result)

        return self._tuned("input_gradient", job)

    def weight_gradient(self, cotangent: Tensor) -> list[Any]:
        rows, inputs, size, outputs = sizes = self.rows, *self.edges.coefficients.shape
        groups = tiles_in(size, MOST_ACCUMULATORS)
        # Few groups are evened out; many overlap little, and then share one compilation.
        group = tiles_in(size, groups) if groups <= 2 else MOST_ACCUMULATORS

        def job(tile: Tile) -> Tensor:
            across = tiles_in(inputs, tile.inputs) * groups, tiles_in(outputs, tile.outputs)
            splits, steps = split(tiles_in(rows, tile.rows), across[0] * across[1], self.x.device)
            parts = self.edges.grid.new_empty((splits, self.slots, inputs, outputs))
            operands = *self.basis(), cotangent, parts, *sizes, steps, group, self.variant
            launch(fused.weight_gradient, (*across, splits), tile, *operands)
            return parts[0] if splits == 1 else parts.sum(0)

        gradients = self.new_gradients()
        self.unfold(self._tuned("weight_gradient", job), 0, gradients)
        return gradients

    def _sum_in_parts(self, splits: int, columns: int) -> tuple[Tensor, Tensor]:
        result, grid = self.x.new_empty((self.rows, columns)), self.edges.grid
        # Unused parts still need a pointer of their type, so that one compilation serves.
        return result, grid if splits == 1 else grid.new_empty((splits, self.rows, columns))

    def _tuned(self, kernel: str, job: Job) -> Tensor:
        x, shape = self.x, self.edges.coefficients.shape
        choices = tiles.candidates(kernel, self.variant, self.outputs)
        present = self.factor is None, self.edges.scale is None
        key = kernel, self.variant, x.dtype, x.device, shape, present
        return tuned(job, choices, key, x.numel() * self.size, x)


class Staged(Product):
    """The basis is computed once, into a bounded workspace, for the BLAS library's product.

    A basis value costs about as much as several hundred multiply-adds on the matrix units, so
    past one tile of outputs it is cheaper to store it than to compute it again.
    """

    @property
    def width(self) -> int:
        return 16 * tiles_in(self.inputs, 16)

    def forward(self) -> Tensor:
        weights, result = self._folded(), self.x.new_empty((self.rows, self.outputs))
        for rows in self._blocks(self.rows, self.width):
            torch.mm(self._features(rows, 0, self.width), weights, out=result[rows])
        return result

    def input_gradient(self, cotangent: Tensor) -> Tensor:
        weights, result = self._folded(), self.x.new_empty(self.x.shape)
        for rows in self._blocks(self.rows, self.width):
            pulled = _product(cotangent[rows], weights.T)
            count = pulled.shape[0]
            operands = *self.basis(rows), pulled, result[rows], count, self.inputs, self.size
            self._on_points(staged.contract, count, self.width, *operands)
            del pulled  # before the next block takes its own
        return result

    def weight_gradient(self, cotangent: Tensor) -> list[Any]:
        """By blocks of inputs, so that each sum over the rows is rounded only once."""
        gradients = self.new_gradients()
        for block in self._blocks(self.width, self.rows):
            width = block.stop - block.start
            folded = _product(self._features(None, block.start, width).T, cotangent)
            self.unfold(folded.view(self.slots, width, self.outputs), block.start, gradients)
        return gradients

    def _folded(self) -> Tensor:  # (slots * width, out)
        weights = self.x.new_empty((self.slots * self.width, self.outputs))
        operands = *self.edges[1:], weights, self.inputs, self.size, self.outputs, self.width
        launch(staged.fold, self.weight_programs(self.width), ON_WEIGHTS, *operands)
        return weights

    def _features(self, rows: slice | None, first: int, width: int) -> Tensor:
        count = self.rows if rows is None else rows.stop - rows.start
        features = self.x.new_empty((count, self.slots * width))
        operands = *self.basis(rows), features, count, self.inputs, self.size, first
        self._on_points(staged.expand, count, width, *operands)
        return features

    def _on_points(self, kernel: Any, rows: int, width: int, *operands: Any) -> None:
        tile = tiles.on_points(self.variant)
        programs = tiles_in(rows, tile.rows), tiles_in(width, tile.inputs)
        launch(kernel, programs, tile, *operands, width, self.variant)

    def _blocks(self, length: int, across: int) -> list[slice]:
        """Even blocks that fit the workspace. They start on multiples of 16, to stay aligned."""
        most = max(1, WORKSPACE_BYTES // (16 * across * self.slots * self.x.element_size()))
        sixteens = tiles_in(length, 16)
        each = 16 * tiles_in(sixteens, tiles_in(sixteens, most))
        return [slice(start, min(start + each, length)) for start in range(0, length, each)]


def route(variant: Variant, x: Tensor, outputs: int) -> type[Fused] | type[Staged]:
    wide = outputs > tiles.widest(variant.arithmetic)
    return Staged if wide and x.shape[0] > SHORT_BATCH else Fused


def _added(parts: Tensor, result: Tensor) -> Tensor:
    if parts.dtype is result.dtype:
        return torch.sum(parts, 0, out=result)
    return result.copy_(parts.sum(0))


def _product(left: Tensor, right: Tensor) -> Tensor:
    """With `out`, which autocast leaves alone."""
    return torch.mm(left, right, out=left.new_empty((left.shape[0], right.shape[1])))

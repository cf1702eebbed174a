"""A record of the calls that used weights, from which each row's weight gradient follows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

# (a cotangent for each result, rows): fills rows (points, the call's weights flattened in turn).
RowWriter = Callable[[Sequence[Tensor], Tensor], None]


class Call(NamedTuple):
    weights: list[Tensor]
    results: Sequence[Tensor]
    write_rows: RowWriter


class Tape:
    """A recorded call is cut off from its weights in autograd, so any path from the outputs to a
    parameter that is left in the graph is one that the tape does not cover."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.calls: list[Call] = []
        self.rearranged = False  # whether an operation may have moved rows away from their points

    def covers(self, value: Tensor, weights: Sequence[Tensor | None]) -> bool:
        has_rows = value.ndim == 2 and len(value) == self.rows
        return has_rows and any(w is not None and w.requires_grad for w in weights)

    def record(
        self,
        compute: Callable[..., Sequence[Tensor]],
        weights: Sequence[Tensor | None],
        write_rows: RowWriter,
    ) -> Sequence[Tensor]:
        results = compute(*[w if w is None else w.detach() for w in weights])
        results = [result.requires_grad_() for result in results]
        self.calls.append(Call([w for w in weights if w is not None], results, write_rows))
        return results

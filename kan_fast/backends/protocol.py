"""The functions that each back end's package exports."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from kan_fast.backends.plan import Edges, Plan


class Backend(Protocol):
    """Kernels with no autograd of their own.

    `points` are (*, in) and `cotangents` (*, out), with one leading shape, which may be empty or
    hold no rows. All share the weights' dtype and device. Any tensor may have any strides;
    results are new and contiguous.
    """

    NAME: str
    TAKES_HALF: bool  # if false, the caller widens float16 and bfloat16 to float32

    def unavailable(self) -> str | None:
        """Why this back end cannot run on this machine, with the remedy; None if it can."""

    def describe(self) -> str:
        """What it runs on, in a few words."""

    def declines(self, x: Tensor, plan: Plan | None) -> str | None:
        """Why it cannot serve this call; None if it can. Operations with no plan pass None."""

    def run(
        self, plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        """The plan's outputs; or its inputs, then the gradients in those of coefficients, scale
        and base that are not None. `results.allocate` gives their shapes."""

    def point_gradients(
        self,
        plan: Plan,
        edges: Edges,
        points: Sequence[Tensor],
        cotangents: Sequence[Tensor],
        rows: Tensor,
    ) -> None:
        """`plan.weights` for each point apart, written over all of `rows` (points, weights).

        Its columns are coefficients, scale and base, flattened in turn. They are adjacent in
        memory, but `rows` may be a block of columns in a wider matrix.
        """

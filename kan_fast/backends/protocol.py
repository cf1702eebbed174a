"""The functions that each back end's package exports."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from kan_fast.backends.plan import Edges, Plan

PIVOT_FLOOR = 2.0**-50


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

    def spline_moments(
        self,
        degree: int,
        knots: Tensor,  # (in, size + degree + 1)
        coefficients: Tensor,  # (in, size, out)
        new_knots: Tensor,  # (in, new_size + degree + 1)
        points: Tensor,  # (in, count), ascending in each row, ties allowed; count may be 0
        masses: Tensor | None,  # (in, count); None stands for ones
    ) -> tuple[Tensor, Tensor]:
        """The normal equations for fitting the old curves at `points` with splines on `new_knots`.

        Every tensor, given or returned, is float64 and contiguous. With N the new splines of
        input i and `f[o] = sum_m coefficients[i, m, o] B_m` its old curves, summing over points:

            band[i, m, j]  = sum mass * N_m * N_(m + j)    (in, new_size, degree + 1)
            right[i, m, o] = sum mass * N_m * f[o]         (in, new_size, out)

        `band` is zero where `m + j >= new_size`. Spans are half-open, and splines are zero past
        their knots, which increase strictly. Because the points ascend, those under N_m are one
        run, found by bisection, so no atomics are needed: results repeat bit for bit. Scratch
        memory must not grow with `count * out`. Points or knots that are out of order or not
        finite may give any numbers, but no access out of bounds.
        """

    def solve_banded(self, band: Tensor, right: Tensor) -> Tensor:
        """For each input, the solution (in, size, out) of `A c = right[i]`, by `A = L D L^T`.

        `A[m, m + j] = A[m + j, m] = band[i, m, j]`, and `band` is (in, size, 2 to 8). All are
        float64 and contiguous, and the arguments are left as they were. Where a pivot `D[m]` is
        not above `PIVOT_FLOOR * A[m, m]`, zero stands for `1 / D[m]`, so that unknown comes out
        as zero and the others solve the system without it.
        """

"""Hands a plan and its tensors' addresses to the C++ kernels."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kan_fast.backends.cpu.extension import native
from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.results import allocate


def run(
    plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Tensor]:
    results = allocate(plan, edges, points[0])
    _launch(plan, edges, points, cotangents, results, 0)
    return results


def point_gradients(
    plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor], rows: Tensor
) -> None:
    _launch(plan, edges, points, cotangents, [rows], max(rows.stride(0), 1))


def _launch(
    plan: Plan,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    results: list[Tensor],
    row_stride: int,
) -> None:
    # Held in a name, so that any copies outlive the call.
    operands = [t if t is None else t.contiguous() for t in (*edges, *points, *cotangents)]
    x = points[0]
    inputs, size, outputs = edges.coefficients.shape
    _compiled(plan).run(
        [0 if t is None else t.data_ptr() for t in operands + results],
        len(points),
        len(cotangents),
        x.numel() // inputs,
        inputs,
        size,
        outputs,
        row_stride,
        x.dtype is torch.float64,
        torch.get_num_threads(),  # read each time: a forked DataLoader worker lowers it to one
    )


@cache
def _compiled(plan: Plan) -> Any:
    return native.Plan(*plan.family, plan.activation, plan.outputs, plan.inputs, plan.weights)

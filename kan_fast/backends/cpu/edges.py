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
    addresses, copies = [], []
    for tensor in (*edges, *points, *cotangents):
        if tensor is not None and not tensor.is_contiguous():
            copies.append(tensor := tensor.contiguous())  # kept until the call is over
        addresses.append(0 if tensor is None else tensor.data_ptr())
    addresses += map(Tensor.data_ptr, results)
    x = points[0]
    inputs, size, outputs = edges.coefficients.shape
    _compiled(plan).run(
        addresses,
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

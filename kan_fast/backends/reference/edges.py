"""A plan's three sums, written as they are defined."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges, Plan, Term
from kan_fast.backends.reference.curves import LinearCurves, WaveletCurves, total


def run(
    plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Tensor]:
    shape = points[0].shape
    points, cotangents = _as_rows(points), _as_rows(cotangents)
    curves = _curves(plan, edges, points[0])
    results = []
    for channel in range(plan.channels if plan.outputs else 0):
        y = curves.over_inputs(
            [(t.order, _factor(t, points)) for t in plan.outputs if t.channel == channel]
        )
        results.append(y.reshape(*shape[:-1], y.shape[1]))
    for terms in plan.inputs:
        parts = [
            _factor(t, points) * curves.over_outputs(t.order, cotangents[t.channel]) for t in terms
        ]
        results.append(total(parts).reshape(shape))
    if plan.weights:
        results += _weight_gradients(plan, curves, points, cotangents, per_point=False)
    return [result.contiguous() for result in results]


def point_gradients(
    plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor], rows: Tensor
) -> None:
    points, cotangents = _as_rows(points), _as_rows(cotangents)
    curves = _curves(plan, edges, points[0])
    gradients = _weight_gradients(plan, curves, points, cotangents, per_point=True)
    rows.copy_(torch.cat([gradient.flatten(1) for gradient in gradients], 1))


def _weight_gradients(
    plan: Plan,
    curves: LinearCurves | WaveletCurves,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    per_point: bool,
) -> list[Tensor]:
    by_term = [
        curves.weight_gradients(t.order, _factor(t, points), cotangents[t.channel], per_point)
        for t in plan.weights
    ]
    return [total(list(parts)) for parts in zip(*by_term, strict=True)]


def _curves(plan: Plan, edges: Edges, x: Tensor) -> LinearCurves | WaveletCurves:
    return (WaveletCurves if plan.family.kind == "wavelet" else LinearCurves)(plan, edges, x)


def _factor(term: Term, points: Sequence[Tensor]) -> Tensor:  # (rows, in)
    start = torch.full_like(points[0], term.multiple)
    return math.prod([points[factor] for factor in term.factors], start=start)


def _as_rows(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors]

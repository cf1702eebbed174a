"""Serves a plan term by term."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges, Plan, Term
from kan_fast.backends.precision import HALF_TYPES, in_float32, tf32_allowed
from kan_fast.backends.results import allocate
from kan_fast.backends.triton import capability, interpreting, staged
from kan_fast.backends.triton.launch import launch, tiles_in
from kan_fast.backends.triton.products import Fused, Staged, route
from kan_fast.backends.triton.tiles import PER_POINT, Arithmetic, Variant


def run(
    plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Tensor]:
    x = points[0]
    if not x.numel():
        return [result.zero_() for result in allocate(plan, edges, x)]
    if x.dtype in HALF_TYPES and not _stays_half(plan, x.dtype):
        return in_float32(run, plan, edges, points, cotangents)

    call, results = _Call(plan, edges, points, cotangents), []
    for channel in range(plan.channels if plan.outputs else 0):
        y = _total(call.product(t).forward() for t in plan.outputs if t.channel == channel)
        results.append(_shaped_like(y, x))
    for terms in plan.inputs:
        parts = (call.product(t).input_gradient(call.cotangents[t.channel]) for t in terms)
        results.append(_shaped_like(_total(parts), x))
    by_term = [call.product(t).weight_gradient(call.cotangents[t.channel]) for t in plan.weights]
    return results + [_total(parts) for parts in zip(*by_term, strict=True) if parts[0] is not None]


def point_gradients(
    plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor], rows: Tensor
) -> None:
    if not rows.numel():
        return
    if rows.dtype in HALF_TYPES:
        in_float32(point_gradients, plan, edges, points, cotangents, rows)
        return
    call, (inputs, size, outputs) = _Call(plan, edges, points, cotangents), edges.coefficients.shape
    programs = tiles_in(len(rows), PER_POINT.rows) * inputs, tiles_in(outputs, PER_POINT.outputs)
    rows.zero_()
    for term in plan.weights:
        product = call.product(term)
        operands = *product.basis(), *call.edges[1:3], call.cotangents[term.channel], rows
        sizes = len(rows), inputs, size, outputs, rows.stride(0)
        launch(staged.add_point_gradients, programs, PER_POINT, *operands, *sizes, product.variant)


class _Call:
    """A plan's operands as the kernels take them."""

    def __init__(
        self, plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> None:
        tensors: Any = [None if tensor is None else _aligned(tensor) for tensor in edges]
        self.plan, self.edges = plan, Edges(*tensors)
        self.points, self.cotangents = _as_rows(points), _as_rows(cotangents)
        self.arithmetic = _arithmetic(points[0])
        self.recurrence = None
        if plan.family.kind == "polynomial":
            self.recurrence = _recurrence(plan, edges.grid.dtype, edges.grid.device)

    def product(self, term: Term) -> Fused | Staged:
        x, factor = self.points[0], None
        if term.factors:
            first, *others = (self.points[point] for point in term.factors)
            factor = math.prod(others, start=first)
        if term.multiple != 1:
            factor = torch.full_like(x, term.multiple) if factor is None else factor * term.multiple
        variant = _variant(self.plan, term.order, self.arithmetic)
        product = route(variant, x, self.edges.coefficients.shape[2])
        return product(variant, self.edges, self.recurrence, x, factor)


@cache
def _stays_half(plan: Plan, dtype: torch.dtype) -> bool:
    """Whether half operands lose nothing but their own rounding; if not, the call is widened."""
    sums = (plan.outputs, plan.weights, *plan.inputs)
    if any(len(terms) > 1 or any(len(term.factors) > 1 for term in terms) for terms in sums):
        return False  # sums of terms, and products of factors, are formed in the operands' dtype
    if dtype is torch.bfloat16:
        return not interpreting()  # the interpreter has no bfloat16 arithmetic
    # The basis is rounded to float16, whose range a derivative or a bare polynomial can leave.
    bare = plan.family.kind == "polynomial" and plan.family.warp == "none"
    return not any(bare or term != Term(0, 0) for term in plan.outputs + plan.weights)


def _arithmetic(x: Tensor) -> Arithmetic:
    if x.dtype is torch.float64:
        return "double"
    if capability(x.device) < (8, 0):  # Triton does not use the matrix units of older GPUs
        return "single"
    if x.dtype is torch.float32:
        return "tf32" if tf32_allowed() else "single"
    return "half"


@cache
def _variant(plan: Plan, order: int, arithmetic: Arithmetic) -> Variant:
    kind, degree, _, warp, _ = plan.family
    degree = degree if kind == "spline" else 0
    return Variant(kind, degree, warp, plan.activation, order, arithmetic)


@cache
def _recurrence(plan: Plan, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copied to the device once. Its last row serves the step past the last polynomial."""
    return torch.tensor([*plan.family.recurrence, (0, 0, 0)], dtype=dtype, device=device)


def _as_rows(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [_aligned(tensor).view(-1, tensor.shape[-1]) for tensor in tensors]


def _shaped_like(rows: Tensor, x: Tensor) -> Tensor:
    """With x's leading shape, but not a view, which autograd would forbid changing in place."""
    return rows if x.ndim == 2 else rows.view(*x.shape[:-1], -1).detach()


def _aligned(tensor: Tensor) -> Tensor:
    """Contiguous and on 16 bytes: Triton would compile again for any other address."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _total(parts: Iterable[Tensor]) -> Tensor:
    rest = iter(parts)
    total = next(rest)
    for part in rest:
        total += part
    return total

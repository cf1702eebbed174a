"""Which arithmetic a call may use, and the detour through float32 for half types."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.protocol import Backend

HALF_TYPES = (torch.float16, torch.bfloat16)


def tf32_allowed() -> bool:
    """Whether torch's own float32 matrix products on a GPU may use TF32."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def cast_operands(
    edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor], *to: Any
) -> tuple[Edges, list[Tensor], list[Tensor]]:
    """Each tensor, the grid included, after `Tensor.to(*to)`."""
    cast: Any = [None if tensor is None else tensor.to(*to) for tensor in edges]
    return Edges(*cast), [p.to(*to) for p in points], [g.to(*to) for g in cotangents]


def call(backend: Backend, plan: Plan, edges: Edges, *operands: Any) -> Any:
    """`backend.run`, or its `point_gradients` if rows follow the cotangents, in any dtype."""
    kernel: Any = backend.run if len(operands) == 2 else backend.point_gradients
    if operands[0][0].dtype in HALF_TYPES and not backend.TAKES_HALF:
        return in_float32(kernel, plan, edges, *operands)
    return kernel(plan, edges, *operands)


def in_float32(
    kernel: Callable[..., Any],
    plan: Plan,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    rows: Tensor | None = None,
) -> Any:
    """A back end's `run`, or with `rows` its `point_gradients`, rounded once at the end."""
    x, operands = points[0], cast_operands(edges, points, cotangents, torch.float32)
    with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
        if rows is None:
            return [result.to(x.dtype) for result in kernel(plan, *operands)]
        wide = rows.new_empty(rows.shape, dtype=torch.float32)
        kernel(plan, *operands, wide)
    rows.copy_(wide)
    return None

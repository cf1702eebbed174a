"""The kernels read raw memory, so a layer's tensors are checked against each other on each call.

They can disagree after a user assigns to one, or passes others through `functional_call`.
"""

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges, Plan

# Each dtype that a layer can have, and that of its grid: half types would merge fine knots.
GRID_TYPES = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}


def check_edges(plan: Plan, edges: Edges, x: Tensor) -> None:
    if torch.jit.is_tracing():  # sizes are tensors there, and no kernel runs
        return
    family, activation = plan.family, plan.activation
    grid, coefficients, scale, base = edges
    shape = coefficients.shape
    if len(shape) != 3:
        raise ValueError(f"expected coefficients of shape (in, size, out), got {tuple(shape)}")
    inputs, size, outputs = shape
    dtype, device = x.dtype, x.device
    kind = family.kind
    if kind == "spline":
        columns, fits = size + family.degree + 1, size > family.degree
    elif kind == "rbf":
        columns, fits = size, size > 1
    else:
        columns, fits = 2, size == (3 if kind == "wavelet" else family.degree + 1)
    if not fits or inputs != x.shape[-1] or coefficients.dtype != dtype:
        raise ValueError(
            f"coefficients of shape {tuple(coefficients.shape)} and dtype {coefficients.dtype} do "
            f"not fit this {kind} basis and an input of shape {tuple(x.shape)} and dtype {dtype}"
        )
    if grid.shape != (inputs, columns) or grid.device != device:
        raise ValueError(
            f"expected a grid of shape {(inputs, columns)} on {device}, got {tuple(grid.shape)} "
            f"on {grid.device}; to change the number of knots, use kan_fast.refine"
        )
    if grid.dtype is not GRID_TYPES.get(dtype):
        raise TypeError(
            "a layer needs a floating-point dtype and a grid of that dtype, or of float32 for a "
            f"half type; got {dtype} and {grid.dtype}"
        )
    if (base is None) != (activation == "none"):
        raise ValueError("a layer needs base weights exactly when it has a base_activation")
    for weight in (scale, base):
        if weight is not None and (
            weight.shape != (inputs, outputs) or weight.dtype != dtype or weight.device != device
        ):
            raise ValueError(
                f"expected scale and base of shape {(inputs, outputs)}, dtype {dtype} on {device}, "
                f"got {tuple(weight.shape)}, {weight.dtype} on {weight.device}"
            )

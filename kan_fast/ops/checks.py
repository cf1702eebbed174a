"""The kernels read raw memory, so a layer's tensors are checked against each other on each call.

They can disagree after a user assigns to one, or passes others through `functional_call`.
"""

from torch import Tensor

from kan_fast.backends.plan import Activation, Edges, Family


def check_edges(family: Family, activation: Activation, edges: Edges, x: Tensor) -> None:
    grid, coefficients, scale, base = edges
    inputs, size, outputs = coefficients.shape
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
    if grid.dtype.itemsize != max(dtype.itemsize, 4) or not grid.dtype.is_floating_point:
        raise TypeError(
            f"a layer of dtype {dtype} needs a grid of that dtype, or float32 for a half type, "
            f"got {grid.dtype}"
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

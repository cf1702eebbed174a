"""Our modules, holding given tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.bases import Basis, BSpline
from kan_fast.layers.edge_module import BaseActivation
from kan_fast.layers.linear import KANLinear


def filled(kind: Any, *arguments: Any, tensors: dict[str, Tensor | None], **options: Any) -> Any:
    """A new module with copies of these tensors. It leaves torch's generator as it was."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    like = next(iter(given.values()))
    with torch.random.fork_rng(devices=[]):
        module: nn.Module = kind(*arguments, device="cpu", dtype=like.dtype, **options)
    try:
        module.load_state_dict({**module.state_dict(), **given})
    except RuntimeError as error:
        raise ValueError(f"the tensors of a layer do not fit one another: {error}") from error
    return module.to(like.device)


def kan_layer(
    basis: Basis,
    coefficients: Tensor,  # (in, size, out)
    activation: BaseActivation = None,
    **others: Tensor | None,  # any of grid, scale, base and bias
) -> KANLinear:
    layer: KANLinear = filled(
        KANLinear,
        coefficients.shape[0],
        coefficients.shape[2],
        tensors={"coefficients": coefficients, **others},
        basis=basis,
        base_activation=None if others.get("base") is None else activation,
        enable_standalone_scale_spline=others.get("scale") is not None,
        bias=others.get("bias") is not None,
    )
    return layer


def spline_layer(grid: Tensor, coefficients: Tensor, *rest: Any, **others: Any) -> KANLinear:
    size = coefficients.shape[1]
    degree = grid.shape[1] - size - 1
    # After a grid update on a constant input all its knots are equal, and its curves are zero.
    is_flat = grid[:, :1] == grid[:, -1:]
    grid = grid + is_flat * torch.linspace(-2, 2, grid.shape[1]).to(grid)
    if not (is_sound := (grid.diff() > 0).all(1)).all():
        raise ValueError(
            f"input {int(is_sound.int().argmin())} of a layer has repeated or missing knots, where "
            "the other library's splines are undefined; prune that node there, or update the grid "
            "with a larger grid_eps"
        )
    coefficients = coefficients * ~is_flat[..., None]
    return kan_layer(BSpline(size - degree, degree), coefficients, *rest, grid=grid, **others)

"""Finds the KAN layers in a model, and checks that their coefficients can be replaced."""

from torch import nn

from kan_fast.bases import BSpline
from kan_fast.layers import shards
from kan_fast.layers.edge_module import EdgeModule


def kan_layers(model: nn.Module) -> dict[EdgeModule, str]:
    """Each KAN layer in the model, once, and what to call it in a message."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a module that holds KAN layers, got {type(model).__name__}")
    layers = {
        module: f"layer {name!r}" if name else "the layer"
        for name, module in model.named_modules()
        if isinstance(module, EdgeModule)
    }
    if not layers:
        raise ValueError(f"this {type(model).__name__} holds no kan_fast layer")
    return layers


def spline_layers(model: nn.Module) -> dict[EdgeModule, str]:
    """The layers that have knots, checked to be fit for refitting."""
    layers = {k: name for k, name in kan_layers(model).items() if isinstance(k.basis, BSpline)}
    check_own_coefficients(layers)
    return layers


def check_own_coefficients(layers: dict[EdgeModule, str]) -> None:
    owners: dict[int, str] = {}
    for layer, name in layers.items():
        coefficients = layer.coefficients
        if coefficients.is_meta:
            raise ValueError(f"{name} is on the meta device, so it has no curves to keep")
        if shards.is_out_of_reach(layer):
            raise ValueError(
                f"{name} is sharded by FSDP. To move its knots, give kan_fast.update_grid the "
                "outermost module that fully_shard was applied to; refine it before sharding"
            )
        if not isinstance(coefficients, nn.Parameter):
            raise ValueError(
                f"the coefficients of {name} are computed from other tensors, so they cannot be "
                "replaced; remove the parametrization or pruning mask first"
            )
        for tensor in (coefficients, layer.grid):
            if (owner := owners.setdefault(id(tensor), name)) != name:
                raise ValueError(
                    f"{owner} and {name} share their coefficients or their grid, so refitting one "
                    "would change the other; use one layer in both places instead"
                )

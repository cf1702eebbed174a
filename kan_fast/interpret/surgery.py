"""Changes to one layer's edges and sizes, in place."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from kan_fast.layers.edits import Edge, Edits, Symbolic
from kan_fast.layers.linear import KANLinear


def edits_of(layer: KANLinear) -> tuple[Tensor, dict[Edge, Symbolic]]:
    """Copies of its mask (in, out), as booleans, and of its fixed edges."""
    if layer.edits is None:
        return torch.ones_like(layer.coefficients[:, 0], dtype=torch.bool), {}
    return layer.edits.mask > 0, layer.edits.fixed()


def present_edges(layer: KANLinear) -> Tensor:
    """(in, out): those that are learned or fixed, and not removed."""
    mask, fixed = edits_of(layer)
    for edge in fixed:
        mask[edge] = True
    return mask


def set_edits(layer: KANLinear, mask: Tensor, fixed: Mapping[Edge, Symbolic]) -> None:
    del layer.edits
    is_plain = mask.all() and not fixed
    layer.edits = None if is_plain else Edits(mask.to(layer.coefficients.dtype), fixed)


@torch.no_grad()
def add_to_bias(layer: KANLinear, shift: Tensor) -> None:
    if layer.bias is None:
        zeros = torch.zeros_like(layer.coefficients[0, 0])
        layer.bias = nn.Parameter(zeros, layer.coefficients.requires_grad)
    layer.bias.add_(shift.to(layer.bias))


def keep_only(layer: KANLinear, inputs: list[int], outputs: list[int]) -> None:
    mask, fixed = edits_of(layer)
    for name, weight in list(layer.named_parameters(recurse=False)):
        kept = weight.detach() if name == "bias" else weight.detach()[inputs]
        kept = kept if name == "denominator" else kept[..., outputs]
        setattr(layer, name, nn.Parameter(kept.contiguous(), weight.requires_grad))
    layer.grid = layer.grid[inputs]
    if isinstance(layer.grid_range[0], list):
        layer.grid_range = [layer.grid_range[number] for number in inputs]
    layer.in_features, layer.out_features = len(inputs), len(outputs)
    left = {
        (inputs.index(i), outputs.index(o)): function
        for (i, o), function in fixed.items()
        if i in inputs and o in outputs
    }
    set_edits(layer, mask[inputs][:, outputs], left)

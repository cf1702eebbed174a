"""Turns a trained model's linear layers into KAN layers."""

import copy
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.grid.passes import copied, visit_in_order
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.finding import spline_layers
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.regrid import move_knots
from kan_fast.training.seeds import seeded
from kan_fast.training.tables import first_weight


def replace_linears(model: nn.Module, example_batch: Any, **options: Any) -> nn.Module:
    """A copy that computes the same function, with a `KANLinear` for each `nn.Linear`.

    `example_batch` is a tensor, a tuple of arguments or a dict of them; the knots follow what each
    layer sees on it. Options such as `grid_size` go to the layers. A layer stays as it is if it is
    a subclass, has hooks, shares a weight, is not called, or has its weight read by other code.
    """
    first_weight(model)
    if fixed := options.keys() & {"base_activation", "bias", "device", "dtype"}:
        raise TypeError(f"each new layer takes its {min(fixed)} from the old one; leave it out")
    keywords = dict(example_batch) if isinstance(example_batch, Mapping) else {}
    arguments = example_batch if type(example_batch) is tuple else (example_batch,)
    arguments = () if keywords else arguments
    olds = [model.get_submodule(name) for name in _replaceable(model, arguments, keywords)]
    if not olds:
        raise ValueError(
            f"this {type(model).__name__} calls no plain nn.Linear on the example batch, so there "
            "is nothing to replace"
        )
    swaps = {id(old): _as_kan(old, options) for old in olds}
    swapped = copy.deepcopy(model, dict(swaps))  # which swaps every reference to each
    _leave_fused_paths(swapped)

    def visit(layer: EdgeModule, samples: Tensor) -> None:
        move_knots(layer, names[layer], samples, None, False)

    if names := {k: name for k, name in spline_layers(swapped).items() if k in swaps.values()}:
        visit_in_order(swapped, arguments, keywords, names, visit)
    return swapped


class _Watched(nn.Linear):
    was_called = is_needed = False

    def __getattr__(self, name: str) -> Any:
        self.is_needed |= name == "weight"
        return super().__getattr__(name)

    def forward(self, *arguments: Tensor, **keywords: Tensor) -> Tensor:
        self.was_called |= not self.training
        is_needed = self.is_needed or bool(keywords)
        outputs, self.is_needed = super().forward(*arguments, **keywords), is_needed
        return outputs


def _replaceable(model: nn.Module, arguments: Any, keywords: dict[str, Any]) -> list[str]:
    trial, watched = copy.deepcopy(model), {}
    _leave_fused_paths(trial)
    owners = Counter(id(w) for module in trial.modules() for w in module.parameters(recurse=False))
    for name, layer in trial.named_modules():
        has_hooks = layer._forward_hooks or layer._forward_pre_hooks
        is_own = all(owners[id(weight)] == 1 for weight in layer.parameters(recurse=False))
        if type(layer) is nn.Linear and is_own and not has_hooks:
            layer.__class__, watched[name] = _Watched, layer

    def run(is_training: bool) -> None:
        trial.train(is_training)(
            *map(copied, arguments), **{k: copied(v) for k, v in keywords.items()}
        )

    with torch.no_grad(), seeded(0, first_weight(model).device):
        try:
            run(False)
        except TypeError as error:
            raise TypeError(
                f"the model cannot take the example batch ({error}); give a tensor, a tuple of "
                "its arguments, or a dict of them"
            ) from error
        with suppress(Exception):  # training may need labels, or more rows
            run(True)
    return [name for name, layer in watched.items() if layer.was_called and not layer.is_needed]


def _leave_fused_paths(model: nn.Module) -> None:
    """At inference, torch's encoder would hand its layers' weights to one fused call."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


@torch.no_grad()
def _as_kan(linear: Any, options: dict[str, Any]) -> KANLinear:
    weight, bias = linear.weight, linear.bias
    fixed = {"base_activation": nn.Identity, "device": weight.device, "dtype": weight.dtype}
    layer: Any = KANLinear(weight.shape[1], len(weight), bias=bias is not None, **fixed, **options)
    layer.coefficients.zero_()
    layer.base.copy_(weight.T)
    layer.requires_grad_(weight.requires_grad).train(linear.training)
    layer.bias = copy.deepcopy(bias)
    return layer

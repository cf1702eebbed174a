"""What each layer sees on some rows, and how much its edges and nodes matter."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits
from kan_fast.training.structured import Structured
from kan_fast.training.tables import first_weight, input_for

_MOST_ROWS = 4096
_ENTRIES = 2**22  # of edge activations held at a time


class Activity(NamedTuple):
    """Of one layer, in float64. The scores are described under `scores`."""

    layer: KANLinear
    columns: list[int]  # the number by which users know each input
    x: Tensor  # (rows, in)
    means: Tensor  # (in, out): of the edges' activations
    edges: Tensor  # (in, out)
    nodes: Tensor  # (in,)


class Scores(NamedTuple):
    edges: list[Tensor]  # for each layer, (in, out)
    nodes: list[Tensor]  # for each layer, (in,): of the nodes that feed it
    inputs: Tensor  # of the columns of x


def scores(model: nn.Module, x: Any) -> Scores:
    """How much the outputs on x would change, over their spread, without each edge or node.

    That is the root mean square of the first-order effect of holding it at its mean.
    """
    found = activities(model, x)
    edges, nodes = [activity.edges for activity in found], [activity.nodes for activity in found]
    if (count := input_count(model)) is not None:  # inputs that were pruned score zero
        place = torch.tensor(found[0].columns, device=edges[0].device)
        for listed in (edges, nodes):
            listed[0] = (
                listed[0].new_zeros(count, *listed[0].shape[1:]).index_add(0, place, listed[0])
            )
    has_all = len(nodes[0]) == input_for(model, x).shape[-1]
    is_direct = has_all and _first_stage(model) is edge_layers(model)[0]
    return Scores(edges, nodes, nodes[0] if is_direct else _column_scores(model, x))


def _first_stage(model: nn.Module) -> nn.Module:
    """Of a chain, the first module past the units."""
    if type(model).forward not in (KAN.forward, nn.Sequential.forward):
        return model
    stages: Any = model.stages() if isinstance(model, KAN) else model
    return _first_stage(next((s for s in stages if not isinstance(s, InputUnits)), nn.Identity()))


def _column_scores(model: nn.Module, x: Any) -> Tensor:
    """From the outputs' slopes in x, whatever takes it."""
    with torch.inference_mode(False), torch.enable_grad():
        model = nn.Sequential(entrance := nn.Identity(), in_float64(model))
        ((rows, slopes),) = _traced(model, [entrance], representative(input_for(model, x)))[
            entrance
        ]
    return ((rows - rows.mean(0)) * slopes).square().mean(0).sqrt()


def edge_layers(model: nn.Module) -> list[KANLinear]:
    first_weight(model)
    if isinstance(model, Structured):
        raise TypeError(f"a {type(model).__name__} gives derivatives; pass its `.network` instead")
    layers = [module for module in model.modules() if isinstance(module, KANLinear)]
    if not layers:
        raise ValueError(f"this {type(model).__name__} holds no KANLinear")
    return layers


def input_count(model: nn.Module) -> int | None:
    """Of a network whose first stage is a `KANLinear`, which may have dropped some inputs."""
    is_direct = isinstance(model, KAN) and isinstance(model.layers[0], KANLinear)
    units: Any = model.input_units if is_direct else None
    return None if units is None else len(units.offset)


def in_float64(model: nn.Module) -> nn.Module:
    first_weight(model)
    return copy.deepcopy(model).double().eval()


def activities(model: nn.Module, x: Any) -> list[Activity]:
    """For each `KANLinear`, in the order of `model.modules()`. Their layers are copies."""
    with torch.inference_mode(False), torch.enable_grad():
        model = in_float64(model)
        layers, rows = edge_layers(model), representative(input_for(model, x))
        calls = _traced(model, layers, rows)
    found = []
    for number, layer in enumerate(layers):
        if layer not in calls:
            raise ValueError(f"the model does not call its KANLinear number {number} on this x")
        units = model.input_units if isinstance(model, KAN) and layer is model.layers[0] else None
        columns = list(range(layer.in_features)) if units is None else units.columns
        found.append(_activity(layer, columns, *map(torch.cat, zip(*calls[layer], strict=True))))
    return found


def representative(x: Tensor) -> Tensor:
    """At most a few thousand rows, among them the extremes of each column."""
    if len(x) <= _MOST_ROWS:
        return x
    chosen = torch.randperm(len(x), generator=torch.Generator().manual_seed(0), device="cpu")
    flat = x.flatten(1)
    return x[torch.cat([chosen[:_MOST_ROWS].to(x.device), flat.argmin(0), flat.argmax(0)]).unique()]


def _traced(
    model: nn.Module, layers: Sequence[nn.Module], x: Tensor
) -> dict[nn.Module, list[tuple[Tensor, Tensor]]]:
    """For each call of a layer, its inputs and the slopes of the model's outputs in its own."""
    seen: list[tuple[Any, Tensor, Tensor]] = []

    def watch(layer: Any, arguments: Any, keywords: Any, output: Tensor) -> Tensor:
        probe = torch.zeros_like(output, requires_grad=True)
        seen.append((layer, (arguments or [keywords["x"]])[0].detach().clone(), probe))
        return output + probe

    hooks = [layer.register_forward_hook(watch, with_kwargs=True) for layer in layers]
    y = model(x.clone())
    for hook in hooks:
        hook.remove()
    y = (y if isinstance(y, Tensor) else y[0]).reshape(len(x), -1)
    if not y.isfinite().all():
        raise ValueError("the model gives NaN or infinity on some rows of x; leave those out")
    spread = y.detach().std(0, correction=0)
    # With random signs, one backward pass serves any number of outputs.
    signs = torch.randint(2, y.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    seed = (2 * signs.to(y) - 1) / spread.where(spread > 0, 1)
    slopes = torch.autograd.grad((y * seed).sum(), [p for *_, p in seen], materialize_grads=True)
    calls = defaultdict(list)
    for (layer, inputs, _), slope in zip(seen, slopes, strict=True):
        pair = inputs.reshape(-1, inputs.shape[-1]), slope.reshape(-1, slope.shape[-1])
        calls[layer].append(pair)
    return calls


@torch.no_grad()
def _activity(layer: KANLinear, columns: list[int], x: Tensor, slopes: Tensor) -> Activity:
    size = max(_ENTRIES // (layer.in_features * layer.out_features), 1)

    def parts() -> Iterator[Tensor]:
        return map(layer.edge_activations, x.split(size))

    means: Any = sum(part.sum(0) for part in parts()) / len(x)
    edges, nodes = torch.zeros_like(means), torch.zeros_like(means[:, 0])
    for part, slope in zip(parts(), slopes.split(size), strict=True):
        effects = (part - means) * slope[:, None]
        edges += effects.square().sum(0)
        nodes += effects.sum(2).square().sum(0)
    return Activity(layer, columns, x, means, (edges / len(x)).sqrt(), (nodes / len(x)).sqrt())

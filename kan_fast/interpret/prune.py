"""A smaller copy of a model, without the edges and nodes that hardly matter."""

import copy
import math
import numbers
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.interpret.activity import Activity, activities, edge_layers
from kan_fast.interpret.surgery import add_to_bias, edits_of, keep_only, present_edges, set_edits
from kan_fast.layers.finding import check_own_coefficients, kan_layers
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits, Products


class _Link(NamedTuple):
    """Nodes that lie between two layers and serve nothing else."""

    before: KANLinear
    products: Products | None
    after: KANLinear

    def outputs(self, nodes: list[int]) -> list[int]:
        """Those of `before` that make these nodes."""
        if self.products is None:
            return nodes
        groups = self.products.groups()
        return [output for node in nodes for output in groups[node]]


def prune[Model: nn.Module](model: Model, x: Any, threshold: float = 0.01) -> Model:
    """A copy in which each edge and node that scores under `threshold` on x is held at its mean.

    Nodes that are left with no use go, with their weights. The copy takes the same columns.
    """
    if not isinstance(threshold, numbers.Real) or not 0 <= threshold < math.inf:
        raise ValueError(f"threshold must be a finite number from 0 up, not {threshold!r}")
    found, small = activities(model, x), copy.deepcopy(model)
    check_own_coefficients(kan_layers(small))
    by_layer, links = dict(zip(edge_layers(small), found, strict=True)), _links(small)
    kept = _surviving(by_layer, links, threshold)
    if not all(edges.any() for edges in kept.values()):
        raise ValueError(_emptied(by_layer, links, threshold))
    inputs = {layer: list(range(layer.in_features)) for layer in kept}
    outputs = {layer: list(range(layer.out_features)) for layer in kept}
    for link in links:
        inputs[link.after] = nodes = _used(kept[link.after])
        outputs[link.before] = link.outputs(nodes)
        if link.products is not None:
            _keep_nodes(link.products, nodes)
    if isinstance(small, KAN):
        _drop_inputs(small, kept, inputs)
    for layer, edges in kept.items():
        removed = present_edges(layer) & ~edges
        if removed[:, outputs[layer]].any():
            add_to_bias(layer, (by_layer[layer].means * removed).sum(0))
        mask, fixed = edits_of(layer)
        set_edits(layer, mask & edges, {edge: f for edge, f in fixed.items() if edges[edge]})
        keep_only(layer, inputs[layer], outputs[layer])
    for network in small.modules():
        if isinstance(network, KAN):
            for key in [key for key, joint in network.products.items() if not joint.arities]:
                del network.products[key]
    return small


def _links(model: nn.Module) -> list[_Link]:
    uses = Counter(module for _, module in model.named_modules(remove_duplicate=False))
    links = []
    for module in model.modules():
        is_chain = type(module).forward in (KAN.forward, nn.Sequential.forward)
        stages: Any = (module.stages() if isinstance(module, KAN) else module) if is_chain else ()
        stages = [s for s in stages if not isinstance(s, nn.Tanh | nn.Identity | nn.Dropout)]
        places = [n for n, s in enumerate(stages) if isinstance(s, KANLinear) and uses[s] == 1]
        for first, last in pairwise(places):
            between = stages[first + 1 : last]
            if not between or (len(between) == 1 and isinstance(between[0], Products)):
                links.append(_Link(stages[first], between[0] if between else None, stages[last]))
    return links


def _surviving(
    found: dict[KANLinear, Activity], links: list[_Link], threshold: float
) -> dict[KANLinear, Tensor]:
    kept = {
        layer: present_edges(layer) & (a.edges >= threshold) & (a.nodes >= threshold)[:, None]
        for layer, a in found.items()
    }
    for link in reversed(links):
        is_needed = torch.zeros_like(kept[link.before][0])
        is_needed[link.outputs(_used(kept[link.after]))] = True
        kept[link.before] &= is_needed
    return kept


def _emptied(found: dict[KANLinear, Activity], links: list[_Link], threshold: float) -> str:
    lower = threshold
    while not all(edges.any() for edges in _surviving(found, links, lower).values()) and lower:
        lower = float(f"{lower * 0.6:.1g}") if lower > 1e-12 else 0
    return (
        f"threshold={threshold:g} would remove every edge of a layer; threshold={lower:g} would "
        "leave a working model"
    )


def _used(edges: Tensor) -> list[int]:
    return edges.any(1).nonzero()[:, 0].tolist()


def _keep_nodes(joint: Products, nodes: list[int]) -> None:
    products = [node - joint.sums for node in nodes if node >= joint.sums]
    joint.sums, joint.arities = len(nodes) - len(products), [joint.arities[n] for n in products]
    if joint.bias is not None:
        joint.bias = nn.Parameter(joint.bias.detach()[products], joint.bias.requires_grad)


def _drop_inputs(
    network: KAN, kept: dict[KANLinear, Tensor], inputs: dict[KANLinear, list[int]]
) -> None:
    first = network.layers[0]
    if not isinstance(first, KANLinear) or sum(layer is first for layer in network.layers) > 1:
        return
    if len(used := _used(kept[first])) < first.in_features:
        ones = torch.ones_like(first.coefficients[:, 0, 0])
        units = network.input_units = network.input_units or InputUnits(0 * ones, ones)
        inputs[first], units.columns = used, [units.columns[number] for number in used]

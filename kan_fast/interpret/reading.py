"""A model as a formula, edge by edge."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from torch import nn

from kan_fast.formulas.curves import best_match
from kan_fast.formulas.numbers import ONE
from kan_fast.formulas.tree import PLAIN, Sum, Term, applied, column, numbers, scaled
from kan_fast.interpret.activity import Activity, activities, edge_layers
from kan_fast.interpret.surgery import edits_of
from kan_fast.interpret.symbolic import curves
from kan_fast.layers.edits import Symbolic
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits, OutputUnits, Products

MOST_EDGES = 100  # on all the paths to the outputs
_NEGLIGIBLE = 1e-3  # of the outputs: an edge may be misread by so much


class TooLongError(Exception):
    """The formula would be no shorter than the model."""


def read(model: nn.Module, x: Any, columns: int, functions: Sequence[str]) -> list[Sum]:
    """One formula for each output. Each learned curve becomes the function that matches it best."""
    stages = list(_stages(model))
    found = dict(zip(edge_layers(model), activities(model, x), strict=True))
    nodes: list[Sum] = [(column(number),) for number in range(columns)]
    for stage in stages:
        if isinstance(stage, KANLinear):
            nodes = _through_layer(nodes, found[stage], functions)
        else:
            nodes = _through(stage, nodes)
        if sum(1 for node in nodes for _ in numbers(node)) > 8 * MOST_EDGES:
            raise TooLongError
    return nodes


def _stages(model: nn.Module) -> Iterator[nn.Module]:
    if type(model) in (KAN, nn.Sequential):
        stages: Any = model.stages() if isinstance(model, KAN) else model
        for stage in stages:
            yield from _stages(stage)
    elif isinstance(model, KANLinear | InputUnits | OutputUnits | Products | nn.Linear | nn.Tanh):
        yield model
    elif not isinstance(model, nn.Identity | nn.Dropout):
        raise TypeError(
            "to_formula reads chains of KAN, KANLinear, nn.Linear and nn.Tanh, and this model "
            f"holds a {type(model).__name__}; use find_formula(x, model(x)) instead"
        )


def _through(stage: nn.Module, nodes: list[Sum]) -> list[Sum]:
    if isinstance(stage, InputUnits | OutputUnits):
        triples = zip(nodes, stage.scale.tolist(), stage.offset.tolist(), strict=True)
        if isinstance(stage, OutputUnits):
            return [_affine(*triple) for triple in triples]
        centred = [_affine(node, 1 / scale, -offset / scale) for node, scale, offset in triples]
        for number, k in enumerate(stage.squash or ()):
            if k:
                squashed = applied("arcsinh", scaled(centred[number], k))
                centred[number] = scaled((squashed,), 1 / math.asinh(k))
        return [centred[number] for number in stage.columns]
    if isinstance(stage, Products):
        factors = [[applied(PLAIN, nodes[n]) for n in group] for group in stage.groups()]
        products: list[Sum] = [(reduce(Term.times, group, Term(ONE)),) for group in factors]
        return products[: stage.sums] + _biased(products[stage.sums :], stage.bias)
    if isinstance(stage, nn.Linear):
        rows = [zip(nodes, row, strict=True) for row in stage.weight.tolist()]
        return _biased([sum((scaled(*pair) for pair in row), ()) for row in rows], stage.bias)
    return [(applied("tanh", node),) for node in nodes]


def _through_layer(nodes: list[Sum], activity: Activity, functions: Sequence[str]) -> list[Sum]:
    mask, edges = edits_of(activity.layer)
    if mask.sum() > MOST_EDGES:
        raise TooLongError
    u, v = curves(activity)
    for i, o in mask.nonzero().tolist():
        floor = float(np.clip(_NEGLIGIBLE / (float(activity.edges[i, o]) + 1e-30), 1e-6, 1))
        edges[i, o] = Symbolic(*best_match(functions, u[:, i], v[:, i, o], floor)[:5])
    outputs: list[Sum] = [() for _ in range(activity.layer.out_features)]
    for (i, o), (function, rate, shift, height, level) in sorted(edges.items()):
        outputs[o] += _affine((applied(function, _affine(nodes[i], rate, shift)),), height, level)
    return _biased(outputs, activity.layer.bias)


def _affine(node: Sum, scale: float, offset: float) -> Sum:
    return (*scaled(node, float(scale)), Term(float(offset)))


def _biased(nodes: list[Sum], bias: Any) -> list[Sum]:
    if bias is None:
        return nodes
    return [(*node, Term(value)) for node, value in zip(nodes, bias.tolist(), strict=True)]

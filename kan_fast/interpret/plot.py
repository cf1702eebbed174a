"""A picture of a network, with each edge's curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from kan_fast.extras import require
from kan_fast.interpret.activity import (
    Activity,
    activities,
    edge_layers,
    input_count,
    representative,
)
from kan_fast.interpret.surgery import edits_of, present_edges
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import Products
from kan_fast.training.tables import as_columns, column_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_EDGES, MOST_NODES = 2500, 200
_HALF = 0.4  # of an edge's box; boxes are one apart
_GAP = 1.5  # between layers
_LEARNED, _FIXED, _WIRE = "#1f4e9c", "#c2371f", "0.62"


def plot(model: nn.Module, x: Any, names: Sequence[str] | None = None) -> Figure:
    """Each layer as a grid, with a row for each input and a column for each sum.

    A box holds an edge's curve, over the inputs that it gets from x. Faint ones score low, red
    ones are fixed to a function, and pruned ones are left out.
    """
    require("matplotlib", "fit")
    from matplotlib.figure import Figure

    layers = edge_layers(model)
    edges = sum(layer.in_features * layer.out_features for layer in layers)
    nodes = sum(layer.in_features + layer.out_features for layer in layers)
    if edges > MOST_EDGES or nodes > MOST_NODES:
        raise ValueError(
            f"a plot holds at most {MOST_EDGES} edges and {MOST_NODES} nodes, and this model has "
            f"{edges} and {nodes}; prune it, or look at kan_fast.scores"
        )
    found = activities(model, x)
    labels = [str(number) for number in found[0].columns]
    if np.ndim(x) <= 2:
        given = column_names(table := as_columns(x, "x"), names)
        if len(given) == (input_count(model) or len(labels)) and _follows(found[0], table.values):
            labels = [given[number] for number in found[0].columns]
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    left = top = 0.0
    for number, (layer, activity) in enumerate(zip(layers, found, strict=True)):
        _draw_layer(axes, activity, left, top, labels if number == 0 else None)
        axes.text(left - _HALF, top - 0.95, f"layer {number}", fontsize=9, color="0.3")
        groups = _groups(model, layer)
        tops = (top + present_edges(layer).int().argmax(0)).tolist()
        bottom, right = top + layer.in_features - 1, left + layer.out_features - 1
        is_last = number + 1 == len(layers)
        is_joined = is_last or layers[number + 1].in_features == len(groups)
        first_row, next_left = bottom + 1.15, right + _GAP
        for node, group in enumerate(groups):
            row = first_row + node if is_joined else first_row
            end = right + 0.7 if is_last else next_left - 0.5
            name = ("output" if len(groups) == 1 else f"output {node}") if is_last else None
            _draw_node(
                axes, [(left + o, tops[o]) for o in group], row, end if is_joined else None, name
            )
        left, top = next_left, first_row + (0 if is_joined else 1.5)
    width = left + 0.8, -0.9 - 0.14 * min(max(map(len, labels)), 60)
    axes.set(xlim=width[::-1], ylim=(top + len(groups) - 0.4, -1.4))
    axes.set_axis_off()
    spans = np.array([width[0] - width[1], top + len(groups) + 1])
    figure.set_size_inches(*spans * np.clip(7 / spans.max(), 0.62, 1.0))
    return figure


def _follows(activity: Activity, x: Tensor) -> bool:
    """Whether each of a layer's inputs rises or falls with its own column of x, and no other."""
    order = representative(x)[:, activity.columns].argsort(0)
    if len(activity.x) < len(order):
        return False
    steps = activity.x.cpu().gather(0, order).diff(dim=0)
    return bool((steps.abs().sum(0) <= 1.001 * steps.sum(0).abs()).all())


def _groups(model: nn.Module, layer: nn.Module) -> list[range]:
    """For each node after the layer, the sums that it multiplies."""
    for network in model.modules():
        stages = list(network.stages()) if isinstance(network, KAN) else []
        if layer in stages[:-1] and isinstance(joint := stages[stages.index(layer) + 1], Products):
            return joint.groups()
    return [range(output, output + 1) for output in range(layer.out_features)]  # type: ignore[arg-type]


@torch.no_grad()
def _draw_layer(
    axes: Axes, activity: Activity, left: float, top: float, labels: list[str] | None
) -> None:
    from matplotlib.patches import Rectangle

    layer, (low, high) = activity.layer, activity.x.aminmax(dim=0)
    across = torch.linspace(0, 1, 121).to(low)
    values = layer.edge_activations(torch.lerp(low, high, across[:, None])).numpy(force=True)
    present, fixed = present_edges(layer), edits_of(layer)[1]
    strengths = (activity.edges / activity.edges.max().clamp(min=1e-300)).sqrt().clamp(min=0.12)
    for o in range(layer.out_features):
        axes.text(left + o, top - 0.55, str(o), fontsize=7, color="0.45", ha="center")
    for i in range(layer.in_features):
        row, last = top + i, max(present[i].nonzero()[:, 0].tolist(), default=-0.4)
        axes.plot([left - 0.6, left + last], [row, row], color=_WIRE, lw=0.8, zorder=1)
        if labels is not None:
            axes.text(left - 0.65, row, labels[i][:60], ha="right", va="center", parse_math=False)
    for i, o in present.nonzero().tolist():
        x, y, alpha = left + o, top + i, float(strengths[i, o])
        colour, curve = _FIXED if (i, o) in fixed else _LEARNED, values[:, i, o]
        frame = {"facecolor": "white", "edgecolor": str(0.9 - 0.6 * alpha), "lw": 0.8, "zorder": 2}
        axes.add_patch(Rectangle((x - _HALF, y - _HALF), 2 * _HALF, 2 * _HALF, **frame))  # type: ignore[arg-type]
        heights = (curve - (np.nanmax(curve) + np.nanmin(curve)) / 2) / (
            np.ptp(curve[np.isfinite(curve)]) + 1e-300
        )
        places = x + 1.7 * _HALF * (across.numpy(force=True) - 0.5)
        axes.plot(places, y - 1.6 * _HALF * heights, color=colour, alpha=alpha, lw=1.5, zorder=3)
        if (i, o) in fixed:
            style = {"fontsize": 7, "color": colour, "va": "top", "parse_math": False}
            axes.text(x + 0.05, y + _HALF + 0.02, fixed[i, o].function, style)


def _draw_node(
    axes: Axes, columns: list[tuple[float, float]], row: float, end: float | None, name: str | None
) -> None:
    """Wires down from each (x, top) to a sum or a product, and on to the right as far as `end`."""
    last = columns[-1][0]
    for x, top in columns:
        axes.plot([x, x, last], [top, row, row], color=_WIRE, lw=0.8, zorder=1)
    if end is not None:
        axes.plot([last, end], [row, row], color=_WIRE, lw=0.8, zorder=1)
    ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": "0.3"}
    sign = "+" if len(columns) == 1 else "\N{MULTIPLICATION SIGN}"
    axes.text(last, row, sign, ha="center", va="center", bbox=ring, zorder=4)
    if name is not None and end is not None:
        axes.text(end + 0.08, row, name, va="center")

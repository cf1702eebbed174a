"""Graph convolutions with KAN layers. From Kiamari, Kiamari and Krishnamachari (2024)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_choice, check_integer
from kan_fast.layers.linear import KANLinear
from kan_fast.models.common import layer_options, placed_like

ORDERS = "aggregate_first", "transform_first"


class GraphKAN(nn.Module):
    """Maps node features (nodes, widths[0]) to (nodes, widths[-1]).

    As in PyTorch Geometric's `GCNConv`, messages go from `edge_index[0]` to `edge_index[1]`, each
    node has one loop, and degrees normalise both ends. `dropout` acts on each layer's input, and
    other options go to the layers.
    """

    def __init__(
        self,
        widths: Sequence[int],
        order: str = "aggregate_first",
        *,
        dropout: float = 0.0,
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        check_choice("order", order, ORDERS)
        check_integer("the number of widths", len(widths), 2)
        options = layer_options(options)
        self.layers = nn.ModuleList(KANLinear(*pair, **options) for pair in pairwise(widths))
        self.order, self.dropout = order, nn.Dropout(dropout)
        biases = torch.zeros(sum(widths[1:]), **placed_like(options))
        self.bias = nn.Parameter(biases, requires_grad=bias)  # of each layer in turn

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if x.ndim != 2 or not x.is_floating_point() or x.layout != torch.strided:
            raise ValueError(
                f"expected x as dense floats of shape (nodes, features), got {x.dtype} of shape "
                f"{tuple(x.shape)}; use x.to_dense().float()"
            )
        (source, target), weight, loops = _normalised(x, edge_index, edge_weight)

        def aggregated(values: Tensor) -> Tensor:
            messages = values.index_select(0, source) * weight[:, None]
            return (values * loops[:, None]).index_add_(0, target, messages).to(values.dtype)

        layers: Any = self.layers
        biases = self.bias.split([layer.out_features for layer in layers])
        for layer, bias in zip(layers, biases, strict=True):
            x = self.dropout(x)
            x = aggregated(x) if self.order == "aggregate_first" else x
            # Each curve passes through the origin. Otherwise every absent word of a sparse
            # feature would act as one more bias, and together they would swamp the training.
            x = layer(x) - layer(x.new_zeros(1, x.shape[1]))
            x = (x if self.order == "aggregate_first" else aggregated(x)) + bias
        return x


def _normalised(x: Tensor, edges: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The edges, their weights (edges,), and those of the loops that are added (nodes,)."""
    if edges.ndim != 2 or len(edges) != 2 or edges.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            "edge_index must hold integers, of shape (2, edges): sources, then targets; got "
            f"{edges.dtype} of shape {tuple(edges.shape)}"
        )
    x = x[:, :0].to(torch.promote_types(x.dtype, torch.float32))  # half types count only to 256
    weight = x.new_ones(edges.shape[1]) if weight is None else weight.to(x.dtype)
    if weight.shape != edges.shape[1:]:
        raise ValueError(f"edge_weight needs shape ({edges.shape[1]},), not {tuple(weight.shape)}")
    if not torch.compiler.is_compiling() and ((edges < 0) | (edges >= len(x))).any():
        raise ValueError(
            f"edge_index names nodes from {int(edges.min())} to {int(edges.max())}, but x has "
            f"{len(x)} rows; number the nodes from 0"
        )
    source, target = edges = edges.long()
    loops = (x.new_zeros(x.shape[0]).index_add(0, target, (source == target).to(x)) == 0).to(x)
    degrees = loops.index_add(0, target, weight)
    roots = degrees.where(degrees != 0, torch.inf).rsqrt()
    return edges, roots[source] * weight * roots[target], loops * roots * roots

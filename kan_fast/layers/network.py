"""A stack of KAN layers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.layers.edge_module import BaseActivation, EdgeModule, GridRange
from kan_fast.layers.efficient_kan import MARGIN
from kan_fast.layers.finding import spline_layers
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.nodes import InputUnits, OutputUnits, Products
from kan_fast.layers.regrid import move_knots, restored_on_failure, samples_of, watching
from kan_fast.ops.torch_state import eagerly

Width = int | Sequence[int]


class KAN(nn.Module):
    """`KANLinear` layers of the widths in `layers_hidden`, from the inputs to the outputs.

    A width `[s, p]` is s sum nodes followed by p nodes that each multiply `mult_arity` sums. A
    `grid_range` with one pair per input serves the first layer, and the others get (-1, 1).
    Every other argument, such as `basis`, `bias`, `device` or `dtype`, goes to each layer.
    """

    layers: nn.ModuleList
    products: nn.ModuleDict  # by the number of the layer that they follow
    input_units: InputUnits | None  # `fit` sets these two
    output_units: OutputUnits | None

    def __init__(
        self,
        layers_hidden: Sequence[Width],
        grid_size: int | None = None,
        spline_order: int | None = None,
        scale_noise: float = 0.1,
        scale_base: float = 1.0,
        scale_spline: float = 1.0,
        base_activation: BaseActivation = nn.SiLU,
        grid_eps: float = 0.02,
        grid_range: GridRange = (-1.0, 1.0),
        *,
        mult_arity: int = 2,
        **options: Any,
    ) -> None:
        super().__init__()
        nodes = _checked_widths(layers_hidden)
        layers, joints = [], {}
        for index, (before, (sums, products)) in enumerate(pairwise(nodes)):
            if products:
                joints[index] = Products(sums, [mult_arity] * products)
            layer = KANLinear(
                sum(before),
                sums + mult_arity * products,
                grid_size,
                spline_order,
                scale_noise,
                scale_base,
                scale_spline,
                base_activation=base_activation,
                grid_eps=grid_eps,
                grid_range=grid_range,
                **options,
            )
            layers.append(layer)
            if isinstance(layer.grid_range[0], list):
                grid_range = (-1.0, 1.0)
        self._assemble(layers, joints)

    @classmethod
    def from_layers(
        cls, layers: Iterable[nn.Module], products: Mapping[int, Products] | None = None
    ) -> "KAN":
        """A network of these very layers. `products` follow the layers of those numbers."""
        network = cls.__new__(cls)
        nn.Module.__init__(network)
        network._assemble(layers, products or {})
        return network

    def _assemble(self, layers: Iterable[nn.Module], products: Mapping[int, Products]) -> None:
        self.layers = nn.ModuleList(layers)
        self.products = nn.ModuleDict({str(index): joint for index, joint in products.items()})
        self.input_units = self.output_units = None

    def stages(self) -> Iterator[nn.Module]:
        """The modules that an input passes through, in turn."""
        if self.input_units is not None:
            yield self.input_units
        for index, layer in enumerate(self.layers):
            yield layer
            if str(index) in self.products:
                yield self.products[str(index)]
        if self.output_units is not None:
            yield self.output_units

    @property
    def grid_size(self) -> Any:
        return self._edge_layers()[0].grid_size

    @property
    def spline_order(self) -> Any:
        return self._edge_layers()[0].spline_order

    def _edge_layers(self) -> list[KANLinear]:
        layers = [module for module in self.modules() if isinstance(module, KANLinear)]
        if not layers:
            raise ValueError(
                "grid_size, spline_order and regularization_loss are those of KANLinear layers, "
                "and this KAN holds none; use the basis and coefficients of its own layers"
            )
        return layers

    def forward(self, x: Tensor, update_grid: bool = False) -> Tensor:
        """With `update_grid`, each layer first moves its knots to the input that it gets."""
        if update_grid:
            return eagerly(lambda: self._moving_knots(x))
        return self._through_layers(x)

    def _through_layers(self, x: Tensor) -> Tensor:
        for stage in self.stages():
            x = stage(x)
        return x

    def _moving_knots(self, x: Tensor) -> Tensor:
        layers = spline_layers(self)

        def move(layer: EdgeModule, x: Tensor) -> None:
            if isinstance(layer, KANLinear):
                layer.update_grid(x)
            else:
                move_knots(layer, layers[layer], samples_of(layer, x), MARGIN, True)

        with restored_on_failure(layers), watching(layers, move):
            return self._through_layers(x)

    def regularization_loss(
        self, regularize_activation: float = 1.0, regularize_entropy: float = 1.0
    ) -> Tensor:
        """The sum of the layers' penalties."""
        layers = self._edge_layers()
        weights = regularize_activation, regularize_entropy
        return torch.stack([layer.regularization_loss(*weights) for layer in layers]).sum()


def _checked_widths(widths: Any) -> list[tuple[int, int]]:
    """(sum nodes, product nodes) for each width."""
    if not hasattr(widths, "__len__") or len(widths) < 2:
        raise ValueError(
            f"layers_hidden must list at least two widths, such as [2, 16, 1], not {widths!r}"
        )
    nodes = []
    for index, width in enumerate(widths):
        name = f"layers_hidden[{index}]"
        if not isinstance(width, list | tuple):
            nodes.append((check_integer(name, width, 1), 0))
            continue
        counts = [check_integer(f"each count in {name}", count, 0) for count in width]
        if len(counts) != 2 or not sum(counts) or (index == 0 and counts[1]):
            raise ValueError(
                f"{name} must be [sum nodes, product nodes], with at least one node and no "
                f"product among the inputs, not {width!r}"
            )
        nodes.append((counts[0], counts[1]))
    return nodes

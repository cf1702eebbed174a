"""Layers between an MLP and a KAN: the edges of a group of inputs share one function."""

from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Edges
from kan_fast.bases import Basis
from kan_fast.layers.edge_module import BaseActivation, EdgeModule, GridRange
from kan_fast.layers.linear import choose_basis


class KANActivation(EdgeModule):
    """A learned elementwise function, one for each of `groups` equal runs of adjacent features.

    It starts near the base activation, scaled to a mean square of one. `grid_range` is one pair,
    or one per group; the other arguments are as in `KANLinear`.
    """

    def __init__(
        self,
        features: int,
        groups: int = 1,
        *,
        grid_size: int | None = None,
        spline_order: int | None = None,
        basis: Basis | None = None,
        base_activation: BaseActivation = nn.SiLU,
        grid_eps: float = 0.02,
        grid_range: GridRange = (-1.0, 1.0),
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        features, groups = (
            check_integer("features", features, 1),
            check_integer("groups", groups, 1),
        )
        if features % groups:
            raise ValueError(f"groups must divide the {features} features evenly; got {groups}")
        basis = choose_basis(basis, grid_size, spline_order)
        super().__init__(
            groups, 1, basis, base_activation, False, grid_range, grid_eps, device, dtype
        )
        self.in_features, self.groups = features, groups
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset(1.0, 1.0 if self.base is None else 0.1, random_base=False)

    def samples(self, x: Tensor) -> Tensor:
        return x.reshape(-1, self.groups, self.in_features // self.groups).mT.flatten(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, shared = self._operands(x)
        return self._each_edge(x, Edges(*[self._per_feature(tensor) for tensor in shared]))

    def _per_feature(self, tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        return tensor.repeat_interleave(self.in_features // self.groups, 0)

    def extra_repr(self) -> str:
        return f"features={self.in_features}, groups={self.groups}, basis={self.basis!r}"


class GroupedKANLinear(nn.Module):
    """`y_o = sum_i w[o, i] f_group(i)(x_i)`: a `KANActivation`, which gets `options`, then a
    linear map. It has about as many parameters as `nn.Linear`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        groups: int = 1,
        *,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.in_features = check_integer("in_features", in_features, 1)
        self.out_features = check_integer("out_features", out_features, 1)
        self.activation = KANActivation(in_features, groups, device=device, dtype=dtype, **options)
        self.linear = nn.Linear(self.in_features, self.out_features, bias, device, dtype)
        nn.init.kaiming_uniform_(self.linear.weight, nonlinearity="linear")

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.linear(self.activation(x))
        return y

"""The KAN layer."""

import math
import numbers

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Edges
from kan_fast.bases import Basis, BSpline
from kan_fast.layers.edge_module import BaseActivation, GridRange
from kan_fast.layers.edits import Edits
from kan_fast.layers.efficient_kan import EfficientKANNames
from kan_fast.ops.contractions import edge_sum


class KANLinear(EfficientKANNames):
    """A learned function on every edge: maps (*, in_features) to (*, out_features).

    Args:
        grid_size, spline_order: intervals and degree of the default B-spline basis.
        scale_noise, scale_base, scale_spline: starting sizes. By default a standard normal input
            gives outputs of variance one, of which the curves have standard deviation
            `scale_noise`, or all when there is no base term. The other two multiply their term.
        enable_standalone_scale_spline: whether each edge learns a scale on its curve.
        base_activation: an elementwise module, its class, or None for no base term.
        grid_eps: how far `update_grid` leans from the samples' quantiles (0) to even knots (1).
        grid_range: one (low, high) pair, or one pair per input.
        basis: one of `kan_fast.bases`, in place of `grid_size` and `spline_order`.
        bias, device, dtype: as in `nn.Linear`.
    """

    bias: nn.Parameter | None
    edits: Edits | None  # set by `prune` and `fix_symbolic`

    def __init__(
        self,
        in_features: int,
        out_features: int,
        grid_size: int | None = None,
        spline_order: int | None = None,
        scale_noise: float = 0.1,
        scale_base: float = 1.0,
        scale_spline: float = 1.0,
        enable_standalone_scale_spline: bool = True,
        base_activation: BaseActivation = nn.SiLU,
        grid_eps: float = 0.02,
        grid_range: GridRange = (-1.0, 1.0),
        *,
        basis: Basis | None = None,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if isinstance(grid_size, bool):
            raise TypeError(
                f"the third argument is grid_size, not bias; write bias={grid_size} instead"
            )
        inputs = check_integer("in_features", in_features, 1)
        outputs = check_integer("out_features", out_features, 1)
        sizes = {"scale_noise": scale_noise, "scale_base": scale_base, "scale_spline": scale_spline}
        for name, size in sizes.items():
            if not isinstance(size, numbers.Real) or not math.isfinite(size):
                raise ValueError(f"{name} must be a finite number, not {size!r}")
        basis = choose_basis(basis, grid_size, spline_order)
        scaled = enable_standalone_scale_spline
        super().__init__(
            inputs, outputs, basis, base_activation, scaled, grid_range, grid_eps, device, dtype
        )
        self.in_features, self.out_features = inputs, outputs
        self.scale_noise, self.scale_base, self.scale_spline = scale_noise, scale_base, scale_spline
        self.register_parameter(
            "bias", nn.Parameter(self.coefficients.new_empty(outputs)) if bias else None
        )
        self.edits = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return to even knots over `grid_range`, and draw new weights."""
        edge = 1 / math.sqrt(self.in_features)
        curve = 1.0 if self.base is None else self.scale_noise
        base = math.sqrt(max(1 - curve**2, 0.25))
        self._reset(edge * base * self.scale_base, edge * curve * self.scale_spline)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        x, edges = self._operands(x)
        if (edits := self.edits) is not None:
            edges = edits.masked(edges)
        if activation := self._fused_activation():
            y = edge_sum(self.basis.key, activation, edges, x)
        else:
            y = self._without_overflow(self._curves_alone, x, edges)
            if edges.base is not None and self.base_activation is not None:
                y = y + self.base_activation(x) @ edges.base
        if edits is not None and edits.edges:
            y = y + edits(x)
        bias = self._weight("bias")
        return y if bias is None else y + bias.to(y.dtype)

    def edge_activations(self, x: Tensor) -> Tensor:
        """(*, in) to (*, in, out): what each edge adds to its output."""
        x, edges = self._operands(x)
        grid, coefficients, scale, base = edges if self.edits is None else self.edits.masked(edges)
        if scale is not None:
            coefficients = coefficients * scale[:, None]
        count = self.out_features
        apart = Edges(  # as a layer with one edge on each of in * out inputs
            grid.repeat_interleave(count, 0),
            coefficients.mT.reshape(-1, self.basis.size, 1),
            None,
            None if base is None else base.reshape(-1, 1),
        )
        values = self._each_edge(x.repeat_interleave(count, -1), apart)
        if self.edits is not None and self.edits.edges:
            places = torch.tensor([i * count + o for i, o in self.edits.edges], device=x.device)
            values = values.index_add(-1, places, self.edits.values(x))
        return values.unflatten(-1, (self.in_features, count))

    def _curves_alone(self, x: Tensor, edges: Edges) -> Tensor:
        grid, coefficients, scale, _ = edges
        if self.basis.family is None:
            weights = coefficients if scale is None else coefficients * scale[:, None]
            return self.basis.values(grid, x).flatten(-2) @ weights.flatten(0, 1)
        factor = None
        if self.denominator is not None:
            factor = self.basis.factor(grid, self.denominator.to(x.dtype), x)
        return edge_sum(self.basis.key, "none", edges._replace(base=None), x, factor)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"basis={self.basis!r}, bias={self.bias is not None}"
        )


def choose_basis(basis: Basis | None, grid_size: int | None, spline_order: int | None) -> Basis:
    given = {"grid_size": grid_size, "spline_order": spline_order}
    settings = {name: value for name, value in given.items() if value is not None}
    if basis is None:
        return BSpline(**settings)
    if settings:
        raise ValueError(
            f"{' and '.join(settings)} set the default B-spline basis; with basis={basis!r}, "
            "give the size to the basis instead"
        )
    return basis

"""The parameters of a set of learned one-variable functions, and the checks on their input."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Activation, Edges
from kan_fast.bases import Basis
from kan_fast.bases.basis import normal_quadrature
from kan_fast.ops import torch_state
from kan_fast.ops.checks import GRID_TYPES
from kan_fast.ops.contractions import edge_values

BaseActivation = nn.Module | type[nn.Module] | None
GridRange = Sequence[float] | Sequence[Sequence[float]] | Tensor

_FUSED: dict[type, Activation] = {nn.SiLU: "silu", nn.Identity: "identity"}


class EdgeModule(nn.Module):
    """`phi[i, o](x) = base[i, o] act(x) + scale[i, o] sum_m coefficients[i, m, o] B_m(x)`.

    Outputs lie innermost, as the kernels read them. `scale` and `base` may be None.
    """

    in_features: int
    grid: Tensor  # (inputs, *): the knots, or whatever else places the basis on each input
    coefficients: nn.Parameter
    scale: nn.Parameter | None
    base: nn.Parameter | None
    denominator: nn.Parameter | None  # (inputs, *), for a basis that learns one
    base_activation: nn.Module | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        basis: Basis,
        base_activation: BaseActivation,
        scaled: bool,
        grid_range: GridRange,
        grid_eps: float,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if not isinstance(basis, Basis):
            raise TypeError(
                f"basis must be an instance, such as Chebyshev(degree=5), not {basis!r}"
            )
        check_integer(f"{type(basis).__name__}.size", getattr(basis, "size", None), 1)
        if dtype is not None and dtype not in GRID_TYPES:
            raise TypeError(f"dtype must be a floating-point type of 16 bits or more, not {dtype}")
        if not 0 <= grid_eps <= 1:
            raise ValueError(f"grid_eps must lie between 0 and 1, not {grid_eps}")
        self.basis, self.grid_eps = basis, grid_eps
        self.grid_range = _checked_ranges(grid_range, inputs)
        self.base_activation = instantiate(base_activation, device, dtype)

        def parameter(present: bool, *shape: int) -> nn.Parameter | None:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype)) if present else None

        denominator = basis.make_denominator(inputs)
        self.register_parameter("coefficients", parameter(True, inputs, basis.size, outputs))
        self.register_parameter("scale", parameter(scaled and basis.linear, inputs, outputs))
        self.register_parameter("base", parameter(base_activation is not None, inputs, outputs))
        self.register_parameter(
            "denominator", None if denominator is None else parameter(True, *denominator.shape)
        )
        self.register_buffer("grid", None)

    @torch.no_grad()
    def _reset(self, base_spread: float, curve_spread: float, random_base: bool = True) -> None:
        """Even knots, and random edges whose two parts have these root mean squares."""
        self.grid = self._even_grid().to(self.coefficients.device)
        self.basis.draw(self.coefficients, self.grid, curve_spread)
        if self.scale is not None:
            self.scale.fill_(1)
        denominator = self.basis.make_denominator(len(self.coefficients))
        if self.denominator is not None and denominator is not None:
            self.denominator.copy_(denominator)
        if self.base is not None and self.base_activation is not None:
            x, mass = (t.to(self.base.dtype).to(self.base.device) for t in normal_quadrature())
            values = self.base_activation(x[:, None].expand(-1, self.in_features))
            mean_square = (mass * values.square().mean(1)).sum()
            unit = self.base.uniform_(-(3**0.5), 3**0.5) if random_base else self.base.fill_(1)
            unit.mul_(base_spread * torch.where(mean_square > 0, mean_square.rsqrt(), 1))

    def _even_grid(self) -> Tensor:
        ranges = torch.tensor(self.grid_range, dtype=torch.float64, device="cpu")
        grid = self.basis.make_grid(ranges.expand(len(self.coefficients), 2))
        grid = grid.to(GRID_TYPES[self.coefficients.dtype]).contiguous()
        if not (grid.isfinite().all() and (grid.diff() > 0).all()):
            raise ValueError(
                f"grid_range {self.grid_range} does not give distinct, finite knots in "
                f"{grid.dtype}; centre and scale the inputs, or pass dtype=torch.float64"
            )
        return grid

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        grid = self.grid
        super()._apply(fn, recurse)
        if self.grid.dtype.itemsize < 4:  # half types would merge fine knots
            self.grid = grid.to(self.grid.device, torch.float32)
        return self

    def samples(self, x: Tensor) -> Tensor:
        """The values that each row of the grid sees in a call on x, as (rows, inputs)."""
        return x.reshape(-1, self.in_features)

    def _fused_activation(self) -> Activation | None:
        """The kernels' name for the base activation, if one call can compute the whole edge."""
        if not self.basis.key or self._weight("denominator") is not None:
            return None
        activation = self._modules.get("base_activation")
        return "none" if activation is None else _FUSED.get(type(activation))

    def _each_edge(self, x: Tensor, edges: Edges) -> Tensor:
        """`y[..., n] = phi[n, 0](x[..., n])`, where `edges` repeat each row of the grid alike."""
        if activation := self._fused_activation():
            return edge_values(self.basis.key, activation, edges, x)
        y = self._without_overflow(self._each_curve, x, edges)
        if edges.base is not None and self.base_activation is not None:
            y = y + self.base_activation(x) * edges.base[:, 0]
        return y

    def _each_curve(self, x: Tensor, edges: Edges) -> Tensor:
        if self.basis.family is None:
            return (self.basis.values(edges.grid, x) * edges.coefficients[..., 0]).sum(-1)
        y = edge_values(self.basis.key, "none", edges._replace(base=None), x)
        if self.denominator is None:
            return y
        repeats = edges.grid.shape[0] // self.denominator.shape[0]
        denominator = self.denominator.to(x.dtype).repeat_interleave(repeats, 0)
        return y * self.basis.factor(edges.grid, denominator, x)

    def _without_overflow(
        self, curves: Callable[[Tensor, Edges], Tensor], x: Tensor, edges: Edges
    ) -> Tensor:
        """`curves(x, edges)`; in float32 for a quotient, whose two parts overflow a half type."""
        if self.denominator is None or x.dtype.itemsize >= 4 or x.device.type == "meta":
            return curves(x, edges)
        wide: list[Any] = [tensor if tensor is None else tensor.float() for tensor in edges]
        with torch.autocast(x.device.type, enabled=False):
            return curves(x.float(), Edges(*wide)).to(x.dtype)

    def _weight(self, name: str) -> Any:
        """`getattr`, several times faster unless pruning or the like has replaced the parameter."""
        parameters = self._parameters
        return parameters[name] if name in parameters else getattr(self, name)

    def _operands(self, x: Tensor) -> tuple[Tensor, Edges]:
        """The input and the layer's tensors, cast as autocast asks, and checked."""
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a tensor, got {type(x).__name__}; use torch.as_tensor")
        grid, weight = self._buffers.get("grid"), self._weight
        coefficients, scale, base = weight("coefficients"), weight("scale"), weight("base")
        if not torch.jit.is_tracing() and (not x.ndim or x.shape[-1] != self.in_features):
            raise ValueError(
                f"expected an input of shape (*, {self.in_features}), got {tuple(x.shape)}"
            )
        if x.device != coefficients.device:
            raise RuntimeError(
                f"expected an input on {coefficients.device}, like the layer, got one on "
                f"{x.device}; move one of them with .to()"
            )
        if torch_state.any_autocast():
            x, coefficients, scale, base = (_autocast(t) for t in (x, coefficients, scale, base))
        if x.dtype != coefficients.dtype:
            raise TypeError(
                f"expected an input of dtype {coefficients.dtype}, like the layer, got {x.dtype}; "
                "convert one of them with .to()"
            )
        return x, Edges(self.grid if grid is None else grid, coefficients, scale, base)


def _autocast(tensor: Any) -> Any:
    """As `nn.Linear` is treated. Done before routing, so that all back ends see one dtype."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = tensor.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensor
    return tensor.to(torch.get_autocast_dtype(device))


def _checked_ranges(grid_range: GridRange, inputs: int) -> list[Any]:
    expected = f"grid_range must be one (low, high) pair or {inputs} of them, with low < high"
    try:
        ranges = torch.as_tensor(grid_range, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}; got {grid_range!r}") from error
    if ranges.shape not in ((2,), (inputs, 2)) or not (ranges.diff() > 0).all():
        raise ValueError(f"{expected}; got {grid_range!r}")
    return ranges.tolist()


def instantiate(
    activation: BaseActivation, device: torch.device | str | None, dtype: torch.dtype | None
) -> nn.Module | None:
    if activation is None:
        return None
    module = activation() if isinstance(activation, type) else copy.deepcopy(activation)
    if not isinstance(module, nn.Module):
        raise TypeError(
            "base_activation must be an elementwise module such as nn.SiLU(), its class, or None; "
            f"got {activation!r}"
        )
    if getattr(module, "inplace", False):
        vars(module)["inplace"] = False  # the curves need the input too
    return module.to(device=device, dtype=dtype)

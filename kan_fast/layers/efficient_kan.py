"""efficient-kan's attributes, methods and state dicts, on our layout of the weights."""

from typing import Any

import torch
from torch import Tensor

from kan_fast.bases import BSpline
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.edits import Edits
from kan_fast.layers.finding import spline_layers
from kan_fast.layers.regrid import Ranks, move_knots, samples_of
from kan_fast.layers.views import permuted

MARGIN = 0.01  # how far its even knots reach past the samples

# Their name -> ours, and the permutation from their axes (outputs first) to ours.
_STATE_KEYS = {
    "spline_weight": ("coefficients", (1, 2, 0)),
    "spline_scaler": ("scale", (1, 0)),
    "base_weight": ("base", (1, 0)),
}


class EfficientKANNames(EdgeModule):
    """The weights here are views with outputs first; writing to one writes to the parameter."""

    edits: Edits | None

    @property
    def spline_weight(self) -> Tensor:
        return permuted(self.coefficients, 2, 0, 1)

    @property
    def spline_scaler(self) -> Tensor | None:
        return None if self.scale is None else permuted(self.scale, 1, 0)

    @property
    def base_weight(self) -> Tensor | None:
        return None if self.base is None else permuted(self.base, 1, 0)

    @property
    def scaled_spline_weight(self) -> Tensor:
        scaler = self.spline_scaler
        return self.spline_weight if scaler is None else self.spline_weight * scaler[..., None]

    @property
    def enable_standalone_scale_spline(self) -> bool:
        return self.scale is not None

    @property
    def grid_size(self) -> int | None:
        return self.basis.grid_size if isinstance(self.basis, BSpline) else None

    @property
    def spline_order(self) -> int | None:
        return self.basis.spline_order if isinstance(self.basis, BSpline) else None

    def b_splines(self, x: Tensor) -> Tensor:
        """Every basis function at x (*, in), as (*, in, size)."""
        return self.basis.values(self.grid, self._operands(x)[0])

    def curve2coeff(self, x: Tensor, y: Tensor) -> Tensor:
        """The least-squares coefficients (out, in, size) of curves through y (rows, in, out)."""
        inverse = torch.linalg.pinv(self.b_splines(x).transpose(0, 1))  # lstsq needs full rank
        return (inverse @ y.transpose(0, 1)).permute(2, 0, 1).contiguous()

    def update_grid(self, x: Tensor, margin: float = MARGIN, *, distributed: Ranks = True) -> None:
        """`kan_fast.update_grid` for this layer alone. A basis with no knots stays as it is."""
        if torch.compiler.is_compiling():  # which would rewrite the NumPy calls
            torch.compiler.disable(self.update_grid)(x, margin, distributed=distributed)
        elif name := spline_layers(self).get(self):
            move_knots(self, name, samples_of(self, x), margin, distributed)

    def regularization_loss(
        self, regularize_activation: float = 1.0, regularize_entropy: float = 1.0
    ) -> Tensor:
        """The sum of the edges' mean absolute coefficients, plus the entropy of their shares.

        Edges that have been removed or fixed do not count.
        """
        curve = self.coefficients if self.basis.linear else self.coefficients[:, :1]
        sizes = curve.abs().mean(1, dtype=self.grid.dtype)
        if self.edits is not None:
            sizes = sizes * self.edits.mask
        total = sizes.sum()
        shares = sizes / torch.where(total > 0, total, 1)
        entropy = -(shares * torch.where(shares > 0, shares, 1).log()).sum()
        return regularize_activation * total + regularize_entropy * entropy

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if prefix + "spline_weight" in state:
            for theirs, (ours, axes) in _STATE_KEYS.items():
                if prefix + theirs in state:
                    state[prefix + ours] = state.pop(prefix + theirs).permute(axes).contiguous()
            coefficients = state[prefix + "coefficients"]
            if self.scale is not None:
                state.setdefault(prefix + "scale", torch.ones_like(coefficients[:, 0]))
            elif prefix + "scale" in state:
                state[prefix + "coefficients"] = coefficients * state.pop(prefix + "scale")[:, None]
        super()._load_from_state_dict(state, prefix, *rest)

"""One layer's curves in a basis of another size, for each kind of basis."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from kan_fast.bases import RBF, BSpline, Polynomial
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.regrid import spline_degree
from kan_fast.ops.knots import resampled_knots
from kan_fast.ops.refit import refit, to_array

_TAIL = 3.0  # widths past the last centre, where a Gaussian has fallen to 1e-4


class Resized(NamedTuple):
    """What replaces the layer's attributes of these names. Each tensor is new."""

    basis: Any
    grid: Tensor
    coefficients: Tensor
    denominator: Tensor | None = None


def resized_splines(layer: EdgeModule, grid_size: int) -> Resized:
    knots, degree = to_array(layer.grid), spline_degree(layer)
    basis = _with_settings(layer.basis, BSpline, grid_size, degree)
    new_knots = resampled_knots(knots, degree, grid_size)
    coefficients = refit(degree, knots, layer.coefficients, new_knots)
    return Resized(basis, torch.from_numpy(new_knots).to(layer.grid.device), coefficients)


def resized_polynomials(layer: EdgeModule, degree: int) -> Resized:
    """The old polynomials are the first of the new, so the further weights are zeros."""
    old: Any = layer.basis
    basis = _with_settings(old, Polynomial, degree, squash=old.squash)
    if degree < old.degree:
        raise ValueError(
            f"refine raises a degree and keeps the function, but a layer has degree {old.degree}, "
            f"above {degree}; fit a new model of the lower degree instead"
        )
    coefficients = pad(layer.coefficients.detach(), (0, 0, 0, degree - old.degree))
    denominator: Tensor | None = layer.denominator
    if denominator is not None:
        added = basis.make_denominator(1).shape[1] - denominator.shape[1]
        denominator = pad(denominator.detach(), (0, added))
    return Resized(basis, layer.grid.clone(), coefficients, denominator)


def resized_gaussians(layer: EdgeModule, size: int) -> Resized:
    """The best fit. Narrower Gaussians have shorter tails, so their centres may reach further."""
    old, coefficients = layer.basis, layer.coefficients.detach()
    basis = _with_settings(old, RBF, size)
    # In units of the old spacing, all inputs have the same centres, and so share one fit.
    last = old.size - 1
    centres = torch.arange(old.size, dtype=torch.float64, device="cpu")
    reaches = torch.linspace(0, _TAIL, 13, dtype=torch.float64, device="cpu").tolist()
    candidates = [basis.make_grid(centres.new_tensor([[-r, last + r]]))[0] for r in reaches]
    _, transfer, new_centres = max(
        ((*_gaussian_fit(centres, new), new) for new in candidates), key=lambda fit: fit[0]
    )
    ends = layer.grid[:, [0, -1]].cpu().double()
    grid = torch.lerp(ends[:, :1], ends[:, 1:], new_centres / last).to(layer.grid)
    return Resized(basis, grid, (transfer @ coefficients.cpu().double()).to(coefficients))


def _gaussian_fit(old: Tensor, new: Tensor) -> tuple[float, Tensor]:
    """The energy of the old Gaussians that the new capture, and the (new, old) map of weights."""
    cross = _overlaps(new, old)
    transfer = torch.linalg.solve(_overlaps(new, new), cross)
    return float((cross * transfer).sum()), transfer


def _overlaps(left: Tensor, right: Tensor) -> Tensor:
    """Integrals, over sqrt(pi), of the products of two rows of Gaussians."""
    left_width, right_width = left[1] - left[0], right[1] - right[0]
    spread = left_width**2 + right_width**2
    distances = (left[:, None] - right) ** 2 / spread
    overlaps = torch.where(distances < 50, torch.exp(-distances), 0)  # denormals are slow
    return overlaps * (left_width * right_width / spread.sqrt())


def _with_settings(basis: Any, kind: Any, *arguments: Any, **keywords: Any) -> Any:
    """A copy that keeps its class and whatever a subclass has added, such as Jacobi's weights."""
    basis = copy.copy(basis)
    kind.__init__(basis, *arguments, **keywords)
    return basis

"""Coefficients that carry spline curves over to other knots."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from kan_fast.backends import selection
from kan_fast.ops.knots import Array

_LEAST_PULL = 1e-10  # where one sample weighs 1
_SUM_ROUNDING = 1e-11


def to_array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def refit(
    degree: int, knots: Array, coefficients: Tensor, new_knots: Array, ordered: Array | None = None
) -> Tensor:
    """The coefficients (in, new size, out) of the closest curves on `new_knots`.

    Closest on the samples that ascend in each row of `ordered`, if given, and otherwise over all
    the old knots, with each old interval counting alike.
    """
    # Apple GPUs have no float64.
    device = torch.device("cpu") if coefficients.is_mps else coefficients.device

    def operand(array: Array) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float64)).to(device)

    weights = coefficients.detach().to(device).double().contiguous()
    backend = selection.select(selection.forced.name, weights)
    curves = degree, operand(knots), weights, operand(new_knots)
    if ordered is None:
        points, masses = _whole_curve(knots, new_knots, degree)
        solution = backend.solve_banded(
            *backend.spline_moments(*curves, operand(points), operand(masses))
        )
    else:
        points = _gauss_points(new_knots.astype(np.float64), degree)
        prior = backend.solve_banded(*backend.spline_moments(*curves, operand(points), None))
        band, right = backend.spline_moments(*curves, operand(ordered), None)
        # The samples may leave coefficients open, so each is pulled toward the old curve's shape.
        # The pull outweighs the rounding of the sums, and that of the stored coefficients.
        diagonal = band[..., :1]
        pull = diagonal * (_SUM_ROUNDING + ordered.shape[1] * 2.0**-52)
        pull += max(_LEAST_PULL, torch.finfo(coefficients.dtype).eps ** 2 / 4)
        diagonal += pull
        solution = backend.solve_banded(band, right.addcmul(pull, prior))
        # Pulling toward that answer in turn squares the small bias that it has on the samples.
        solution = backend.solve_banded(band, right.addcmul_(pull, solution))
    if not float(solution.abs().max()) <= torch.finfo(coefficients.dtype).max:
        raise ValueError(
            f"the refitted coefficients are not finite in {coefficients.dtype}: the layer's own "
            "hold NaN or infinity, or are too large for that type"
        )
    return solution.to(coefficients.dtype).to(coefficients.device)


def _whole_curve(knots: Array, new_knots: Array, degree: int) -> tuple[Array, Array]:
    """Points and masses that integrate the product of an old spline and a new one exactly."""
    merged = np.concatenate([knots, new_knots], 1, dtype=np.float64)
    order = merged.argsort(1, kind="stable")
    rows = np.arange(len(knots))[:, None]
    breaks = merged[rows, order]
    old_span = ((order[:, :-1] < knots.shape[1]).cumsum(1) - 1).clip(0, knots.shape[1] - 2)
    widths = np.diff(merged[:, : knots.shape[1]])[rows, old_span]
    shares = np.diff(breaks) / np.where(widths > 0, widths, np.inf)  # knots may be repeated
    masses = shares[..., None] * _gauss_rule(degree)[1]
    return _gauss_points(breaks, degree), masses.reshape(len(knots), -1)


def _gauss_points(breaks: Array, degree: int) -> Array:
    start = breaks[:, :-1, None]
    return (start + (breaks[:, 1:, None] - start) * _gauss_rule(degree)[0]).reshape(len(breaks), -1)


@cache
def _gauss_rule(degree: int) -> tuple[Array, Array]:
    """Nodes and masses on (0, 1)."""
    nodes, masses = np.polynomial.legendre.leggauss(degree + 1)
    return (nodes + 1) / 2, masses / 2

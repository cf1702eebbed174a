"""Hands the tensors of a spline refit to the C++ kernels."""

import torch
from torch import Tensor

from kan_fast.backends.cpu.extension import native
from kan_fast.backends.protocol import PIVOT_FLOOR


def spline_moments(
    degree: int,
    knots: Tensor,
    coefficients: Tensor,
    new_knots: Tensor,
    points: Tensor,
    masses: Tensor | None,
) -> tuple[Tensor, Tensor]:
    inputs, size, outputs = coefficients.shape
    new_size = new_knots.shape[1] - degree - 1
    band = points.new_empty((inputs, new_size, degree + 1))
    right = points.new_empty((inputs, new_size, outputs))
    tensors = knots, coefficients, new_knots, points, masses, band, right
    native.spline_moments(
        degree,
        inputs,
        size,
        new_size,
        outputs,
        points.shape[1],
        *[0 if tensor is None else tensor.data_ptr() for tensor in tensors],
        torch.get_num_threads(),
    )
    return band, right


def solve_banded(band: Tensor, right: Tensor) -> Tensor:
    solution = torch.empty_like(right)
    addresses = band.data_ptr(), right.data_ptr(), solution.data_ptr()
    native.solve_banded(
        *band.shape, right.shape[2], PIVOT_FLOOR, *addresses, torch.get_num_threads()
    )
    return solution

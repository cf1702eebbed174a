"""The banded normal equations of a spline fit, and their solution."""

import torch
from torch import Tensor

from kan_fast.backends.protocol import PIVOT_FLOOR
from kan_fast.backends.reference.splines import local_splines

_BLOCK_ELEMENTS = 2**20


def spline_moments(
    degree: int,
    knots: Tensor,
    coefficients: Tensor,
    new_knots: Tensor,
    points: Tensor,
    masses: Tensor | None,
) -> tuple[Tensor, Tensor]:
    inputs, _, outputs = coefficients.shape
    size, alive = new_knots.shape[1] - degree - 1, degree + 1
    band, right = points.new_zeros(inputs * size, alive), points.new_zeros(inputs * size, outputs)
    each_input = torch.arange(inputs, device=points.device)[:, None]
    step = max(1, _BLOCK_ELEMENTS // (inputs * alive * max(alive, outputs)))
    for start in range(0, points.shape[1], step):
        x = points[:, start : start + step].T
        index, values = local_splines(knots, degree, x, 0)  # each (points, in, alive)
        curves = (values[..., None] * coefficients[each_input, index]).sum(2, keepdim=True)
        index, values = local_splines(new_knots, degree, x, 0)
        weighted = values if masses is None else values * masses.T[start : start + step, :, None]
        later = torch.nn.functional.pad(values, (0, degree)).unfold(2, alive, 1)
        rows = (index + each_input * size).flatten()
        band.index_put_((rows,), (weighted[..., None] * later).flatten(0, 2), accumulate=True)
        right.index_put_((rows,), (weighted[..., None] * curves).flatten(0, 2), accumulate=True)
    return band.view(inputs, size, alive), right.view(inputs, size, outputs)


def solve_banded(band: Tensor, right: Tensor) -> Tensor:
    _, size, width = band.shape
    # Rows of zeros past the end let every step take a full window.
    factors, solution = (torch.nn.functional.pad(t, (0, 0, 0, width - 1)) for t in (band, right))
    for m in range(size):
        row, below = factors[:, m], slice(m + 1, m + width)
        inverse = torch.where(row[:, :1] > PIVOT_FLOOR * band[:, m, :1], 1 / row[:, :1], 0)
        column = row[:, 1:] * inverse  # of L, under the diagonal
        shifted = torch.nn.functional.pad(row[:, 1:], (0, width - 1)).unfold(1, width, 1)
        factors[:, below] -= column[..., None] * shifted
        solution[:, below] -= column[..., None] * solution[:, m, None]
        solution[:, m] *= inverse
        row[:, 1:] = column
    for m in reversed(range(size)):
        solution[:, m] -= (factors[:, m, 1:, None] * solution[:, m + 1 : m + width]).sum(1)
    return solution[:, :size].contiguous()

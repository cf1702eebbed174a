"""The `degree + 1` B-splines that are not zero at a point, and their derivatives."""

import operator

import torch
from torch import Tensor


def find_span(knots: Tensor, x: Tensor) -> Tensor:
    """The last span whose left knot is at or below x; 0 if none. knots (in, n), x (rows, in)."""
    last = operator.index(knots.shape[1]) - 2  # a size is a tensor under jit.trace
    span = torch.zeros_like(x, dtype=torch.long)
    # Bisection by gathers, because searchsorted has no ONNX export.
    for bit in reversed(range(last.bit_length())):
        probe = (span + 2**bit).clamp(max=last)
        span = torch.where(knots.T.gather(0, probe) <= x, probe, span)
    return span


def local_splines(knots: Tensor, degree: int, x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Indices and order-th derivatives of the splines alive at x, each (rows, in, degree + 1).

    Spans are half-open. A spline that would lie off the knots gets a valid index and value zero.
    """
    last = knots.shape[1] - 1
    span = find_span(knots, x)
    inside = (x >= knots[:, 0]) & (x < knots[:, -1])
    x = torch.where(inside | x.isnan(), x, knots[:, 0])
    window = [knots.T.gather(0, (span + j).clamp(0, last)) for j in range(1 - degree, degree + 1)]

    values = [inside * float(order <= degree) + 0 * x]  # 0 * x carries NaN through
    for level in range(1, degree + 1):  # Cox-de Boor; the last `order` levels differentiate
        raised = [torch.zeros_like(x)]
        for r, value in enumerate(values):
            left, right = window[degree + r - level], window[degree + r]
            share = value / torch.where(right > left, right - left, 1)
            fall, rise = (-level, level) if level > degree - order else (right - x, x - left)
            raised[r:] = raised[r] + fall * share, rise * share
        values = raised

    index = span[..., None] + torch.arange(-degree, 1, device=x.device)
    valid = index.clamp(0, last - degree - 1)
    return valid, torch.stack(values, -1) * (index == valid)

"""The calls on which `kan-fast doctor` tries a back end."""

from collections.abc import Iterator

import torch

from kan_fast.backends.plan import Family, Plan, Term, make_plan


def edge_calls() -> Iterator[tuple[Plan, torch.dtype, int, int, int, bool, bool]]:
    """Each kernel, family and dtype at least once, as the fields of an `EdgeTrial`."""
    spline = Family("spline", 3)
    chebyshev = Family("polynomial", 3, ((1.0, 0.0, 0.0), (2.0, 0.0, 1.0), (2.0, 0.0, 1.0)), "tanh")
    value, slope = (Term(0, 0),), (Term(0, 1),)
    for family, size, outputs, dtype in (
        (spline, 8, 20, torch.float32),
        (spline, 8, 144, torch.bfloat16),
        (chebyshev, 4, 3, torch.float64),
        (Family("rbf"), 5, 20, torch.float16),
        (Family("wavelet", 2), 3, 5, torch.float32),
    ):
        layer = dtype, 6, size, outputs, family.kind != "wavelet"
        yield make_plan(family, "silu", outputs=value), *layer, False
        yield make_plan(family, "silu", inputs=(slope,), weights=value), *layer, False
    curvature = make_plan(spline, "silu", weights=(Term(0, 2, (1,)),))
    yield curvature, torch.float64, 2, 8, 3, True, True  # with a scale, and per point

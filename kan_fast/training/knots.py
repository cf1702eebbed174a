"""Where `fit` puts knots: across the activations, and closer where the error is concentrated."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from kan_fast.bases import BSpline
from kan_fast.grid.passes import visit_in_order
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.regrid import ordered_samples, set_knots, spline_degree
from kan_fast.ops.knots import Array, distinct
from kan_fast.ops.refit import to_array

_MARGIN = 0.05  # of the activations' range, on each side: other rows will reach further
_LEAST_FILL = 0.5  # of the knots' range


def trained_layers(model: nn.Module) -> list[EdgeModule]:
    layers = [module for module in model.modules() if isinstance(module, EdgeModule)]
    return [layer for layer in layers if layer.coefficients.requires_grad]


def trained_splines(model: nn.Module) -> list[EdgeModule]:
    return [layer for layer in trained_layers(model) if isinstance(layer.basis, BSpline)]


def layer_inputs(
    model: nn.Module, x: Tensor, layers: Collection[EdgeModule]
) -> dict[EdgeModule, Tensor]:
    """(rows, inputs) for each of these layers that the model calls."""
    found: dict[EdgeModule, Tensor] = {}
    if layers:
        visit_in_order(model, (x,), {}, layers, found.__setitem__)
    return found


def follow_activations(
    model: nn.Module,
    twin: nn.Module | None,  # gets the same knots
    x: Tensor,
    dtype: torch.dtype,
    errors: Tensor | None = None,
) -> None:
    """Re-place the knots that no longer suit their activations, keeping them distinct in `dtype`.

    With `errors` (rows,), each row's squared residual, all the others are graded by them.
    """
    twins = dict(zip(trained_splines(model), trained_splines(twin or model), strict=True))
    for layer, samples in layer_inputs(model, x, twins).items():
        degree = spline_degree(layer)
        inner = to_array(layer.grid)[:, degree:-degree].astype(np.float64)
        low, high = (to_array(end) for end in samples.aminmax(dim=0))
        is_cramped = (high - low < _LEAST_FILL * (inner[:, -1] - inner[:, 0])) & (high > low + 1e-6)
        stray = (low < inner[:, 0]) | (high > inner[:, -1]) | is_cramped
        if errors is None and not stray.any():
            continue
        ordered = ordered_samples(layer, "a layer", samples, False)
        for column, knots in enumerate(inner):
            if stray[column]:
                knots[:] = _covering(ordered[column], len(knots))
            elif errors is not None and len(errors) == len(samples):
                knots[:] = _graded(knots, to_array(samples[:, column]), to_array(errors))
        steps = np.arange(1, degree + 1)
        before = inner[:, :1] - np.diff(inner[:, :2]) * steps[::-1]
        after = inner[:, -1:] + np.diff(inner[:, -2:]) * steps
        precision = np.dtype(np.float64 if dtype is torch.float64 else np.float32)
        for each in {layer, twins[layer]}:
            set_knots(each, distinct(np.hstack([before, inner, after]), precision), ordered)


def _covering(ordered: Array, count: int) -> Array:
    """Half as even knots would lie, and half as the distinct values do."""
    values = np.unique(ordered).astype(np.float64)
    reach = _MARGIN * (values[-1] - values[0]) + 1e-6
    if values[-1] - values[0] <= 1e-6:
        return values[0] + np.linspace(-1, 1, count)
    places = np.concatenate([[values[0] - reach], values, [values[-1] + reach]])
    shares = np.linspace(0, 1, len(places)) + (places - places[0]) / (places[-1] - places[0])
    return np.interp(np.linspace(0, 2, count), shares, places)


def _graded(knots: Array, values: Array, errors: Array) -> Array:
    """Up to half the knots move to intervals whose error is far above the others', as at a jump."""
    spans = np.searchsorted(knots[1:-1], values)
    counts = np.bincount(spans, minlength=len(knots) - 1)
    sizes = np.sqrt(np.bincount(spans, errors, len(counts)) / counts.clip(1))
    excess = (sizes / (3 * np.median(sizes[counts > 0]) + 1e-300) - 1).clip(0) * (counts > 0)
    density = 1 + excess / max(excess.mean(), 1)
    shares = np.concatenate([[0], density.cumsum()])
    return np.interp(np.linspace(0, shares[-1], len(knots)), shares, knots)

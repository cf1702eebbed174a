"""SciPy's view of a layer's splines, and the models that the grid tests share."""

import copy

import numpy as np
import torch
from scipy.interpolate import BSpline

from kan_fast import KAN, KANLinear


def design(knots, degree, x):
    """Every spline on the knots at x, (points, size); they fade to zero across the extra knots."""
    knots, x = np.asarray(knots, dtype=float), np.asarray(x, dtype=float)
    padded = np.concatenate([knots[0] - np.ones(degree), knots, knots[-1] + np.ones(degree)])
    values = BSpline(padded, np.eye(len(padded) - degree - 1), degree, extrapolate=False)(x)
    return np.nan_to_num(values[:, degree:-degree])


def curves(layer, column, x):
    """The splines of one input at x, (points, out), before the scale."""
    weights = layer.coefficients[column].detach().double().numpy()
    return design(layer.grid[column], layer.basis.spline_order, x) @ weights


def assert_best_fit(old, new, x, slack, ratio=1.001):
    for column, points in enumerate(old.samples(x).T):
        wanted = curves(old, column, points)
        matrix = design(new.grid[column], new.basis.spline_order, points)
        best = np.linalg.norm(matrix @ np.linalg.lstsq(matrix, wanted, rcond=None)[0] - wanted)
        error = np.linalg.norm(curves(new, column, points) - wanted)
        assert error <= ratio * best + slack * len(points) ** 0.5


def assert_sound(layer):
    assert layer.coefficients.isfinite().all()
    assert layer.grid.isfinite().all()
    assert (layer.grid.diff() > 0).all()


def assert_same_state(model, state):
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())


def state_of(model):
    return copy.deepcopy(model.state_dict())


@torch.no_grad()
def change(old, new, x):
    wanted = old(x).double()
    return float((new(x) - wanted).norm() / wanted.norm())


@torch.no_grad()
def roughened(model):
    """Independent coefficients and a scale far from one, so that a wrong fit shows."""
    for name, parameter in model.named_parameters():
        if name.endswith("coefficients"):
            parameter.normal_(0, 0.5)
        elif name.endswith("scale"):
            parameter.uniform_(0.5, 2)
    return model


def rough_layer(*arguments, dtype=torch.float64, **options):
    return roughened(KANLinear(*arguments, dtype=dtype, **options))


def trained(grid_size, degree):
    """A model whose hidden activations have left `grid_range`, and its training inputs."""
    model = KAN([2, 4, 1], grid_size, degree, dtype=torch.float64)
    x = torch.rand(300, 2, dtype=torch.float64) * 2 - 1
    y = torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(60):
        optimiser.zero_grad()
        (model(x) - y).square().mean().backward()
        optimiser.step()
    assert model.layers[0](x).abs().max() > 1
    return model, x

"""The optimiser on small problems with known answers."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

from kan_fast.training import linearized
from kan_fast.training.budget import Budget
from kan_fast.training.first_order import FirstOrder, lbfgs
from kan_fast.training.levenberg_marquardt import LevenbergMarquardt


class Function:
    """A block whose residuals are `function(weights)`."""

    def __init__(self, function, weights):
        self.function, self.weights, self.rows = function, weights, len(function(weights))

    def residuals(self):
        return self.function(self.weights)

    def linearize(self, jacobian):
        jacobian.copy_(torch.autograd.functional.jacobian(self.function, self.weights))
        return self.residuals()


def minimised(functions, start, steps, metric=None):
    weights = torch.tensor(start, dtype=torch.float64)
    optimiser = LevenbergMarquardt([weights], metric)
    blocks = [Function(function, weights) for function in functions]
    return weights, [optimiser.step(blocks) for _ in range(steps)]


def decays(times, noise):
    measured = 2 * torch.exp(-times) + 0.5 * torch.exp(-4 * times) + noise
    return lambda w: w[0] * torch.exp(-w[1] * times) + w[2] * torch.exp(-w[3] * times) - measured


@pytest.mark.parametrize("kept", [True, False])
def test_blocks_reach_scipys_minimum_and_no_step_raises_the_loss(kept, monkeypatch):
    if not kept:
        monkeypatch.setattr(linearized, "KEPT_ENTRIES", 0)
    times = torch.linspace(0, 4, 30, dtype=torch.float64)
    noise, start = 1e-3 * torch.randn_like(times), [1.0, 0.5, 1.0, 6.0]
    halves = [decays(times[part], noise[part]) for part in (slice(11), slice(11, None))]
    weights, losses = minimised(halves, start, 25)
    whole = decays(times, noise)
    best = least_squares(lambda w: whole(torch.tensor(w)).numpy(), start, xtol=1e-15, ftol=1e-15)
    np.testing.assert_allclose(weights, best.x, rtol=1e-4)
    assert losses[-1] == pytest.approx(2 * best.cost, rel=1e-8)
    assert all(np.diff(losses) <= 1e-18)


def test_bending_follows_a_narrow_valley_in_few_steps():
    def valley(w):
        return torch.stack([1000 * (w[1] - w[0] ** 2), 1 - w[0]])

    weights, _ = minimised([valley], [-1.2, 1.0], 16)  # straight steps take over a hundred
    np.testing.assert_allclose(weights, [1, 1], atol=1e-8)


def test_with_more_weights_than_residuals_it_moves_least_in_the_metric():
    matrix, target = torch.randn(3, 8, dtype=torch.float64), torch.randn(3, dtype=torch.float64)
    metric = torch.arange(1.0, 9, dtype=torch.float64)
    weights, _ = minimised([lambda w: matrix @ w - target], [0.0] * 8, 12, metric)
    expected = torch.linalg.pinv(matrix / metric.sqrt()) @ target / metric.sqrt()
    torch.testing.assert_close(weights, expected)


def test_it_steps_around_nan_and_reports_a_nan_start():
    weights, _ = minimised([lambda w: w.log() + 5], [10.0], 30)
    assert weights.item() == pytest.approx(math.exp(-5))
    weights, losses = minimised([lambda w: w.log()], [-1.0], 1)
    assert math.isnan(losses[0])
    assert weights.item() == -1


def test_an_interruption_leaves_no_trial_point():
    weights = torch.ones(1, dtype=torch.float64)

    def impatient(w):
        if w.item() != 1:
            raise KeyboardInterrupt
        return w - 3

    with pytest.raises(KeyboardInterrupt):
        LevenbergMarquardt([weights]).step([Function(impatient, weights)])
    assert weights.item() == 1


@pytest.mark.parametrize("limits", [(0, None), (-1, None), (math.nan, None), (None, 0), ("1", 1)])
def test_a_budget_must_be_positive(limits):
    with pytest.raises(ValueError, match="must be"):
        Budget(*limits)


def test_lbfgs_backs_off_from_nan():
    weight = torch.tensor([0.5], dtype=torch.float64, requires_grad=True)

    class Root:
        def residuals(self):
            return 10 * (weight.sqrt() - 0.1)

    optimiser = FirstOrder(lbfgs([weight]))  # whose first trial is at -0.5
    for _ in range(20):
        optimiser.step([Root()])
    assert weight.item() == pytest.approx(0.01)

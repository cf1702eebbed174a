import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from kan_fast import KAN, KANLinear, derivatives, fit
from kan_fast.bases import Chebyshev, Wavelet
from kan_fast.training import course
from kan_fast.training.levenberg_marquardt import LevenbergMarquardt
from tests.support import PATHS, assert_agree


def uniform(*shape):
    return torch.rand(shape, dtype=torch.float64) * 2 - 1


def law(x):
    return torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:2] ** 2)


def error(model, x, y):
    with torch.no_grad():
        return float((model(x) - y).norm() / (y - y.mean(0)).norm())


def test_the_error_falls_as_the_fourth_power_of_the_grid():
    x, fresh, model, errors = uniform(3000, 2), uniform(500, 2), KAN([2, 1, 1]).double(), []
    for size in (10, 20, 40):
        model = fit(model, x, law(x), grids=(size,), steps=80).model
        errors.append(error(model, fresh, law(fresh)))
    assert errors[2] < errors[1] / 10 < errors[0] / 100 < 1e-5


def test_it_leaves_the_model_and_the_generator_alone_and_repeats():
    model, x = KAN([2, 3, 1]), uniform(300, 2)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    first, second = (fit(model, x, law(x), grids=(5, 10), steps=40) for _ in range(2))
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert (first.model.grid_size, first.model(x).dtype) == (10, torch.float32)
    assert first.history[-1].step <= 40


@pytest.mark.parametrize("basis", [None, Chebyshev(7)])
def test_raw_units_fit_as_well_and_keep_their_derivatives(basis):
    offset, scale = torch.tensor([[1e5, 0], [2e3, 1e-6]], dtype=torch.float64)
    x, fresh = uniform(600, 2), 0.9 * uniform(200, 2)
    model = KAN([2, 3, 1], basis=basis, dtype=torch.float64)
    found = fit(model, x * scale + offset, 300 + 1e-3 * law(x), steps=80).model
    assert error(found, fresh * scale + offset, 300 + 1e-3 * law(fresh)) < 2e-3
    (slope,) = derivatives(found, fresh * scale + offset, [(1,)])
    assert_agree(slope, 2e3 * fresh[:, 1:] * law(fresh), 0.05)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_keep_the_units(dtype):
    x = uniform(200, 1)
    model = fit(KAN([1, 1]), 1e5 + 10 * x, x.sin(), grids=(), steps=8).model.to(dtype)
    assert model(1e5 + 10 * x).dtype is dtype
    assert error(model, 1e5 + 10 * x, x.sin()) < 0.05


def test_noise_is_not_fitted():
    x, fresh = uniform(200, 2), 0.95 * uniform(500, 2)
    y = law(x) + 0.1 * law(x).std() * torch.randn(200, 1)
    found = fit(KAN([2, 5, 1]), x, y, grids=(5, 10, 20), steps=200)
    assert error(found.model, fresh, law(fresh)) < 0.08


def test_rows_count_by_their_noise():
    x, noise = uniform(400, 1), torch.where(torch.arange(400) % 2 == 0, 1e-3, 10.0)
    y = torch.sin(3 * x) + (noise * torch.randn(400))[:, None]
    assert (
        error(fit(KANLinear(1, 1), x, y, noise=noise, steps=60).model, x, torch.sin(3 * x)) < 3e-3
    )


def test_noise_that_follows_the_size_of_each_output():
    x = uniform(500, 2)
    y = torch.stack([(3 * x[:, 0] + x[:, 1]).exp(), 1e-4 * x.sum(1).exp()], 1)
    model = fit(KAN([2, 3, 2]), x, y, noise=y[:, 0], grids=(5, 10), steps=100).model
    assert (model(x) / y - 1).abs().median(0).values.max() < 5e-3


def test_skewed_columns():
    x, fresh = uniform(600, 2), 0.9 * uniform(200, 2)
    decades = fit(KAN([1, 1]), 10 ** (4 * x[:, 0]), x[:, 0], steps=100).model
    assert error(decades, 10 ** (4 * fresh[:, :1]), fresh[:, :1]) < 1e-3
    y, x[5, 0] = x.sin().sum(1), 1e6
    wild = fit(KAN([2, 3, 1]), x, y, steps=150).model
    assert error(wild, fresh, fresh.sin().sum(1, keepdim=True)) < 1e-2


def test_a_wrapped_model_gets_new_units_in_place_of_its_old_ones():
    x = uniform(300, 1)
    model = fit(KANLinear(1, 1), 1e5 + 1e4 * x, 1e4 * x.sin(), steps=20).model
    model = fit(model, x, 1e-3 * x.cos(), steps=20).model
    assert error(model, x, 1e-3 * x.cos()) < 1e-3
    assert isinstance(model.model, KANLinear)


def test_other_units_and_too_little_precision():
    x = uniform(300, 1)
    model = fit(KAN([1, 1]), x, 1e7 + x.sin(), steps=20).model
    assert error(model, x, 1e7 + x.sin()) < 1e-3
    model = fit(model, 1e5 + 1e4 * x, 1e-6 * x.cos(), steps=20).model
    assert error(model, 1e5 + 1e4 * x, 1e-6 * x.cos()) < 1e-3


def test_knots_gather_at_a_jump():
    x = torch.linspace(-1, 1, 2000, dtype=torch.float64)[:, None]
    y = torch.sin(5 * x) + 3 * (x > 0.3)
    found = fit(KAN([1, 1]).double(), x, y, validation=0, grids=(10, 20, 40, 80, 160), steps=60)
    assert error(found.model, x, y) < 2e-3


@pytest.mark.parametrize("basis", PATHS.values(), ids=PATHS)
@pytest.mark.parametrize("sparsity", [0, 1e-4])
def test_every_kind_of_layer_and_several_outputs(basis, sparsity):
    x = uniform(200, 2)
    y = torch.stack([x[:, 0] ** 2 + x[:, 1], 1e4 * x[:, 1].sin()], 1)
    steps = 500 if sparsity and isinstance(basis, Wavelet) else 30
    found = fit(KAN([2, 3, 2], basis=basis), x, y, sparsity=sparsity, steps=steps)
    assert found.error < 0.1


def test_adam_serves_any_module():
    x = uniform(1000, 2)
    model = nn.Sequential(KANLinear(2, 8), nn.LayerNorm(8), nn.Dropout(0.01), nn.Linear(8, 1))
    found = fit(model, 50 * x, law(x), optimizer="adam", steps=600)
    assert error(found.model.eval(), 50 * x, law(x)) < 0.1


def test_a_trained_model_goes_on_from_where_it_is():
    model, x = KAN([2, 3, 1], dtype=torch.float64), uniform(200, 2)
    model.layers[0].requires_grad_(False)
    found = fit(model, x, 1.01 * model(x).detach(), grids=(), steps=10)
    assert found.history[0].validation_error < 0.1
    torch.testing.assert_close(found.model.layers[0].state_dict(), model.layers[0].state_dict())


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_awkward_columns(rows):
    x = torch.cat([uniform(rows, 1), torch.full((rows, 1), 7.0), uniform(rows, 1).sign()], 1)
    found = fit(KAN([3, 2, 1]), x, x[:, 0] + x[:, 2], steps=40)
    assert (found.model(x)[:, 0] - x[:, 0] - x[:, 2]).abs().max() < 0.2


def test_an_interruption_gives_the_best_so_far(monkeypatch):
    step, calls = LevenbergMarquardt.step, iter(range(7))

    def interrupted(self, blocks):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(self, blocks)

    monkeypatch.setattr(LevenbergMarquardt, "step", interrupted)
    x = uniform(200, 2)
    found = fit(KAN([2, 3, 1]), x, law(x), steps=50)
    assert found.status == "interrupted"
    assert error(found.model, x, law(x)) < 0.3


@pytest.mark.parametrize("optimizer", ["lm", "adam"])
def test_nan_gives_the_best_so_far(optimizer, monkeypatch):
    step, calls = course.Course._step, iter(range(5 if optimizer == "lm" else 60))

    def spoilt(self, optimiser, blocks):
        if next(calls, None) is None:
            next(blocks[0].model.parameters()).detach().fill_(torch.nan)
        return step(self, optimiser, blocks)

    monkeypatch.setattr(course.Course, "_step", spoilt)
    x = uniform(200, 1)
    found = fit(KAN([1, 1]), x, (9 * x).sin(), optimizer=optimizer, steps=100)
    assert found.status == "NaN or infinite residuals"
    assert error(found.model, x, (9 * x).sin()) < 1


def test_validation_columns_go_by_name():
    x = pd.DataFrame(uniform(200, 2).numpy(), columns=["a", "b"])
    y = pd.DataFrame({"u": np.sin(3 * x.a), "v": x.b**2})
    model = KAN([2, 2])

    def fitted(*held):
        return fit(model, x[50:], y[50:], validation=held, grids=(), steps=4).error

    assert fitted(x[:50][["b", "a"]], y[:50][["v", "u"]]) == fitted(x[:50], y[:50])
    with pytest.raises(ValueError, match=r"validation x has the columns \['b', 'c'\]"):
        fitted(x[:50].set_axis(["b", "c"], axis=1), y[:50])


@pytest.mark.parametrize("is_pair", [False, True])
def test_the_last_steps_take_in_every_row_when_none_is_held_out(is_pair, monkeypatch):
    monkeypatch.setattr(course, "newton_rows", lambda weights: 500)
    x, fresh = uniform(20_000, 1), uniform(2000, 1)
    y = x.sin() + 0.3 * torch.randn_like(x)
    validation = (fresh, fresh.sin() + 0.3 * torch.randn_like(fresh)) if is_pair else 0
    found = fit(KAN([1, 1]), x, y, validation=validation, grids=(), steps=8)
    assert error(found.model, fresh, fresh.sin()) < 0.02  # 500 rows leave about 0.05


FRAME = pd.DataFrame({"speed": [1.0, 2, 3], "load": [4.0, 5, 6]})


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (FRAME.assign(load=[4, None, 6]), [1, 2, 3], {}, "column 'load' of x has missing"),
        (FRAME.astype("Float64").shift(), [1, 2, 3], {}, "column 'speed' of x has missing"),
        (FRAME.assign(load=list("abc")), [1, 2, 3], {}, "column 'load' of x must hold real"),
        (np.ma.masked_equal(FRAME.to_numpy(), 5), [1, 2, 3], {}, "column 1 of x has missing"),
        (FRAME, [1, np.inf, 3], {}, "of y has missing"),
        (FRAME, [1, 2], {}, "x has 3 rows and y has 2"),
        (FRAME, np.ones((3, 2)), {}, "make its last width 2"),
        (np.ones((3, 4)), [1, 2, 3], {}, "cannot take x's 4 columns"),
        (FRAME, [1, 2, 3], {"noise": [1, 0, 1]}, "above zero"),
        (FRAME, [1, 2, 3], {"noise": [1, 1]}, "each of the 3 rows"),
        (FRAME, [1, 2, 3], {"validation": 1}, "share under 1"),
        (FRAME, [1, 2, 3], {"sparsity": -1}, "sparsity must"),
        (FRAME, [1, 2, 3], {"grids": (5, 0)}, "each of grids"),
    ],
)
def test_bad_input(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        fit(KAN([2, 1]), x, y, **options)

"""One layer's grid update on the kinds of data that break a plain least-squares fit."""

import copy

import pytest
import torch

from kan_fast import KAN, KANActivation, update_grid
from tests.grid.oracle import (
    assert_best_fit,
    assert_same_state,
    assert_sound,
    change,
    rough_layer,
    state_of,
)


def with_first(x, *values):
    x[: len(values)] = torch.tensor(values)[:, None]
    return x


FEW_VALUES = {
    "constant": lambda: torch.full((50, 2), 0.3),
    "zeros": lambda: torch.zeros(50, 2),
    "constant-in-the-fade": lambda: torch.full((50, 2), 1.1),
    "constant-far-away": lambda: torch.full((50, 2), 1e6),
    "0-1": lambda: torch.randint(2, (200, 2)),
    "one-1-among-zeros": lambda: with_first(torch.zeros(20_000, 2), 1.0),
    "five-levels": lambda: (torch.randn(500, 2) * 0.8).round().clamp(-2, 2) / 2,
    "0-1-and-outlier": lambda: with_first(torch.randint(2, (200, 2)).float(), 1e6),
    "one-row": lambda: torch.randn(1, 2),
    "two-rows": lambda: torch.randn(2, 2),
    "fewer-rows-than-coefficients": lambda: torch.randn(5, 2),
}
MANY_VALUES = {
    "normal": lambda: torch.randn(300, 2),
    "skewed": lambda: torch.randn(300, 2).exp(),
    "half-zeros": lambda: torch.randn(300, 2).relu(),
    "mostly-zeros": lambda: (torch.randn(2000, 2) - 1.5).relu(),
    "outlier": lambda: with_first(torch.randn(300, 2), 1e6),
    "outliers": lambda: with_first(torch.randn(300, 2), 1e30, -1e6),
    "tiny": lambda: 1e-9 * torch.randn(300, 2),
    "denormal": lambda: 1e-42 * torch.randn(300, 2),
    "pascals": lambda: 1e5 + 1e3 * torch.randn(300, 2),
    "last-bits": lambda: 0.5 + 1e-6 * torch.rand(300, 2),
    "coarse-floats": lambda: 1e6 + torch.rand(300, 2),
}
SHAPES = pytest.mark.parametrize(("grid_size", "degree"), [(5, 3), (5, 1), (8, 6), (40, 3)])
DTYPES = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)


def updated(x, grid_size, degree, **options):
    old = rough_layer(2, 3, grid_size, degree, base_activation=None, dtype=x.dtype, **options)
    new = copy.deepcopy(old)
    update_grid(new, x)
    assert_sound(new)
    return old, new


@DTYPES
@SHAPES
@pytest.mark.parametrize("name", FEW_VALUES)
def test_few_distinct_values_are_kept_exactly(name, grid_size, degree, dtype):
    x = FEW_VALUES[name]().to(dtype)
    old, new = updated(x, grid_size, degree)
    x = x[:200]
    assert (new(x) - old(x)).abs().max() < (1e-9 if dtype == torch.float64 else 1e-5)
    assert new.coefficients.abs().max() < 100


@DTYPES
@SHAPES
@pytest.mark.parametrize("name", MANY_VALUES)
def test_many_values_get_the_best_fit(name, grid_size, degree, dtype):
    x = MANY_VALUES[name]().to(dtype)
    slack = 1e-7 if dtype == torch.float64 else 1e-5
    # At high degrees, the last percent can take coefficients of 1e5, which the penalty refuses.
    assert_best_fit(*updated(x, grid_size, degree), x, slack, 1.001 if degree <= 3 else 1.02)


@pytest.mark.parametrize("grid_eps", [0.0, 1.0])
@pytest.mark.parametrize("name", FEW_VALUES | MANY_VALUES)
def test_a_thousand_float32_knots_stay_distinct(name, grid_eps):
    x = (FEW_VALUES | MANY_VALUES)[name]().float()
    assert updated(x, 1000, 3, grid_eps=grid_eps)[1](x).isfinite().all()


def test_an_outlier_takes_no_knots_from_the_other_rows():
    x = with_first(torch.rand(500, 2, dtype=torch.float64) * 2 - 1, 1e6)
    old, new = updated(x, 5, 3)
    assert new.grid[:, 3:-3].abs().max() < 1.01
    assert change(old, new, x) < 0.1


def test_ties_take_no_knots_from_the_other_rows():
    x = torch.cat([torch.zeros(9000, 2), torch.rand(1000, 2)])
    _, new = updated(x, 10, 3)
    assert (new.grid[:, 3:-3].diff() > 0.03).all()


def test_a_constant_inside_the_grid_keeps_the_whole_curve():
    old, new = updated(torch.full((9, 2), 0.4, dtype=torch.float64), 5, 3)
    assert torch.equal(old.grid, new.grid)
    assert change(old, new, torch.randn(100, 2, dtype=torch.float64)) < 1e-4


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_values_that_are_not_finite_name_their_column(value):
    for model in (KAN([6, 3, 1]), KANActivation(6, 2)):
        x, before = torch.randn(20, 6), state_of(model)
        x[7, 4] = value
        with pytest.raises(ValueError, match=r"column 4 .* NaN or infinity"):
            update_grid(model, x)
        assert_same_state(model, before)


def test_knots_past_the_range_of_the_type_are_refused():
    with pytest.raises(ValueError, match="column 1 would overflow float32"):
        updated(torch.rand(50, 2) * torch.tensor([1, 3e38]), 5, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_fit_to_their_rounding(dtype):
    x = torch.randn(3000, 2).to(dtype)
    old, new = updated(x, 10, 3)
    assert (new.grid.dtype, new.coefficients.dtype) == (torch.float32, dtype)
    assert_best_fit(old, new, x.double(), torch.finfo(dtype).eps)
    quantiles = x.float().quantile(torch.linspace(0.1, 0.9, 9), 0).T
    torch.testing.assert_close(new.grid[:, 4:-4], quantiles, atol=0.07, rtol=0)

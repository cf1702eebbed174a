import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from kan_fast import KAN, GroupedKANLinear, KANLinear, derivatives, refine, update_grid
from kan_fast.bases import RBF, Basis, Chebyshev, Hermite, Jacobi, Legendre, Rational, Wavelet
from tests.grid.oracle import (
    assert_best_fit,
    assert_same_state,
    assert_sound,
    change,
    curves,
    design,
    rough_layer,
    roughened,
    state_of,
    trained,
)

ROUNDING = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Sines(Basis):
    size = 3

    def expand(self, u):
        return torch.sin(u[..., None] * torch.arange(1, 4))


@pytest.mark.parametrize("degree", range(1, 8))
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize(("old", "new"), [(5, 10), (1, 3), (4, 4), (3, 999)])
def test_a_multiple_keeps_the_function_everywhere(old, new, dtype, degree):
    model = roughened(KAN([2, 3, 2], old, degree, dtype=dtype))
    finer = refine(model, grid_size=new)
    assert (finer.grid_size, finer.spline_order) == (new, degree)
    assert change(model, finer, 2 * torch.randn(200, 2, dtype=dtype)) < ROUNDING[dtype]


@pytest.mark.parametrize("degree", [1, 3, 7])
def test_doubling_halves_each_uneven_interval(degree):
    layer, x = rough_layer(3, 2, 6, degree), torch.randn(300, 3, dtype=torch.float64).exp()
    update_grid(layer, x)
    finer = refine(layer, 12)
    inner, new_inner = layer.grid[:, degree:-degree], finer.grid[:, degree:-degree]
    assert torch.equal(new_inner[:, ::2], inner)
    torch.testing.assert_close(new_inner[:, 1::2], (inner[:, 1:] + inner[:, :-1]) / 2)
    assert change(layer, finer, 2 * x - 3) < 1e-11


@pytest.mark.parametrize("degree", range(1, 8))
@pytest.mark.parametrize(("old", "new"), [(5, 7), (20, 5), (9, 1)])
def test_other_sizes_give_the_least_squares_fit(old, new, degree):
    layer = rough_layer(1, 2, old, degree)
    resized = refine(layer, new)
    x = np.linspace(*layer.grid[0, [0, -1]].tolist(), 4001)
    matrix, wanted = design(resized.grid[0], degree, x), curves(layer, 0, x)
    best = matrix @ np.linalg.lstsq(matrix, wanted, rcond=None)[0]
    np.testing.assert_allclose(curves(resized, 0, x), best, atol=1e-3)


@pytest.mark.parametrize(("old", "new", "limit"), [(5, 10, 1e-12), (5, 7, 0.02), (3, 1000, 1e-8)])
def test_a_trained_model_is_kept_inside_and_outside_its_range(old, new, limit):
    model, x = trained(old, 3)
    finer = refine(model, new)
    assert change(model, finer, x) < limit
    assert change(model, finer, 3 * x) < limit


def test_coarsening_on_data_fits_each_layer_on_its_activations():
    model, x = trained(20, 3)
    coarse = refine(model, 5, x=x)
    assert change(model, coarse, x) < change(model, refine(model, 5), x)
    assert_best_fit(model.layers[0], coarse.layers[0], x, 1e-7)
    assert_best_fit(model.layers[1], coarse.layers[1], coarse.layers[0](x).detach(), 1e-5)


def test_data_does_not_spoil_an_exact_refinement():
    layer, x = rough_layer(2, 2), torch.randn(50, 2, dtype=torch.float64)
    assert change(layer, refine(layer, 100, x=x[:5]), x) < 1e-12


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_keep_float32_knots(dtype):
    layer = rough_layer(3, 2, dtype=dtype)
    finer = refine(layer, 500)
    assert (finer.grid.dtype, finer.coefficients.dtype) == (torch.float32, dtype)
    assert change(layer, finer, torch.randn(100, 3).to(dtype)) < ROUNDING[dtype]


def test_float32_knots_stay_distinct_where_the_type_runs_out():
    layer = rough_layer(1, 2, grid_range=(1e6, 1e6 + 10), base_activation=None, dtype=torch.float32)
    finer = refine(layer, 1000)
    assert_sound(finer)
    assert change(layer, finer, 1e6 + 10 * torch.rand(100, 1)) < 1e-2


def test_the_copy_shares_nothing_and_keeps_flags_and_sharing():
    shared = rough_layer(4, 4, bias=True, dtype=torch.float32)
    shared.coefficients.requires_grad_(False)
    model = nn.Sequential(shared, nn.LayerNorm(4), shared, GroupedKANLinear(4, 2, 2)).eval()
    before, finer = state_of(model), refine(model, 15)
    assert finer[0] is finer[2]
    assert not finer[0].training
    assert [p.requires_grad for p in finer.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]
    assert finer[3].activation.coefficients.shape == (2, 18, 1)
    assert change(model, finer, torch.randn(60, 4)) < 1e-5
    for tensor in finer.state_dict().values():
        tensor.zero_()
    assert_same_state(model, before)
    assert shared.grid_size == 5


def test_copies_pickles_and_state_dicts_give_the_same_outputs():
    model, x = roughened(KAN([2, [2, 1], 1])), torch.randn(40, 2)
    update_grid(model, x)
    finer, fresh = refine(model, 12), KAN([2, [2, 1], 1], 12)
    fresh.load_state_dict(finer.state_dict())
    for other in (fresh, copy.deepcopy(finer), pickle.loads(pickle.dumps(finer))):
        assert torch.equal(other(x), finer(x))


def test_derivatives_are_kept_and_the_copy_trains():
    model = roughened(KAN([2, 3, 1], 4, 5, dtype=torch.float64))
    finer, x = refine(model, 8), torch.randn(30, 2, dtype=torch.float64)
    wrt = [(0,), (0, 1)]
    torch.testing.assert_close(derivatives(finer, x, wrt), derivatives(model, x, wrt))
    finer(x).sum().backward()
    assert all(parameter.grad.any() for parameter in finer.parameters())


@pytest.mark.parametrize(
    "basis",
    [
        Chebyshev(3),
        Legendre(3, squash=False),
        Hermite(4),
        Jacobi(2, 0.5, 2.0),
        Rational(3),
        Rational(4, "jacobi", 0.0, 1.0),
    ],
    ids=repr,
)
def test_a_higher_degree_keeps_the_function(basis):
    model = KAN([2, 3, 1], basis=basis, dtype=torch.float64)
    higher, x = refine(model, degree=9), torch.randn(50, 2, dtype=torch.float64)
    assert repr(higher.layers[1].basis) == repr(basis).replace(f"degree={basis.degree}", "degree=9")
    fresh = KAN([2, 3, 1], basis=higher.layers[0].basis, dtype=torch.float64)
    fresh.load_state_dict(higher.state_dict())
    assert change(model, fresh, x) < 1e-13


@pytest.mark.parametrize(("size", "limit"), [(8, 1e-12), (12, 0.03), (32, 1e-3), (200, 1e-3)])
def test_more_gaussians_keep_the_function_and_its_tails(size, limit):
    ranges = [(-1, 1), (0, 3)]
    layer = rough_layer(2, 3, basis=RBF(8), base_activation=None, grid_range=ranges)
    finer = refine(layer, size)
    assert finer.grid.shape == (2, size)
    assert change(layer, finer, 2 * torch.randn(500, 2, dtype=torch.float64)) < limit


def test_each_size_reaches_only_its_own_layers_of_a_mixed_model():
    bases = [None, Chebyshev(3), Wavelet(), Sines()]
    model = nn.Sequential(*(KANLinear(2, 2, basis=basis) for basis in bases))
    for sizes, expected in [
        ({"grid_size": 10}, [13, 4, 3, 3]),
        ({"degree": 6}, [8, 7, 3, 3]),
        ({"grid_size": 10, "degree": 6}, [13, 7, 3, 3]),
    ]:
        resized = refine(model, **sizes)
        assert [layer.basis.size for layer in resized] == expected
        assert change(model, resized, torch.randn(30, 2)) < 1e-5


@pytest.mark.parametrize(
    ("basis", "arguments", "error", "message"),
    [
        (None, {}, TypeError, "needs grid_size"),
        (None, {"grid_size": 0}, ValueError, "from 1"),
        (None, {"grid_size": 2.5}, TypeError, "integer"),
        (None, {"grid_size": 10**9}, ValueError, "to 100000"),
        (None, {"degree": 5}, ValueError, "degree applies to no layer"),
        (None, {"grid_size": 3, "x": torch.full((4, 2), torch.nan)}, ValueError, "column 0"),
        (Wavelet(), {"grid_size": 5}, ValueError, "Wavelet"),
        (Chebyshev(5), {"degree": 4}, ValueError, "has degree 5"),
        (Chebyshev(5), {"degree": 6, "x": torch.ones(4, 2)}, ValueError, "x guides"),
    ],
)
def test_bad_requests_say_why(basis, arguments, error, message):
    with pytest.raises(error, match=message):
        refine(KANLinear(2, 2, basis=basis), **arguments)


def test_models_that_cannot_be_refined_say_why():
    broken = KANLinear(2, 2)
    broken.coefficients.detach()[1, 3] = torch.nan
    for model, error, message in [
        (nn.Linear(2, 2), ValueError, "holds no kan_fast layer"),
        (torch.sin, TypeError, "expected a module"),
        (KANLinear(2, 2, device="meta"), ValueError, "meta device"),
        (nn.DataParallel(KANLinear(2, 2)), TypeError, "KANLinear inside it"),
        (broken, ValueError, "not finite"),
    ]:
        with pytest.raises(error, match=message):
            refine(model, 10)


@pytest.mark.parametrize("run", [slice(0, 4), slice(5, 7), slice(4, 8)], ids=str)
def test_repeated_knots_keep_the_function(backend, run):
    layer, x = rough_layer(2, 2), torch.randn(200, 2, dtype=torch.float64)
    layer.grid[:, run] = layer.grid[:, run.stop - 1, None].clone()
    assert change(layer, refine(layer, 20), x) < 1e-12

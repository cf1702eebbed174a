"""`KANLinear` stands where `nn.Linear` stood."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from kan_fast import KAN, KANLinear
from kan_fast.bases import Chebyshev
from tests.support import BASES, PATHS, assert_agree, gradient, points, shaken, weight_gradients


def test_a_layer_is_the_sum_of_its_edges(backend):
    ranges, x = [(-1, 1), (0, 4), (-3, -1)], 2 * points(30, 3)
    layer = shaken(KANLinear(3, 4, grid_range=ranges, bias=True, dtype=torch.float64))
    assert_agree(layer.grid[:, [3, -4]], torch.tensor(ranges).double(), 1e-15)
    curves = torch.einsum("bim,imo,io->bo", layer.b_splines(x), layer.coefficients, layer.scale)
    assert_agree(layer(x), nn.functional.silu(x) @ layer.base + curves + layer.bias)


@pytest.mark.parametrize("basis", PATHS)
@pytest.mark.parametrize("shape", [(3,), (0, 3), (2, 5, 3), (2, 0, 3), (7, 1)])
def test_leading_shapes(backend, basis, shape):
    layer, x = shaken(KANLinear(shape[-1], 2, basis=PATHS[basis], bias=True)), points(*shape)
    y, rows = layer(x), layer(x.reshape(-1, shape[-1]))
    assert y.shape == (*shape[:-1], 2)
    assert_agree(y.reshape(-1, 2), rows)
    assert_agree(weight_gradients(layer, [y]), weight_gradients(layer, [rows]))


@pytest.mark.parametrize(
    "view", [lambda t: t[:3].T, lambda t: t[1::2, ::3], lambda t: t[0, :1].expand(4, 3)]
)
def test_strided_inputs(backend, view):
    layer, x = shaken(KANLinear(3, 2)), view(points(9, 9).requires_grad_())
    assert_agree(layer(x), layer(x.contiguous()))
    assert_agree(gradient(layer(x), x), gradient(layer(x.contiguous()), x))


@pytest.mark.parametrize("basis", BASES)
def test_a_row_that_is_not_finite_spoils_no_other(backend, basis):
    layer, x = KANLinear(3, 5, basis=BASES[basis]), torch.randn(9, 3)
    clean = layer(x)
    x[:5, 1] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e30])
    y = layer(x.requires_grad_())
    assert y[0].isnan().all()
    assert torch.equal(y[5:], clean[5:])
    assert gradient(y, x)[5:].isfinite().all()


@pytest.mark.parametrize("basis", BASES)
def test_gradients_are_finite_far_from_the_grid(backend, basis):
    layer = KANLinear(1, 2, basis=BASES[basis])
    x = torch.tensor([[10.0], [-10.0], [255.0], [1e5], [-1e5]], requires_grad=True)
    slope = gradient(layer(x), x)
    assert all(t.isfinite().all() for t in (slope, *weight_gradients(layer, [layer(x), slope])))


@pytest.mark.parametrize("basis", ["spline", "chebyshev", "dog"])
def test_results_repeat_bit_for_bit(backend, basis):
    layer, x = KANLinear(33, 21, basis=PATHS[basis]), torch.randn(600, 33, requires_grad=True)
    first, second = (
        (y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]))
        for y in (layer(x), layer(x))
    )
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(backend, dtype):
    layer, x = KANLinear(600, 3, 50, dtype=dtype), torch.randn(8, 600).to(dtype)
    y = layer(x)
    found = torch.autograd.grad(y.sum(), layer.coefficients)[0]
    wide = layer.float()(x.float())
    assert torch.equal(y, wide.to(dtype))
    assert torch.equal(found, torch.autograd.grad(wide.sum(), layer.coefficients)[0].to(dtype))


def test_memory_stays_near_that_of_nn_linear(kernel_calls):
    """What torch allocates in a training step; the kernels' own tiles have a fixed size."""

    def allocated(layer):
        x = torch.randn(4096, 98, requires_grad=True)
        with torch.profiler.profile(profile_memory=True) as profile:
            layer(x).square().sum().backward()
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert allocated(KANLinear(98, 8, grid_size=20)) < 1.2 * allocated(nn.Linear(98, 8))


def test_only_the_operands_are_saved_for_backward(kernel_calls):
    layer, x, saved = KANLinear(3, 2), torch.randn(50, 3), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        layer(x)
    assert {t.data_ptr() for t in saved} == {
        t.data_ptr() for t in (x, *layer.state_dict().values())
    }


def test_building_and_calling_have_no_side_effects(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    python_state, numpy_state = random.getstate(), np.random.get_state()[1].copy()
    first, second = KAN([2, 3, 1]), KAN([2, 3, 1])
    attributes = [dict(vars(module)) for module in first.modules()]
    first(torch.randn(4, 2)).sum().backward()
    assert not torch.equal(first.layers[0].base, second.layers[0].base)
    assert (random.getstate(), torch.initial_seed()) == (python_state, 0)
    assert (np.random.get_state()[1] == numpy_state).all()
    assert [vars(module) for module in first.modules()] == attributes
    assert not capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("activation", [nn.SiLU, nn.Tanh, None])
def test_a_new_layer_keeps_the_variance(basis, activation):
    layer = KANLinear(60, 150, basis=BASES[basis], base_activation=activation)
    assert 0.85 < layer(torch.randn(100, 60)).square().mean().sqrt() < 1.15


@pytest.mark.parametrize(
    "options", [{}, {"grid_size": 200}, {"basis": Chebyshev(5)}, {"base_activation": None}], ids=str
)
def test_signal_and_gradient_survive_a_deep_stack(options):
    model, x = KAN([128] * 11, **options), torch.randn(32, 128, requires_grad=True)
    y = model(x)
    assert 0.3 < y.std() < 3
    assert 0.1 < gradient(y * torch.randn_like(y), x).std() < 100


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((64, 32, True), {}, TypeError, "bias=True"),
        ((0, 2), {}, ValueError, "in_features must be an integer from 1"),
        ((2, 2.5), {}, TypeError, "out_features must be an integer"),
        ((2, 2), {"basis": Chebyshev}, TypeError, "must be an instance"),
        ((2, 2, 9), {"basis": Chebyshev()}, ValueError, "give the size to the basis"),
        ((2, 2), {"grid_range": (1, 1)}, ValueError, "low < high"),
        ((2, 2), {"grid_range": [(0, 1)] * 3}, ValueError, "pair or 2 of them"),
        ((2, 2), {"grid_range": (0, torch.inf)}, ValueError, "finite"),
        ((2, 2), {"grid_range": (1e9, 1e9 + 1)}, ValueError, "distinct"),
        ((2, 2), {"base_activation": torch.sin}, TypeError, "elementwise module"),
        ((2, 2), {"dtype": torch.int64}, TypeError, "floating-point"),
        ((2, 2), {"dtype": torch.float8_e5m2}, TypeError, "floating-point"),
        ((2, 2), {"grid_eps": 2}, ValueError, "between 0 and 1"),
        ((2, 2), {"scale_noise": torch.nan}, ValueError, "scale_noise must be a finite"),
    ],
)
def test_bad_arguments(arguments, options, error, message):
    with pytest.raises(error, match=message):
        KANLinear(*arguments, **options)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.ones(4, 2), ValueError, r"\(\*, 3\), got \(4, 2\)"),
        (torch.ones(4, 6), ValueError, r"\(\*, 3\), got \(4, 6\)"),
        (torch.ones(()), ValueError, r"\(\*, 3\), got \(\)"),
        (torch.ones(4, 3).long(), TypeError, "float32, like the layer, got torch.int64"),
        (torch.ones(4, 3).double(), TypeError, "float32, like the layer, got torch.float64"),
        (torch.ones(4, 3, device="meta"), RuntimeError, "on cpu, like the layer, got one on meta"),
        (np.ones((4, 3)), TypeError, "expected a tensor, got ndarray"),
    ],
)
def test_bad_inputs(x, error, message):
    with pytest.raises(error, match=message):
        KANLinear(3, 2)(x)


@pytest.mark.parametrize("name", ["grid", "coefficients", "scale", "base"])
@pytest.mark.parametrize(
    "change",
    [
        lambda t: t[1:],
        lambda t: t[:, 1:],
        torch.Tensor.double,
        lambda t: t[None],
        lambda t: t.int(),
    ],
)
def test_tensors_that_do_not_fit_each_other_are_refused(name, change):
    layer = KANLinear(3, 2)
    with pytest.raises((TypeError, ValueError), match=r"expected|needs|not fit"):
        torch.func.functional_call(layer, {name: change(getattr(layer, name))}, torch.ones(4, 3))


def test_a_complex_layer_is_refused():
    with pytest.warns(UserWarning, match="Complex modules"):
        layer = KANLinear(3, 2).to(torch.complex64)
    with pytest.raises(TypeError, match="complex64"):
        layer(torch.ones(4, 3, dtype=torch.complex64))

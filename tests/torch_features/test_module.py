"""A layer is moved, cast, copied and wrapped as any module is."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from kan_fast import KAN, GroupedKANLinear, KANLinear
from kan_fast.bases import Rational
from tests.support import BASES, PATHS, assert_agree, points, shaken, weight_gradients


@pytest.mark.parametrize("basis", PATHS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(backend, basis, dtype):
    options = {"basis": PATHS[basis], "bias": True}
    model = nn.Sequential(KANLinear(3, 4, **options), GroupedKANLinear(4, 2, **options))
    x = torch.randn(20, 3)
    with torch.autocast("cpu", dtype):
        y = model(x)
        assert y.dtype == model[0](x.to(dtype)).dtype == model[1].activation(y.repeat(1, 2)).dtype
    assert y.dtype == dtype
    assert_agree(y.float(), model(x), 0.05)
    assert_agree(weight_gradients(model, [y.float()]), weight_gradients(model, [model(x)]), 0.15)


@pytest.mark.parametrize("kind", [KANLinear, GroupedKANLinear])
def test_a_quotient_does_not_overflow_float16(backend, kind):
    layer = kind(1, 1, basis=Rational(6), base_activation=None)
    x = torch.tensor([[8.0], [-30.0], [255.0]])
    with torch.autocast("cpu", torch.float16):
        y = layer(x)
    assert_agree(y.float(), layer(x), 0.005)


def test_autocast_leaves_float64_alone(backend):
    layer, x = shaken(KANLinear(2, 3)), points(4, 2)
    with torch.autocast("cpu"):
        y = layer(x)
    assert torch.equal(y, layer(x))


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("kind", [KANLinear, GroupedKANLinear])
def test_built_on_the_meta_device(kind, basis):
    options = {"basis": BASES[basis], "bias": True, "grid_range": (0, 3)}
    with torch.device("meta"):
        layer = kind(4, 2, **options)
        layer(torch.empty(5, 4, requires_grad=True)).sum().backward()
    assert all(tensor.is_meta for tensor in layer.state_dict().values())
    layer.to_empty(device="cpu")
    for module in layer.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    assert layer(torch.randn(5, 4)).isfinite().all()
    assert_agree(list(layer.buffers()), list(kind(4, 2, **options).buffers()))


def test_a_base_activation_with_weights_of_its_own():
    layer = KANLinear(3, 2, base_activation=nn.PReLU(3), dtype=torch.float64)
    layer(points(9, 3)).sum().backward()
    assert layer.base_activation.weight.grad.count_nonzero() == 3


def test_skip_init_and_assigned_state():
    source, x = KANLinear(3, 2), torch.randn(5, 3)
    layer = nn.utils.skip_init(KANLinear, 3, 2)
    layer.load_state_dict(source.state_dict())
    assigned = KANLinear(3, 2, device="meta")
    assigned.load_state_dict(source.state_dict(), assign=True)
    assert torch.equal(layer(x), source(x))
    assert torch.equal(assigned(x), source(x))


@pytest.mark.parametrize("basis", PATHS)
def test_copies_give_the_same_outputs(basis):
    model, x = shaken(KAN([2, [2, 1], 1], basis=PATHS[basis], bias=True)), points(5, 2)
    loaded = KAN([2, [2, 1], 1], basis=PATHS[basis], bias=True, dtype=torch.float64)
    loaded.load_state_dict(model.state_dict())
    for other in (loaded, copy.deepcopy(model).eval(), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(x), model(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_knots_stay_distinct_in_half_types(dtype):
    layer = KANLinear(2, 3, grid_size=1000)
    knots = layer.grid.clone()
    assert torch.equal(KANLinear(2, 3, grid_size=1000, dtype=dtype).grid, knots)
    assert torch.equal(layer.to(dtype).grid, knots)
    assert layer.coefficients.dtype == dtype
    assert torch.equal(layer.double().grid, knots.double())
    assert torch.equal(layer.to(dtype).float().grid, knots)


def test_parametrize_and_prune(backend):
    layer, x = shaken(KANLinear(3, 2, bias=True)), points(5, 3)
    plain = copy.deepcopy(layer)
    parametrize.register_parametrization(layer, "scale", nn.Softplus())
    for name in ("coefficients", "bias"):
        prune.l1_unstructured(layer, name, 0.5)
    with torch.no_grad():
        for name in ("scale", "coefficients", "bias"):
            getattr(plain, name).copy_(getattr(layer, name))
    for model in (layer, plain):
        model(x).sin().sum().backward()
    assert_agree(layer(x), plain(x))
    assert_agree(layer.coefficients_orig.grad, plain.coefficients.grad * layer.coefficients_mask)
    assert layer.parametrizations.scale.original.grad.count_nonzero() == 6


def test_flattened_parameters(backend):
    model, x = shaken(KAN([2, 3, 1])), points(5, 2)
    expected = model(x)
    vector = torch.cat([torch.zeros(1), nn.utils.parameters_to_vector(model.parameters())])
    nn.utils.vector_to_parameters(vector[1:], model.parameters())  # off any vector boundary
    assert torch.equal(model(x), expected)


def test_a_write_through_data_is_seen(backend):
    layer, x = KANLinear(2, 3, base_activation=None), torch.rand(5, 2)
    before = layer(x)
    layer.coefficients.data *= 2
    assert_agree(layer(x), 2 * before, 1e-6)
    layer.grid.data += 100
    assert not layer(x).any()

"""Programs and saved models of efficient-kan."""

import copy
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from kan_fast import KAN, KANLinear, fix_symbolic
from tests.support import assert_agree, gradient, points, shaken

PEER_MODELS = Path(__file__).parents[3] / "shared" / "peer_models"
BUILDERS = {
    "efficient_kan_updated_grid": lambda: KAN([3, 6, 2], grid_size=7),
    "efficient_kan_order5": lambda: KAN([2, 5, 4, 1], grid_size=6, spline_order=5),
    "efficient_kan_no_scaler": lambda: KANLinear(5, 3, 4, 2, 0.1, 1.0, 1.0, False),
}


@pytest.mark.skipif(not PEER_MODELS.is_dir(), reason="the peers' saved models are not here")
@pytest.mark.parametrize("name", BUILDERS)
def test_saved_models_give_their_saved_outputs(backend, name):
    model = BUILDERS[name]()
    model.load_state_dict(torch.load(PEER_MODELS / f"{name}.pt", weights_only=True))
    with np.load(PEER_MODELS / f"{name}.npz") as arrays:
        x, y, slope = (torch.from_numpy(arrays[key]) for key in ("x", "y", "dydx"))
    found = model(x.requires_grad_())
    assert_agree([found, gradient(found, x)], [y, slope], 3e-6)


def their_state(layer):
    names = "grid", "base_weight", "spline_weight", "spline_scaler"
    tensors = {name: getattr(layer, name) for name in names}
    return {name: t.detach().contiguous() for name, t in tensors.items() if t is not None}


@pytest.mark.parametrize("saved_scale", [True, False])
@pytest.mark.parametrize("own_scale", [True, False])
@pytest.mark.parametrize("assign", [True, False])
def test_loading_leaves_the_callers_dict_alone(saved_scale, own_scale, assign):
    source = shaken(KANLinear(3, 2, enable_standalone_scale_spline=saved_scale))
    layer = KANLinear(3, 2, enable_standalone_scale_spline=own_scale).double()
    state, x = their_state(source), points(5, 3)
    before = {name: tensor.clone() for name, tensor in state.items()}
    layer.load_state_dict(state, assign=assign)
    assert list(state) == list(before)
    assert all(torch.equal(state[name], before[name]) for name in state)
    assert_agree(layer(x), source(x))


def test_a_state_of_another_size_is_refused():
    with pytest.raises(RuntimeError, match="size mismatch"):
        KANLinear(3, 2).load_state_dict(their_state(KANLinear(3, 2, grid_size=9)))


def test_their_weights_are_views_with_outputs_first():
    layer, x = shaken(KANLinear(3, 2)), points(40, 3)
    with torch.no_grad():
        layer.base_weight.zero_()
    assert_agree(layer(x), layer.b_splines(x).flatten(1) @ layer.scaled_spline_weight.flatten(1).T)


@pytest.mark.parametrize("name", ["spline_weight", "spline_scaler", "base_weight"])
def test_assigning_data_writes_to_the_parameter(name):
    layer = KANLinear(3, 2)
    values = torch.randn(getattr(layer, name).shape)
    getattr(layer, name).data = values
    getattr(layer, name).data *= 2
    getattr(layer, name).detach().data = values  # as in torch, this reaches nothing
    assert torch.equal(getattr(layer, name), 2 * values)
    with pytest.raises(ValueError, match="expected weights of shape"):
        getattr(layer, name).data = values[0]


def test_their_weights_can_be_saved_and_made_parameters():
    layer, file = KANLinear(3, 2), io.BytesIO()
    assert type(2 * layer.base_weight) is torch.Tensor
    torch.save(layer.base_weight, file)
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=True), layer.base.T)
    linear = nn.Linear(3, 2)
    linear.weight = nn.Parameter(layer.base_weight)
    assert type(copy.deepcopy(linear).weight) is nn.Parameter
    assert_agree(linear.double().weight, layer.base.T.double())


def test_curve2coeff_recovers_the_coefficients():
    layer, x = shaken(KANLinear(3, 2)), torch.rand(200, 3).double() * 2 - 1
    curves = torch.einsum("bim,oim->bio", layer.b_splines(x), layer.spline_weight)
    assert_agree(layer.curve2coeff(x, curves), layer.spline_weight)


def test_the_penalty_is_size_plus_entropy():
    model = shaken(KAN([3, 4, 2]))
    sizes = [layer.spline_weight.abs().mean(-1) for layer in model.layers]
    expected = sum(2 * a.sum() + 3 * torch.special.entr(a / a.sum()).sum() for a in sizes)
    assert_agree(model.regularization_loss(2, 3), expected)


@pytest.mark.parametrize("edges", [0, slice(None)])
def test_the_penalty_is_finite_on_edges_that_are_zero(edges):
    layer = KANLinear(3, 2)
    layer.coefficients.data[edges] = 0
    penalty = layer.regularization_loss()
    assert penalty.isfinite()
    assert gradient(penalty, layer.coefficients).isfinite().all()


def test_the_penalty_leaves_out_fixed_edges():
    model = fix_symbolic(KAN([2, 2]), torch.rand(30, 2), (0, 0, 0), "x")
    sizes = model.layers[0].coefficients.abs().mean(1).flatten()[1:]
    expected = sizes.sum() + torch.special.entr(sizes / sizes.sum()).sum()
    assert_agree(model.regularization_loss(), expected, 1e-6)

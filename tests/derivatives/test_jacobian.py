"""The per-point Jacobian in the weights, against one backward pass per entry."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from kan_fast import KAN, GroupedKANLinear, KANLinear, derivatives
from kan_fast.ops import jacobian
from kan_fast.ops.jacobian import weight_jacobian
from tests.support import PATHS, Wired, assert_agree, nested_gradients, points, shaken

WRT = [(), (0,), (0, 1)]


def check(model, x, wrt=WRT, residuals=None, parameters=None):
    values, matrix = weight_jacobian(model, x, wrt, residuals, parameters)
    channels = nested_gradients(model, x, wrt)
    results = channels if residuals is None else residuals(*channels)
    expected = torch.cat([result.reshape(len(x), -1).T for result in results])
    parameters = parameters or [p for p in model.parameters() if p.requires_grad]
    rows = [
        torch.autograd.grad(value, parameters, retain_graph=True, materialize_grads=True)
        for value in expected.flatten()
    ]
    rows = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    assert_agree([values, matrix], [expected, rows.unflatten(0, expected.shape)])
    assert matrix.is_contiguous()
    assert not values.requires_grad
    assert not matrix.requires_grad


@pytest.fixture
def taped(monkeypatch):
    """Fails a test that takes the slow, general route."""
    monkeypatch.setattr(jacobian, "_add_untaped", lambda *_: pytest.fail("left off the tape"))


def frozen():
    model = KAN([2, 3, 2, 1], bias=True)
    model.layers[0].requires_grad_(False)
    model.layers[1].scale.requires_grad_(False)
    return model


def tied():
    model = KAN([2, 2, 2])
    model.layers[1].coefficients = model.layers[0].coefficients
    model.layers[1].base = model.layers[1].scale
    return model


def gain():
    return nn.Parameter(torch.ones(()))


TAPED = {
    "products": lambda: KAN([2, [1, 2], 2], bias=True),
    "mlp": lambda: nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2, bias=False)),
    "frozen": frozen,
    "tied": tied,
    "called twice": lambda: Wired(lambda m, x: m.f(m.f(x).tanh()), f=KANLinear(2, 2, bias=True)),
    "unused": lambda: Wired(lambda m, x: (m.g(x), m.f(x))[1], f=KANLinear(2, 1), g=KAN([2, 1])),
    "bare": lambda: KANLinear(2, 1, base_activation=None, enable_standalone_scale_spline=False),
    "unfused base": lambda: KAN([2, 2, 1], base_activation=nn.Tanh),
    "layer norm": lambda: nn.Sequential(KANLinear(2, 3), nn.LayerNorm(3), KANLinear(3, 1)),
    "weight norm": lambda: parametrizations.weight_norm(KANLinear(2, 2), "coefficients"),
    "gain": lambda: Wired(lambda m, x: m.f(x * m.a.exp()) * m.a - m.a, f=KAN([2, 1]), a=gain()),
    "lifted": lambda: Wired(lambda m, x: m.f(x) - m.f(m.at), f=KAN([2, 1]), at=torch.zeros(1, 2)),
    "features": lambda: Wired(
        lambda m, x: m.f(torch.cat([x[:, :1].sin(), x], 1))[:, 0], f=KAN([3, 2, 1])
    ),
}
GENERAL = {
    "no taylor rule": lambda: nn.Sequential(KANLinear(2, 2), nn.Softsign(), KANLinear(2, 1)),
    "divisor": lambda: Wired(lambda m, x: m.f(x) / m.a, f=KAN([2, 1]), a=gain()),
    "three axes": lambda: Wired(lambda m, x: m.f(x[..., None]).sum(1), f=KANLinear(1, 1, 1, 2)),
    "rows reversed": lambda: Wired(lambda m, x: m.f(x.flip(0)).flip(0), f=KANLinear(2, 1, 1, 2)),
}


@pytest.mark.parametrize("basis", PATHS)
def test_every_basis(backend, taped, basis):
    check(shaken(KAN([2, 2, 1], basis=PATHS[basis], bias=True)), points(3, 2))


@pytest.mark.parametrize("basis", PATHS)
def test_grouped_layers(basis):
    grouped = GroupedKANLinear(4, 1, groups=2, basis=PATHS[basis], bias=True)
    check(shaken(nn.Sequential(nn.Linear(2, 4), grouped)), points(3, 2))


@pytest.mark.parametrize("name", TAPED)
def test_models_on_the_tape(taped, name):
    check(shaken(TAPED[name]()), points(3, 2))


@pytest.mark.parametrize("rows", [2, 11])  # fewer entries than weights, and more
@pytest.mark.parametrize("name", GENERAL)
def test_models_off_the_tape(name, rows):
    check(shaken(GENERAL[name]()), points(rows, 2), [(0,)])


def test_residuals_with_data_and_an_unknown(backend):
    model, x = shaken(KAN([2, 3, 2], spline_order=5)), points(5, 2)
    viscosity = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)

    def burgers(u, u_t, u_x, u_xx):
        return u_t + u * u_x - viscosity * u_xx, u[:, 0] - x[:, 0].sin()

    wrt = [(), (1,), (0,), (0, 0)]
    check(model, x, wrt, burgers, [viscosity, *reversed(list(model.parameters()))])


def test_one_backward_pass_for_each_residual(kernel_calls):
    weight_jacobian(KAN([2, 3, 3, 1]), torch.randn(50, 2), WRT, lambda u, u_x, u_xy: u * u_x + u_xy)
    assert [bool(plan.outputs) for plan in kernel_calls] == [True] * 3 + [False] * 2
    assert not any(plan.weights for plan in kernel_calls)


def test_the_rows_add_up_to_the_gradient_of_a_large_batch():
    model, x = shaken(KAN([2, 9, 17, 1], bias=True)), points(700, 2)
    with torch.no_grad():
        values, matrix = weight_jacobian(model, x, [(0, 0), (1, 1)], torch.add)
    assert all(parameter.grad is None for parameter in model.parameters())
    loss = sum(derivatives(model, x, [(0, 0), (1, 1)])).square().sum() / 2
    expected = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    assert_agree(values[0] @ matrix[0], nn.utils.parameters_to_vector(expected))


@pytest.mark.parametrize("mode", ["autocast", "bfloat16", "inference"])
def test_other_modes(mode):
    model, x = nn.Sequential(KANLinear(2, 3), nn.Linear(3, 1)), torch.randn(4, 2)
    expected = weight_jacobian(model, x).jacobian
    if mode == "bfloat16":
        model, x = model.bfloat16(), x.bfloat16()
    with torch.autocast("cpu", enabled=mode == "autocast"):
        with torch.inference_mode(mode == "inference"):
            found = weight_jacobian(model, x + 0).jacobian
        assert_agree(found.float(), expected, 0.03)


@pytest.mark.parametrize("name", ["products", "weight norm", "features"])
def test_no_points(name):
    assert weight_jacobian(TAPED[name](), torch.empty(0, 2)).jacobian.shape[1] == 0


def test_bad_arguments():
    model, x = KAN([2, 1]), torch.randn(4, 2)
    with pytest.raises(ValueError, match=r"shape \(points, columns\)"):
        weight_jacobian(model, x[None])
    with pytest.raises(ValueError, match="one row for each of the 4 points"):
        weight_jacobian(model, x, residuals=torch.sum)
    with pytest.raises(ValueError, match="distinct leaf tensors"):
        weight_jacobian(model, x, parameters=[*model.parameters()] * 2)

"""`derivatives` on this library's layers: values, training, shapes and arguments."""

import pytest
import torch
from torch import nn

from kan_fast import KAN, GroupedKANLinear, KANLinear, derivatives
from kan_fast.ops.derivatives import by_taylor_mode
from tests.support import (
    BASES,
    assert_agree,
    gradient,
    nested_gradients,
    points,
    shaken,
    weight_gradients,
)


@pytest.mark.parametrize("basis", BASES)
def test_every_basis_and_its_weight_gradients(backend, basis):
    basis, wrt = BASES[basis], ((), (1,), (0, 1), (0, 0, 1))
    first, last = KANLinear(2, 4, basis=basis, bias=True), GroupedKANLinear(4, 1, 2, basis=basis)
    model, x = shaken(nn.Sequential(first, nn.Tanh(), last)), points(7, 2)
    found, expected = by_taylor_mode(model, x, wrt), nested_gradients(model, x, wrt)
    assert_agree(found, expected)
    assert_agree(weight_gradients(model, found), weight_gradients(model, expected))


def test_fourth_order_through_product_nodes(backend):
    model, x = shaken(KAN([3, [1, 1], 1], spline_order=5)), points(9, 3)
    wrt = [(0, 0, 0, 0), (2, 0, 1, 0), (1, 1, 2, 2)]
    assert_agree(derivatives(model, x, wrt), nested_gradients(model, x, wrt))


def test_closed_form():
    x = points(6, 2)
    a, b = x.unbind(1)
    found = derivatives(lambda p: p[:, 0] ** 3 * p[:, 1].sin(), x, [(0, 1), (0, 0, 0, -1), [0] * 4])
    assert_agree(found, [3 * a**2 * b.cos(), 6 * b.cos(), 0 * a])


def test_one_kernel_call_for_each_layer_in_each_direction(kernel_calls):
    sum(derivatives(KAN([2, 4, 4, 1]), torch.randn(5, 2), [(0, 0), (1, 1)])).sum().backward()
    assert len(kernel_calls) == 6


def test_results_can_be_differentiated_again(backend):
    model, x = shaken(KAN([2, 3, 1], spline_order=5)), points(5, 2).requires_grad_()
    (u_x,) = derivatives(model, x, [(0,)])
    found = gradient(gradient(u_x, x)[:, 1], x)[:, :1]
    (expected,) = nested_gradients(model, x, [(0, 0, 1)])
    assert_agree(found, expected)
    assert_agree(weight_gradients(model, [found]), weight_gradients(model, [expected]))


@pytest.mark.parametrize("between", [nn.Tanh, nn.Softsign])  # with a Taylor rule, and without
class TestBothPaths:
    @pytest.fixture
    def model(self, between):
        return shaken(nn.Sequential(KANLinear(2, 3), between(), nn.Linear(3, 2)))

    @pytest.mark.parametrize("shape", [(2,), (0, 2), (1, 2), (3, 4, 2), (3, 0, 2)])
    def test_shapes(self, model, shape):
        x, wrt = points(*shape), [(), (1,), (0, 1)]
        assert_agree(derivatives(model, x, wrt), nested_gradients(model, x, wrt))

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_without_a_graph(self, model, mode):
        x = points(4, 2)
        with mode():
            found = derivatives(model, x + 0, [(), (0, 0)])
        assert not any(result.requires_grad for result in found)
        assert_agree(found, nested_gradients(model, x, [(), (0, 0)]))

    def test_autocast(self, model):
        model, x = model.float(), torch.rand(4, 2)
        with torch.autocast("cpu", torch.bfloat16):
            found = derivatives(model, x, [(), (0,)])
        assert found[0].dtype == torch.bfloat16
        assert_agree([f.float() for f in found], nested_gradients(model, x, [(), (0,)]), 0.05)

    def test_the_input_is_left_alone(self, model):
        x = points(4, 2)
        before = x.clone()
        derivatives(lambda p: model(p.mul_(2)), x, [(0,)])
        assert torch.equal(x, before)
        assert not x.requires_grad

    def test_a_nan_stays_in_its_row(self, model):
        x = points(4, 2)
        x[2, 0] = torch.nan
        (found,) = derivatives(model, x, [(0, 0)])
        assert found.isnan().any(1).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("x", "wrt", "error", "message"),
    [
        (torch.ones(3, 2), [(2,)], ValueError, "columns 0 to 1"),
        (torch.ones(3, 2), (0, 1), TypeError, "tuples of column numbers"),
        (torch.ones(3, 2), ["xx"], TypeError, "tuples of column numbers"),
        (torch.ones(3, 2, dtype=torch.long), [()], TypeError, "floating-point"),
        ([[1.0, 2.0]], [()], TypeError, "not list"),
        (torch.ones(3, 5), [(0,)], ValueError, r"\(\*, 2\), got \(3, 5\)"),
    ],
)
def test_bad_arguments(x, wrt, error, message):
    with pytest.raises(error, match=message):
        derivatives(KAN([2, 1]), x, wrt)

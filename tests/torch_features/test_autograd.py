"""Reverse mode of any order, on the kernels."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from kan_fast import KAN, KANActivation, KANLinear, derivatives, use_backend
from kan_fast.backends import reference
from tests.support import (
    PATHS,
    assert_agree,
    gradient,
    nested_gradients,
    points,
    shaken,
    weight_gradients,
)


def as_function(layer):
    names, weights = zip(*layer.named_parameters(), strict=True)
    return lambda x, *w: functional_call(layer, dict(zip(names, w, strict=True)), x), weights


@pytest.mark.parametrize("basis", PATHS)
@pytest.mark.parametrize("kind", [KANLinear, KANActivation])
def test_gradcheck_in_inputs_and_weights(kind, basis):
    function, weights = as_function(shaken(kind(2, 2, basis=PATHS[basis])))
    operands = points(3, 2).requires_grad_(), *weights
    assert gradcheck(
        function, operands, check_batched_grad=True, check_forward_ad=True, fast_mode=True
    )
    assert gradgradcheck(function, operands, check_batched_grad=True, fast_mode=True)


@pytest.mark.parametrize("scaled", [True, False])
def test_third_derivatives_in_inputs_and_weights(backend, scaled):
    layer = KANLinear(2, 2, 2, 5, enable_standalone_scale_spline=scaled)
    function, weights = as_function(shaken(layer))

    def gradients(*operands):
        return torch.autograd.grad(function(*operands).sin().sum(), operands, create_graph=True)

    assert gradgradcheck(gradients, (points(3, 2).requires_grad_(), *weights), fast_mode=True)


def test_fifth_order_stays_on_the_kernels(kernel_calls, monkeypatch):
    model, x = shaken(KAN([1, 2, 1], spline_order=7)), points(5, 1).requires_grad_()
    (expected,) = nested_gradients(model, x, [(0,) * 5])
    expected = expected, *weight_gradients(model, [expected])
    monkeypatch.setattr(reference, "run", lambda *_: pytest.fail("the reference was used"))
    u = model(x)
    for _ in range(5):
        u = gradient(u, x)
    assert_agree((u, *weight_gradients(model, [u])), expected)
    assert max(plan.order for plan in kernel_calls) == 6


def test_only_the_wanted_gradients_are_computed(kernel_calls):
    model, x = KAN([2, 3, 1]), torch.randn(4, 2, requires_grad=True)
    gradient(gradient(model(x), x), x)
    assert not any(plan.weights for plan in kernel_calls)
    y = model(x)
    kernel_calls.clear()
    torch.autograd.grad(y.sum(), model.layers[1].base)
    assert [(bool(plan.inputs), bool(plan.weights)) for plan in kernel_calls] == [(False, True)]


def test_gradient_in_a_hidden_activation(backend):
    first, second = shaken(KANLinear(2, 3)), shaken(KANLinear(3, 1))
    hidden = first(points(4, 2))
    expected = torch.cat(nested_gradients(second, hidden, [(0,), (1,), (2,)]), 1)
    assert_agree(gradient(second(hidden), hidden), expected)


def test_a_forced_back_end_belongs_to_its_thread_and_its_forward_calls(kernel_calls):
    model, x = KAN([2, 3, 1]), torch.randn(4, 2)
    loss = model(x).sum()
    with use_backend("reference"):
        loss.backward()
        assert len(kernel_calls) == 4
        thread = threading.Thread(target=model, args=(x,))
        thread.start()
        thread.join()
    assert len(kernel_calls) == 6


def test_threads_share_a_model():
    model, batches = KAN([5, 9, 3]), torch.randn(16, 40, 5).unbind()

    def step(x):
        return weight_gradients(model, [model(x)])

    with ThreadPoolExecutor(4) as pool:
        for found, x in zip(pool.map(step, batches), batches, strict=True):
            assert_agree(found, step(x), 1e-6)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(backend, reentrant):
    model, x = shaken(KAN([2, 3, 1])), points(4, 2).requires_grad_()
    checkpoint(model, x, use_reentrant=reentrant).sin().sum().backward()
    assert_agree([p.grad for p in model.parameters()], weight_gradients(model, [model(x)]))
    assert_agree(x.grad, gradient(model(x).sin(), x))


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_derivatives(reentrant):
    model, x = shaken(KAN([2, 3, 1])), points(4, 2).requires_grad_()

    def curvature(x):
        return derivatives(model, x, [(0, 0)])[0]

    checkpoint(curvature, x, use_reentrant=reentrant).sin().sum().backward()
    assert_agree([p.grad for p in model.parameters()], weight_gradients(model, [curvature(x)]))


def test_derivatives_do_not_try_again_when_memory_runs_out():
    calls = []

    def model(x):
        calls.append(x)
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        derivatives(model, points(4, 2), [(0,)])
    assert len(calls) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe or absent elsewhere")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers():
    model, x, threads = KAN([64, 64, 2]), torch.randn(4, 2000, 64), torch.get_num_threads()
    torch.set_num_threads(2)  # a child that waited for its parent's threads would hang
    try:
        expected = model(x).detach()
        loader = DataLoader(
            x,
            collate_fn=lambda rows: model(rows[0]).detach(),
            num_workers=1,
            multiprocessing_context="fork",
            timeout=60,
        )
        torch.testing.assert_close(torch.stack(list(loader)), expected)
    finally:
        torch.set_num_threads(threads)


def test_inference_mode(backend):
    model, x = KAN([2, 3, 1]), torch.randn(4, 2)
    with torch.inference_mode():
        y = model(x + 0)
    assert not y.requires_grad
    assert torch.equal(y, model(x))


def test_an_output_can_be_changed_in_place(backend):
    layer, x = shaken(KANLinear(2, 3)), points(2, 4, 2)
    expected = weight_gradients(layer, [layer(x).relu()])
    assert_agree(weight_gradients(layer, [layer(x).relu_()]), expected)


def test_a_weight_changed_before_backward_is_noticed(kernel_calls):
    layer = KANLinear(2, 3)
    y = layer(torch.randn(4, 2))
    with torch.no_grad():
        layer.coefficients += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_lbfgs_fits_a_curve(backend):
    layer, x = KANLinear(1, 1, 10, dtype=torch.float64), torch.linspace(-1, 1, 50).double()[:, None]
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        error = (layer(x) - (3 * x).sin()).square().mean()
        error.backward()
        return error

    optimizer.step(loss)
    assert loss() < 1e-5


def test_knots_can_be_learned():
    layer, x = shaken(KANLinear(1, 2, 3)), points(6, 1)
    grid = layer.grid.clone().requires_grad_()
    assert gradcheck(lambda knots: functional_call(layer, {"grid": knots}, x), grid, fast_mode=True)


UNUSUAL = {
    "negated view": torch._neg_view,
    "sparse": torch.Tensor.to_sparse,
    "zeros with no storage": lambda t: torch._efficientzerotensor(t.shape, dtype=t.dtype),
    "stride zero": lambda t: t[:1].expand_as(t),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_tensors_whose_values_are_not_at_their_pointer(kernel_calls, name):
    layer, x, seed = shaken(KANLinear(2, 2)), UNUSUAL[name](points(3, 2)), points(3, 2)
    plain = torch.tensor(x.to_dense().clone().tolist(), dtype=x.dtype)
    assert_agree(layer(x), layer(plain))
    assert_agree(
        torch.autograd.grad(layer(seed), layer.parameters(), x),
        torch.autograd.grad(layer(seed), layer.parameters(), plain),
    )
    assert len(kernel_calls) == 6


def test_a_subclass_sees_torch_operations():
    class Tagged(torch.Tensor):
        pass

    layer, x = shaken(KANLinear(2, 3)), points(4, 2)
    y = layer(x.as_subclass(Tagged))
    assert type(y) is Tagged
    assert_agree(y.as_subclass(torch.Tensor), layer(x))

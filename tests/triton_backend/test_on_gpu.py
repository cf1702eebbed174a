"""How both GPU back ends sit in torch's runtime: streams, graphs, determinism and devices."""

import copy
import warnings
from contextlib import contextmanager

import pytest
import torch

import kan_fast
from kan_fast import KANLinear
from kan_fast.backends import selfcheck
from kan_fast.bases import BSpline, Chebyshev
from tests.triton_backend import support

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["triton", "cuda"])
def name(request):
    support.require_gpu(request.param)
    with kan_fast.use_backend(request.param):
        yield request.param


@pytest.fixture(params=[(BSpline(), 40), (BSpline(), 200), (Chebyshev(), 40)], ids=str)
def layer(request, name):
    basis, outputs = request.param
    return KANLinear(50, outputs, basis=basis, device="cuda")


@contextmanager
def deterministic(mode):
    before = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(mode, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warn_only)


def batch(layer, rows=3000):
    return torch.randn(rows, layer.in_features).to(layer.coefficients).requires_grad_()


def step(layer, x):
    y = layer(x)
    return y.detach(), *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])


def assert_right(results, layer, x):
    with kan_fast.use_backend("reference"):
        exact = step(copy.deepcopy(layer).double(), x.detach().double().requires_grad_())
    assert selfcheck.disagreement(results, exact, x.dtype) is None


def test_the_self_check_passes(name):
    assert selfcheck.check_backend(name) is None


def test_the_current_stream_is_used(layer):
    x, fresh = batch(layer), batch(layer).detach()
    step(layer, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would read x before the copy
        x.data.copy_(fresh)
        results = step(layer, x)
    torch.cuda.synchronize()
    assert_right(results, layer, x)


@pytest.mark.parametrize("mode", [False, True], ids=["default", "deterministic"])
def test_a_step_is_captured_at_a_batch_size_not_seen_before(layer, mode):
    graph, x = torch.cuda.CUDAGraph(), batch(layer, 2500)
    with deterministic(mode):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            step(layer, batch(layer))
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            results = step(layer, x)
    x.data.normal_()
    graph.replay()
    assert_right(results, layer, x)


def test_a_warm_step_does_not_wait_for_the_gpu(layer):
    x = batch(layer, 777)
    with deterministic(False):
        step(layer, batch(layer))
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = step(layer, x)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_right(results, layer, x)


def test_deterministic_results_repeat_bit_for_bit(layer):
    x = batch(layer, 20_000)
    with deterministic(True):
        first, *others = (step(layer, x) for _ in range(4))
    assert all(torch.equal(a, b) for other in others for a, b in zip(first, other, strict=True))


def test_the_tensors_device_is_used(layer):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = batch(layer.to("cuda:1"))
    assert_right(step(layer, x), layer, x)


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_a_call_large_enough_to_be_tuned(name, precision):
    layer = KANLinear(256, 64, device="cuda")
    x, before = batch(layer, 20_000), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        with deterministic(False):
            assert_right(step(layer, x), layer, x)
    finally:
        torch.set_float32_matmul_precision(before)


def test_offsets_past_32_bits(name):
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free GPU memory")
    layer = KANLinear(64, 16, device="cuda")
    with torch.no_grad():
        x = torch.randn(2**25 + 100, 64, device="cuda")
        torch.testing.assert_close(layer(x)[-100:], layer(x[-100:]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("widths", [[2, 8, 1], [64, 300, 64]], ids=str)
def test_the_default_choice_needs_no_fallback(widths):
    support.require_gpu("triton")
    model = kan_fast.KAN(widths, device="cuda")
    x = torch.randn(500, widths[0], device="cuda", requires_grad=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kan_fast")
        assert_right(step(model, x), model, x)

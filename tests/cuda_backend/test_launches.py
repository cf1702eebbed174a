"""How calls become launches, seen through the emulation."""

import random

import pytest
import torch

import kan_fast
from kan_fast.backends import cuda
from kan_fast.backends.plan import Edges
from kan_fast.bases import RBF, BSpline, Chebyshev
from tests.conformance import cases, refit_cases
from tests.conformance.cases import JET, PLAIN, Case
from tests.cuda_backend.cases import all_partials
from tests.cuda_backend.emulator import DEVICE, H100, STREAM, TINY, emulated


def results(case, operands):
    plans = case.plans()
    return cuda.run(plans["outputs"], *operands[:2], []) + cuda.run(plans["both"], *operands)


def test_every_launch_takes_the_tensors_device_and_the_current_stream():
    with emulated("address", H100) as emulator:
        cases.check_run(cuda, Case("small"), torch.float32)
        cases.check_point_gradients(cuda, Case("small"), torch.float32)
        refit_cases.check_refit(cuda, refit_cases.RefitCase("small"))
    assert {launch[:2] for launch in emulator.launches} == {(DEVICE, STREAM)}


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 10), (10, 1)])
def test_a_physics_layer_fills_an_h100_in_four_launches(inputs, outputs):
    case = Case("physics", 4000, inputs, outputs, BSpline(5, 5), JET)
    with emulated("address", H100) as emulator:
        results(case, case.operands(torch.float64))
    *sums, _finish = emulator.launches
    assert len(sums) == 3
    assert min(launch.blocks for launch in sums) >= 0.9 * H100.multiprocessors


@pytest.mark.parametrize("grid_size", [5, 1000], ids=["on-chip", "off-chip"])
def test_results_do_not_depend_on_the_order_of_blocks_or_threads(grid_size):
    case = Case("any", 700, 2, 40, BSpline(grid_size))
    runs = []
    for backwards in (False, True):
        with emulated("address", H100._replace(multiprocessors=4, reversed=backwards)):
            runs.append(results(case, case.operands(torch.float32)))
    assert all(map(torch.equal, *runs))


@pytest.mark.parametrize("view", ["strided", "misaligned"])
def test_views_give_the_results_of_their_copies(view):
    def as_view(tensor):
        if view == "strided":
            return torch.stack([tensor, tensor], -1)[..., 0]
        return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)

    case = Case("aligned", outputs=16, terms=JET)
    operands = case.operands(torch.float64)
    edges, points, cotangents = ([as_view(tensor) for tensor in group] for group in operands)
    with emulated("address", TINY):
        torch.testing.assert_close(
            results(case, (Edges(*edges), points, cotangents)), results(case, operands)
        )


@pytest.mark.parametrize("seed", range(40))
def test_random_layers_on_random_devices(seed):
    pick = random.Random(seed).choice
    spline = BSpline(pick([1, 4, 30, 400]), pick(range(1, 8)))
    case = Case(
        "random",
        pick([1, 2, 3, 5, 33, 130]),
        pick([1, 2, 7, 17]),
        pick([1, 2, 3, 4, 12, 31, 66]),
        pick([spline, spline, Chebyshev(pick([1, 7, 8])), RBF(pick([2, 33]))]),
        pick([PLAIN, PLAIN, JET, all_partials(1, 1), all_partials(3, 2)]),
        pick(["silu", "identity", "none"]),
        scaled=pick([True, False]),
    )
    gpu = pick([H100, TINY])._replace(multiprocessors=pick([1, 5, 40]))
    with emulated("address", gpu):
        cases.check_run(cuda, case, torch.float64)


def test_a_refused_launch_raises():
    without_shared_memory = TINY._replace(shared_bytes=1024)
    case = Case("any")
    with emulated("address", without_shared_memory), pytest.raises(RuntimeError, match="to launch"):
        results(case, case.operands(torch.float32))


def test_a_physics_loss_trains_through_the_kernels(monkeypatch):
    """The whole way down: layers, autograd rules, the first-use check and the kernels."""
    model = kan_fast.KAN([2, 4, 1], spline_order=5, dtype=torch.float64)
    x = torch.rand(20, 2, dtype=torch.float64)

    def gradients(backend):
        with kan_fast.use_backend(backend):
            u, u_xx, u_xy = kan_fast.derivatives(model, x, wrt=[(), (0, 0), (0, 1)])
            return torch.autograd.grad((u * u_xx + u_xy).square().sum(), list(model.parameters()))

    expected = gradients("reference")
    monkeypatch.setattr(cuda, "unavailable", lambda: None)
    monkeypatch.setattr(cuda, "declines", lambda *_: None)
    with emulated("address", H100) as emulator:
        actual = gradients("cuda")
    assert emulator.launches
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)

import pytest
import torch

import kan_fast
from kan_fast.backends import cpu


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def uninitialised_memory_is_nan(request):
    """In this mode torch fills new tensors with NaN, so an element left unwritten fails a test.

    It also turns off the tuning of GPU kernels, so the GPU tests run without it.
    """
    torch.use_deterministic_algorithms(not request.node.get_closest_marker("gpu"), warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def skip_unless_available(name):
    if name not in kan_fast.available_backends():
        pytest.skip(f"the {name} back end is not available")


@pytest.fixture(params=["reference", "cpu"])
def backend(request):
    """Runs the test once on each back end that takes CPU tensors."""
    skip_unless_available(request.param)
    with kan_fast.use_backend(request.param):
        yield request.param


@pytest.fixture
def kernel_calls(monkeypatch):
    """The plans that reach the CPU kernels, with no back end forced."""
    skip_unless_available("cpu")
    plans, run = [], cpu.run

    def recording_run(plan, *operands):
        plans.append(plan)
        return run(plan, *operands)

    monkeypatch.setattr(cpu, "run", recording_run)
    return plans

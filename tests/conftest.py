import os

import pytest
import torch

import kan_fast
from kan_fast.backends import cpu, triton
from tests.native import missing
from tests.triton_backend import support


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # the workers of pytest-xdist already fill the cores
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """For `--dist loadgroup`: tests that share a compiled program or a process share a worker."""
    if hasattr(config, "workerinput"):
        for item in items:
            group = "emulated" if hasattr(item.module, "emulated") else item.module.__name__
            item.add_marker(pytest.mark.xdist_group(group))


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


@pytest.fixture(scope="module")
def interpreted():
    """`interpreted(function, *arguments)` runs it in a process where Triton interprets."""
    with support.worker(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="") as call:
        if reason := call(triton.unavailable):
            missing(reason)
        yield call

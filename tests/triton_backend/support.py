"""Triton reads TRITON_INTERPRET once, at import, so interpreted tests run in another process."""

import importlib.util
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import pytest
import torch

import kan_fast
from kan_fast.backends import triton


def skip_but_not_in_ci(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"CI must check the Triton kernels, but {reason}")
    pytest.skip(reason)


def require_gpu(name):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if name not in kan_fast.available_backends():
        pytest.skip(f"the {name} back end is not available")


@contextmanager
def worker(**environment):
    """Gives `call(function, *arguments)`, which runs it in one process with this environment."""
    if importlib.util.find_spec("triton") is None:
        skip_but_not_in_ci("Triton is not installed")
    with ProcessPoolExecutor(1, get_context("spawn"), _start, (environment,)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@contextmanager
def interpreter():
    with worker(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="") as call:
        if reason := call(triton.unavailable):
            skip_but_not_in_ci(reason)
        yield call


def _start(environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    # In this mode torch fills new tensors with NaN, so an element left unwritten fails a test.
    torch.use_deterministic_algorithms(True)

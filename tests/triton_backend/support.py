"""Triton reads TRITON_INTERPRET once, at import, so interpreted tests run in another process."""

import importlib.util
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from unittest import mock

import pytest
import torch

import kan_fast
from tests.native import missing


def require_gpu(name):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if name not in kan_fast.available_backends():
        pytest.skip(f"the {name} back end is not available")


@contextmanager
def worker(**environment):
    """Gives `call(function, *arguments)`, which runs it in one process with this environment."""
    if importlib.util.find_spec("triton") is None:
        missing("Triton is not installed")
    # NumPy's idle BLAS threads would spin between the interpreter's small products.
    with mock.patch.dict(os.environ, environment, OPENBLAS_NUM_THREADS="1"):
        pool = ProcessPoolExecutor(1, get_context("spawn"), _start)
        pool.submit(int).result()  # starts the process
    with pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _start():
    torch.set_num_threads(1)
    # In this mode torch fills new tensors with NaN, so an element left unwritten fails a test.
    torch.use_deterministic_algorithms(True)

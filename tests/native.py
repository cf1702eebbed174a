"""For tests that compile the kernels into a program and talk to it."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def missing(reason):
    """A developer may lack a tool; CI may not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def compile_all(commands):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(partial(subprocess.run, capture_output=True, text=True), commands))


def encode(value):
    """As words; a list starts with its length."""
    if callable(value):
        return ""
    if isinstance(value, tuple | list):
        return " ".join([str(len(value)), *map(encode, value)])
    return str(int(value) if isinstance(value, bool) else value)


def memory_of(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (ctypes.c_char * ((last + 1) * tensor.element_size())).from_address(tensor.data_ptr())

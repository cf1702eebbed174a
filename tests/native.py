"""For tests that need a compiler, and for talking to the programs that they build."""

import ctypes
import os
import platform
import runpy
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

ROOT = Path(__file__).parents[1]

address_of = torch.Tensor.data_ptr  # the real one, which the CUDA emulation replaces


class ProgramStoppedError(Exception):
    """A sanitizer or the program found a fault. The message is its report."""


class Program:
    """A process that answers calls on its standard streams."""

    def __init__(self, command, **variables):
        self.report = tempfile.TemporaryFile("w+")  # noqa: SIM115
        # Older sanitizers cannot start where the kernel randomises addresses widely.
        fixed_layout = ["setarch", platform.machine(), "-R"]
        if subprocess.run([*fixed_layout, "true"], capture_output=True).returncode == 0:
            command = fixed_layout + command
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.report,
            env=os.environ | variables,
        )

    def send(self, message):
        self.process.stdin.write(message)
        self.process.stdin.flush()

    def read_line(self):
        if not (line := self.process.stdout.readline()):
            raise ProgramStoppedError(self.close())
        return line.decode().rstrip("\n")

    def read_into(self, memory):
        if self.process.stdout.readinto(memory) != len(memory):
            raise ProgramStoppedError(self.close())

    def close(self):
        """Waits for its end, and gives what it reported."""
        self.process.communicate()
        with self.report:
            self.report.seek(0)
            return self.report.read()


@cache
def setup_script():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "setup.py")))


def missing(reason):
    """A developer may lack a tool; CI may not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def compile_all(commands):
    """What each compiler wrote to its standard error. All must succeed."""
    with ThreadPoolExecutor(2) as pool:
        steps = list(pool.map(partial(subprocess.run, capture_output=True, text=True), commands))
    for step in steps:
        assert step.returncode == 0, step.stderr
    return [step.stderr for step in steps]


def encode(value):
    """As words; a list starts with its length."""
    if callable(value):
        return ""
    if isinstance(value, tuple | list):
        return " ".join([str(len(value)), *map(encode, value)])
    return str(int(value) if isinstance(value, bool) else value)


def memory_of(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (ctypes.c_char * ((last + 1) * tensor.element_size())).from_address(address_of(tensor))

"""Runs the `cuda` back end on CPU tensors: its Python, its bindings, its launchers and its kernels.

Only the compiled module and torch's device and stream calls are replaced. The module's stand-in
sends each call, with the tensors whose addresses were taken, to the program in `emulation`.
"""

import atexit
import ctypes
import os
import platform
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch

from kan_fast.backends.cuda import edges, extension
from tests.cuda_backend.toolchain import emulation_driver

DEVICE, STREAM = 3, 77
address_of = torch.Tensor.data_ptr


class Gpu(NamedTuple):
    driver: int = 13000
    multiprocessors: int = 132
    shared_bytes: int = 227 * 1024
    grid_limit: int = 2**31 - 1
    reversed: bool = False
    skipped_barrier: str = "none"  # or "file:line"


H100 = Gpu()
# On so few multiprocessors, small cases get the full tiles and long loops of large ones.
TINY = Gpu(multiprocessors=1, shared_bytes=64 * 1024, grid_limit=3, reversed=True)


class Launch(NamedTuple):
    device: int
    stream: int
    blocks: int


class DriverStoppedError(Exception):
    """A sanitizer or the emulation found a fault. The message is its report."""


def encode(value):
    if callable(value):
        return ""
    if isinstance(value, tuple | list):
        return " ".join([str(len(value)), *map(encode, value)])
    return str(int(value) if isinstance(value, bool) else value)


def memory_of(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (ctypes.c_char * ((last + 1) * tensor.element_size())).from_address(address_of(tensor))


def poisoned(allocate):
    """Workspaces are bytes, and these read as NaN in either precision."""

    def allocate_and_fill(*arguments, **options):
        tensor = allocate(*arguments, **options)
        ctypes.memset(address_of(tensor), 0xFF, tensor.nbytes)
        return tensor

    return allocate_and_fill


class Emulator:
    def __init__(self, sanitizer):
        self.gpu, self.launches, self.buffers = H100, [], {}
        self.report = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [emulation_driver(sanitizer)]
        # Older sanitizers cannot start where the kernel randomises addresses widely.
        fixed_layout = ["setarch", platform.machine(), "-R"]
        if subprocess.run(command, input=b"", capture_output=True).returncode:
            command = fixed_layout + command
        options = {
            "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0",
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.report,
            env=os.environ | options,
        )
        atexit.register(self.close)
        constants = dict(pair.split("=") for pair in self.read_line().split())
        functions = "run point_gradients spline_moments solve_banded driver_problem device_problem"
        self.module = SimpleNamespace(
            Plan=lambda *arguments: arguments,
            **{name: int(value) for name, value in constants.items()},
            **{name: partial(self.call, name) for name in functions.split()},
        )

    def close(self):
        self.process.communicate()
        self.report.close()

    @contextmanager
    def serving(self, gpu):
        self.gpu, self.launches, self.buffers = gpu, [], {}
        stream = {DEVICE: SimpleNamespace(cuda_stream=STREAM)}.get
        with (
            mock.patch.object(extension, "native", self.module),
            mock.patch.object(edges, "_compiled", edges._compiled.__wrapped__),
            mock.patch.multiple(torch.cuda, device=nullcontext, current_stream=stream),
            mock.patch.multiple(
                torch.Tensor,
                get_device=lambda _: DEVICE,
                data_ptr=lambda tensor: self.note_address(tensor),
                new_empty=poisoned(torch.Tensor.new_empty),
            ),
        ):
            yield self

    def note_address(self, tensor):
        if tensor.numel():
            self.buffers[address_of(tensor)] = tensor
        return address_of(tensor)

    def call(self, name, *arguments):
        self.send(f"{name} {encode(self.gpu)} {len(self.buffers)}\n".encode())
        for tensor in list(self.buffers.values()):
            self.send_buffer(tensor)
        self.send(f"{encode(arguments)}\n".encode())
        while (reply := self.read_line().split(" ", 1))[0] == "allocate":
            if address := arguments[-1](int(reply[1])):
                self.send_buffer(self.buffers[address])
            else:
                self.send(b"0 0\n")
        self.launches += [Launch(*map(int, text.split(","))) for text in self.read_line().split()]
        for tensor in list(self.buffers.values()):
            self.process.stdout.readinto(memory_of(tensor))
        self.buffers.clear()
        if reply[0] == "raised":
            raise RuntimeError(reply[1])
        return reply[1]

    def send_buffer(self, tensor):
        memory = memory_of(tensor)
        self.send(f"{ctypes.addressof(memory)} {len(memory)}\n".encode() + memory.raw)

    def send(self, message):
        self.process.stdin.write(message)
        self.process.stdin.flush()

    def read_line(self):
        if line := self.process.stdout.readline():
            return line.decode().rstrip("\n")
        self.process.wait()
        self.report.seek(0)
        raise DriverStoppedError(self.report.read())


_running = {}


def emulated(sanitizer, gpu):
    """A context in which the back end runs on the host. A driver is kept until it stops."""
    if sanitizer not in _running or _running[sanitizer].process.poll() is not None:
        _running[sanitizer] = Emulator(sanitizer)
    return _running[sanitizer].serving(gpu)

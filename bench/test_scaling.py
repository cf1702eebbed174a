"""How a layer's training step scales: with the grid, with threads, and against the FMA peak."""

import ctypes
import os
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pytest
import torch

from bench.cases import Entry, Network, entries, hidden_layer_step, over
from bench.markdown import at_least, at_most, cell, each, table, targets, time_table
from kan_fast.comparison.contenders import EQUAL_SIZE, KAN_FAST, OURS, mlp_contenders
from kan_fast.training.least_squares import weight_count

MEDIUM = Network(4096, (64, 64))
GRIDS = (5, 32, 100, 1000)
WIDE = [Network(1024, (256, 256)), Network(4096, (512, 512)), Network(1024, (1024, 1024))]
THREADED = [MEDIUM, WIDE[0], Network(128, (784, 64)), Network(65536, (3, 10))]
LOOP, LOOP_COUNT = "multiply-add loop", 10**9
PASSES = 3  # forward, input gradient, weight gradient


@cache
def compiled_loop():
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    source = Path(__file__).with_name("multiply_add.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/multiply_add.so"
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(library).multiply_add
    function.argtypes = ctypes.c_long, ctypes.c_float, ctypes.c_int
    return function


def loop_step(device):
    if device.type != "cpu":
        pytest.skip("measures a CPU")
    return partial(compiled_loop(), LOOP_COUNT, 0.5, torch.get_num_threads())


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def ours(network):
    return entries(network, [KAN_FAST], hidden_layer_step)[0]


def beside_peak(network):
    linear = [c for c in mlp_contenders(network.layers()) if c.name == EQUAL_SIZE]
    timed = entries(network, [KAN_FAST, *linear], hidden_layer_step)
    return [Entry(network, LOOP, loop_step), *timed]


@over([[replace(ours(replace(MEDIUM, grid=g)), case=MEDIUM, name=f"G = {g}") for g in GRIDS]])
def test_grid(entry, race):
    race(entry)


@over(map(beside_peak, WIDE))
def test_peak(entry, race):
    race(entry)


@over(
    [
        replace(entry, name=name, context=partial(threads, n))
        for name, n in [("1 thread", 1), ("2 threads", 2)]
    ]
    for entry in [*map(ours, THREADED), Entry(LOOP, LOOP, loop_step)]
)
def test_threads(entry, race):
    race(entry)


def grid_cost(times):
    return times["G = 100"] / times["G = 5"]


def thread_gain(times):
    return times["1 thread"] / times["2 threads"]


def report(results, docs):
    peak = max((LOOP_COUNT / times[LOOP] for times in results["peak"].values()), default=0)
    percent, rate = "{:.0%}".format, lambda figure: f"{figure / 1e9:.0f} G/s"
    shares, rows = {}, []
    for network, times in results["peak"].items():
        inputs, outputs = network.widths
        needed = PASSES * network.rows * inputs * outputs * (network.degree + 2) / times[OURS]
        linear = PASSES * network.rows * weight_count(network.layers()[0]) / times[EQUAL_SIZE]
        shares[network] = needed / peak
        figures = [(peak, rate), (needed, rate), (needed / peak, percent), (linear / peak, percent)]
        rows.append([str(network), *(cell(*figure) for figure in figures)])
    gains = each(results["threads"], thread_gain)
    gains.pop(LOOP, None)
    return [
        targets(
            at_most("Time at G = 100 over that at G = 5", each(results["grid"], grid_cost), 1.5),
            at_least("Share of the multiply-add peak on wide layers", shares, 0.7, percent),
            at_least("Gain from a second thread", gains, 1.7),
        ),
        time_table(
            "Grid size", results["grid"], [f"G = {g}" for g in GRIDS], {"100 / 5": grid_cost}
        ),
        table(["Multiply-adds", "peak", OURS, "our share", "`nn.Linear`'s share"], rows),
        time_table("Threads", results["threads"], ["1 thread", "2 threads"], {"gain": thread_gain}),
    ]

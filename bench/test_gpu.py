"""Both GPU back ends and the default choice, beside the MLPs and the peers. Needs --device cuda."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch

import kan_fast
from bench.cases import Network, entries, hidden_layer_step, over
from bench.losses import (
    MLP_ONE_PASS,
    OURS_ONE_PASS,
    gradient_step,
    laplacian,
    physics_entries,
)
from bench.markdown import at_least, at_most, each, targets, time_table
from bench.test_laplacian import one_pass_lead
from bench.test_layer import RATIOS, cost, lead_targets
from kan_fast.backends.selection import load
from kan_fast.comparison.contenders import (
    EQUAL_SIZE,
    OURS,
    PEERS,
    SAME_WIDTH,
    all_contenders,
)

BACKENDS = ("triton", "cuda")
SHAPES = [
    Network(128, (784, 64)),
    Network(4096, (64, 64)),
    Network(4096, (64, 64), grid=100),
    Network(65536, (3, 10)),
    Network(16384, (255, 257)),
    Network(8192, (1024, 1024)),
]
HALF = [Network(8192, (1024, 1024), dtype=torch.bfloat16)]
PHYSICS = [Network(2601, (2, 10, 1)), Network(10000, (2, 32, 32, 32, 1))]


@contextmanager
def forced(name):
    if reason := load(name).unavailable():
        pytest.skip(reason)
    try:
        with kan_fast.use_backend(name):
            yield
    except RuntimeError as error:
        if "cannot serve this call" not in str(error):
            raise
        pytest.skip(str(error))


def layer_entries(network):
    found = entries(network, all_contenders(network.layers(), compiled=True), hidden_layer_step)
    return [replace(found[0], name=n, context=partial(forced, n)) for n in BACKENDS] + found


def captured(make, device):
    if device.type != "cuda":
        pytest.skip("CUDA graphs need --device cuda")
    step, stream, graph = make(device), torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        for _ in range(3):  # compiling, tuning and self-checks must not be captured
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return lambda step=step: graph.replay()  # `step` keeps the graph's inputs alive


def captured_entries(network):
    """Every contender is captured, except inkan's gather, whose backward pass synchronises."""
    return [
        entry
        if "gathering" in entry.setting
        else replace(entry, make=partial(captured, entry.make))
        for entry in physics_entries(network, partial(gradient_step, laplacian))
    ]


@over(map(captured_entries, PHYSICS))
def test_captured(entry, race):
    race(entry)


@over(map(layer_entries, HALF))
def test_half(entry, race):
    race(entry)


@over(map(layer_entries, SHAPES))
def test_training(entry, race):
    race(entry)


def report(results, docs):
    training, half, physics = results["training"], results["half"], results["captured"]
    columns = [OURS, *BACKENDS, SAME_WIDTH, EQUAL_SIZE, *PEERS]
    return [
        targets(
            *lead_targets("Training", training),
            at_most(
                "bfloat16 at width 1024, over the equal-size `nn.Linear`", each(half, cost), 1.25
            ),
            at_least(
                "Captured physics step, lead over the fastest peer",
                each(physics, one_pass_lead),
                10,
            ),
        ),
        time_table("Training", training | half, columns, RATIOS),
        time_table(
            "Captured Laplacian step",
            physics,
            [OURS_ONE_PASS, OURS, MLP_ONE_PASS, EQUAL_SIZE, *PEERS],
            {"fastest peer / ours": one_pass_lead},
        ),
    ]

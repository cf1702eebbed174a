"""Peak memory of one training step on a large batch. Each contender gets a fresh process."""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
import torch

from bench.cases import Network, entries, hidden_layer_step, over
from bench.markdown import at_most, cell, each, table, targets
from kan_fast.comparison.contenders import (
    DENSE,
    EQUAL_SIZE,
    OURS,
    PEERS,
    SAME_WIDTH,
    all_contenders,
)

NETWORK = Network(36864, (784, 64))
CONTENDERS = [
    c for c in all_contenders(NETWORK.layers(), compiled=True) if not c.compiles or c.name == DENSE
]
ENTRIES = entries(NETWORK, CONTENDERS, hidden_layer_step)


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(index, device):
    """All that is allocated from before the model and its input are made to the step's end."""
    torch.nn.Linear(64, 64)(torch.ones(64, 64)).sum().backward()  # torch's own first-use costs
    before = resident_bytes("VmRSS")
    ENTRIES[index].make(device)()
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resident_bytes("VmHWM") - before  # getrusage would count the parent's peak


@over([ENTRIES])
def test_peak(entry, record, device):
    def measure():
        index = ENTRIES.index(entry)
        if sys.platform != "linux":
            pytest.skip("read from Linux's /proc")
        if reason := CONTENDERS[index].declines(NETWORK.layers(device), NETWORK.rows):
            pytest.skip(reason)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(peak_bytes, index, device).result()

    record(entry, measure)


def report(results, docs):
    sizes = results["peak"][NETWORK]
    megabytes = "{:,.0f} MB".format
    ratio = each(results["peak"], lambda sizes: sizes[OURS] / sizes[SAME_WIDTH])
    rows = [
        [name, cell(sizes[name] / 1e6, megabytes), cell(sizes[name] / sizes[SAME_WIDTH])]
        for name in (OURS, SAME_WIDTH, EQUAL_SIZE, *PEERS)
    ]
    return [
        targets(at_most("Peak memory over the same-width `nn.Linear`'s", ratio, 1.5)),
        table([str(NETWORK), "peak", "over same-width"], rows),
    ]

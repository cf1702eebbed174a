"""The emulation finds the faults that it is there for."""

import pytest
import torch

from kan_fast.backends import cuda
from kan_fast.backends.cuda import edges
from tests.conformance import cases
from tests.cuda_backend.emulator import TINY, emulated
from tests.cuda_backend.toolchain import SOURCES
from tests.native import ProgramStoppedError

BARRIERS = [
    pytest.param(path.name, number, id=f"{path.name}:{number}")
    for path in sorted(SOURCES.glob("*.cu*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line
]


@pytest.mark.parametrize(("file", "line"), BARRIERS)
def test_leaving_out_any_barrier_is_a_reported_race(file, line):
    case = cases.Case("several-steps", 300, 9, 24)

    def run_every_kernel():
        cases.check_run(cuda, case, torch.float32)
        cases.check_point_gradients(cuda, case, torch.float32)

    with (
        emulated("thread", TINY._replace(skipped_barrier=f"{file}:{line}")),
        pytest.raises(ProgramStoppedError, match="ThreadSanitizer: data race"),
    ):
        run_every_kernel()


def test_a_write_past_a_result_is_reported(monkeypatch):
    case = cases.Case("short")
    operands = case.operands(torch.float32)
    monkeypatch.setattr(edges, "allocate", lambda *_: [torch.empty(case.rows * case.outputs - 1)])
    with (
        emulated("address", TINY),
        pytest.raises(ProgramStoppedError, match="heap-buffer-overflow"),
    ):
        cuda.run(case.plans()["outputs"], *operands[:2], [])

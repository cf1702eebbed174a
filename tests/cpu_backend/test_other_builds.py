"""The conformance cases under the sanitizers, and on NEON through an emulator."""

import shutil
import sys

import pytest
import torch

from tests.conformance import cases, refit_cases
from tests.cpu_backend.standalone import Standalone, build
from tests.native import missing

SANITIZERS = "address,undefined,float-cast-overflow"
# The compiler, and what runs its programs.
BUILDS = {
    "sanitized": (f"g++ -O0 -fsanitize={SANITIZERS} -fno-sanitize-recover=all", []),
    "neon": ("aarch64-linux-gnu-g++ -O1 -ffp-contract=fast -static", ["qemu-aarch64"]),
}


@pytest.fixture(scope="module", params=BUILDS)
def program(request, tmp_path_factory):
    compiler, runner = BUILDS[request.param]
    for tool in (compiler.split()[0], *runner):
        if sys.platform != "linux" or not shutil.which(tool):
            missing(f"needs {tool} on Linux")
    program = Standalone([*runner, build(tmp_path_factory.mktemp(request.param), compiler)])
    assert request.param != "neon" or program.instruction_sets == ["neon"]
    yield program
    report = program.close()
    assert program.process.returncode == 0, report


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
def test_edge_kernels(program, dtype):
    for _ in program.each_instruction_set():
        for case in cases.CASES:
            cases.check_run(program, case, dtype)
            cases.check_point_gradients(program, case, dtype)
        for case in cases.HOSTILE:
            cases.check_hostile_rows(program, case, dtype)


@pytest.mark.parametrize("outputs", [2, 70])
@pytest.mark.parametrize("grid_size", [5, 60, 400])
def test_disordered_knots_spoil_only_their_input(program, grid_size, outputs):
    case = cases.Case("disordered", 50, 4, outputs, cases.BSpline(grid_size))
    edges, points, cotangents = case.operands(torch.float32)
    plan = case.plans()["both"]
    for _ in program.each_instruction_set():
        expected = program.run(plan, edges, points, cotangents)[0]
        grid = edges.grid.clone()
        grid[0], grid[1], grid[2, ::2] = grid[0].flip(0), 0, torch.nan
        grid[0, -1] = torch.inf
        actual = program.run(plan, edges._replace(grid=grid), points, cotangents)[0]
        assert torch.equal(actual[:, 3], expected[:, 3])


def test_refit_kernels(program):
    for case in refit_cases.REFIT_CASES:
        refit_cases.check_refit(program, case)
    for case in refit_cases.DISORDERED:
        refit_cases.check_disordered(program, case)


def test_gram_kernel(program):
    for _ in program.each_instruction_set():
        for shape in [(1, 1), (7, 25), (530, 11), (20, 131)]:
            cases.check_gram(program.add_gram, *shape)

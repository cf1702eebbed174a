"""What nvcc makes of the kernels, with the flags that an install uses."""

import re
from pathlib import Path

import pytest

from tests.cuda_backend.toolchain import SOURCES
from tests.native import compile_all, missing, setup_script

ARCHITECTURES = [75, 90]  # the oldest supported, and the one tuned for
KERNEL_FILES = sorted(SOURCES.glob("*.cu"))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """For each file, the assembler's report and the PTX."""
    setup = setup_script()
    if not (nvcc := setup.find_nvcc()):
        missing("needs nvcc")
    folder = tmp_path_factory.mktemp("nvcc")
    command = [nvcc, setup.architecture_flag(ARCHITECTURES), *setup.CUDA_FLAGS, "-fatbin"]
    command += ["-Xptxas=-v", "--Werror=all-warnings", "--keep", f"--keep-dir={folder}"]
    reports = compile_all([*command, path, "-o", folder / path.stem] for path in KERNEL_FILES)
    return {
        path.name: (report, Path(folder, f"{path.stem}.ptx").read_text())
        for path, report in zip(KERNEL_FILES, reports, strict=True)
    }


@pytest.mark.parametrize("name", [path.name for path in KERNEL_FILES])
def test_no_kernel_spills_or_keeps_an_array_in_local_memory(compiled, name):
    report, ptx = compiled[name]
    kernels = re.findall(r"Function properties for (\w+_kernel\w*)\s+(.*)", report)
    assert len(kernels) == len(ARCHITECTURES) * ptx.count(".entry") > 0
    for kernel, memory in kernels:
        assert memory == "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads", kernel


@pytest.mark.parametrize("name", ["outputs.cu", "inputs.cu", "weights.cu"])
def test_each_gather_loads_sixteen_bytes_at_a_time(compiled, name):
    kernels = compiled[name][1].split(".entry")[1:]
    gathers = [kernel for kernel in kernels if "finish" not in kernel.partition("(")[0]]
    assert gathers
    assert all("ld.global.nc.v4" in kernel for kernel in gathers)

"""Compiles the CUDA sources for the host."""

import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.native import ROOT, compile_all, missing

SOURCES = ROOT / "csrc" / "cuda"
EMULATION = Path(__file__).parent / "emulation"

SANITIZERS = {"address": "address,alignment", "thread": "thread"}
# The fibers switch stacks by jumps that control-flow protection would refuse.
HOST_FLAGS = (
    "-std=c++17 -Og -g1 -w -fno-strict-aliasing -fno-sanitize-recover=all -fcf-protection=none"
)


def emulation_driver(sanitizer):
    """The path of a program that holds all of csrc/cuda, compiled for the host."""
    if sys.platform != "linux" or not shutil.which("g++"):
        missing("emulating CUDA needs g++ on Linux")
    return f"{_build_drivers().name}/{sanitizer}"


@cache
def _build_drivers():
    folder = tempfile.TemporaryDirectory()
    # As one translation unit, which instantiates each template once and parses each header once.
    unit, threads = Path(folder.name, "all.cpp"), Path(folder.name, "threads.o")
    paths = [*sorted(SOURCES.glob("*.cu")), *SOURCES.glob("*.cpp"), EMULATION / "driver.cpp"]
    unit.write_text("".join(f'#include "{path}"\n' for path in paths))
    compiler = ["g++", *HOST_FLAGS.split(), f"-I{EMULATION}", f"-I{SOURCES}"]
    compile_all([[*compiler, "-c", EMULATION / "threads.cpp", "-o", threads]])
    compile_all(
        [*compiler, f"-fsanitize={checks}", unit, threads, "-o", f"{folder.name}/{name}"]
        for name, checks in SANITIZERS.items()
    )
    return folder

"""The source distribution, and what installing it does with each kind of compiler.

The real kernels are built once, before the tests. Here stand-ins take the compilers' place.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from setuptools.errors import OptionError

ROOT = Path(__file__).parents[2]
BUILD = runpy.run_path(str(ROOT / "setup.py"))

# Notes its arguments and leaves an empty output, as a compiler and as nvcc.
IDLE_COMPILER = """#!/bin/sh
[ "$1" = --list-gpu-code ] && exec echo sm_70 sm_75 sm_80 sm_86 sm_89 sm_90
echo "$(basename "$0") $*" >> "$(dirname "$0")/log"
while [ $# -gt 0 ]; do [ "$1" = -o ] && : > "$2"; shift; done
exit 0
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux scripts")


def build(hook, source, destination, **variables):
    """Calls a hook of the build back end, as pip does, with torch made impossible to import."""
    program = (
        "import sys; sys.modules['torch'] = None; from setuptools import build_meta; "
        f"build_meta.{hook}({str(destination)!r})"
    )
    unset = ("TORCH_CUDA_ARCH_LIST", "KAN_FAST_SKIP_CUDA", "CFLAGS", "CXXFLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    return subprocess.run(
        [sys.executable, "-c", program],
        cwd=source,
        env=environment | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "clone", ignore=leftovers)
    # Made with no compiler, so that it shows what is shipped whatever gets built.
    done = build("build_sdist", folder / "clone", folder, CXX="absent", KAN_FAST_SKIP_CUDA=1)
    assert done.returncode == 0, done.stderr
    return next(folder.glob("*.tar.gz"))


@pytest.fixture
def tools(tmp_path):
    """A folder of compilers that succeed."""
    folder = tmp_path / "toolkit" / "bin"
    folder.mkdir(parents=True)
    for name in ("c++", "nvcc"):
        (folder / name).write_text(IDLE_COMPILER)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def install(sdist, tmp_path, tools):
    """Builds a wheel from the sdist; gives the build's outcome and the wheel's modules."""
    subprocess.run(["tar", "xf", sdist, "-C", tmp_path], check=True)

    def build_wheel(**variables):
        compilers = {"CC": tools / "c++", "CXX": tools / "c++", "CUDA_HOME": tools.parent}
        done = build(
            "build_wheel", next(tmp_path.glob("kan_fast-*")), tmp_path, **compilers | variables
        )
        for wheel in tmp_path.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(tmp_path / "site")
        return done, sorted(path.name.split(".")[0] for path in tmp_path.glob("site/kan_fast/*.so"))

    return build_wheel


def test_the_sdist_holds_every_source_and_no_binary(sdist):
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    sources = [*ROOT.glob("csrc/*/*"), *ROOT.glob("kan_fast/**/*.py")]
    wanted = {path.relative_to(ROOT).as_posix() for path in sources}
    assert wanted | {"setup.py", "LICENSE", "kan_fast/py.typed"} <= shipped
    assert not [name for name in shipped if name.endswith((".so", ".o", ".pyc"))]


def test_with_no_compiler_the_reference_is_installed_and_says_so_once(install, tmp_path):
    done, modules = install(CXX="absent")
    assert done.returncode == 0, done.stderr
    assert modules == []

    # Without `site`, no editable install can lend this one its kernels.
    program = (
        f"import sys; sys.path += {sys.path!r}; import torch, kan_fast;"
        "layer = kan_fast.KANLinear(3, 2); layer(torch.ones(4, 3)).sum().backward();"
        "print(*layer(torch.ones(4, 3)).shape, 'cpu' in kan_fast.available_backends())"
    )
    command = [sys.executable, "-S", "-Walways", "-c", program]
    used = subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True)
    assert used.stdout == "4 2 False\n", used.stderr
    assert used.stderr.count("Install GCC or Clang") == 1


@pytest.mark.parametrize(
    ("tool", "remedy"), [("c++", "CC and CXX choose"), ("nvcc", "KAN_FAST_SKIP_CUDA=1")]
)
def test_a_compiler_that_fails_fails_the_install(install, tools, tool, remedy):
    (tools / tool).write_text(IDLE_COMPILER.replace("exit 0", "exit 1"))
    done, modules = install()
    assert done.returncode != 0
    assert remedy in done.stderr
    assert modules == []


def test_every_source_is_compiled_for_any_processor_and_without_torch(install, tools):
    done, modules = install()
    assert modules == ["_cpu", "_cuda"], done.stderr
    log = (tools / "log").read_text()
    for source in (*ROOT.glob("csrc/*/*.cpp"), *ROOT.glob("csrc/*/*.cu")):
        assert f"-c {source.relative_to(ROOT)} " in log
    assert "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,compute_75]" in log
    for unwanted in ("-march=native", "-ffast-math", "-ltorch"):
        assert unwanted not in log


def test_cuda_can_be_skipped(install):
    done, modules = install(KAN_FAST_SKIP_CUDA=1)
    assert modules == ["_cpu"], done.stderr


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("9.0", [90]),
        ("8.9 8.0+PTX", [80, 89]),
        ("7.0;7.5;9.0a;12.0", [75, 90]),
        ("Turing;Hopper", [75, 90]),
    ],
)
def test_torch_cuda_arch_list_is_read_as_torch_writes_it(monkeypatch, tools, listed, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert BUILD["architectures"](tools / "nvcc") == expected


@pytest.mark.parametrize("listed", ["6.1", "sm90"])
def test_a_list_with_no_usable_architecture_is_refused(monkeypatch, tools, listed):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    with pytest.raises(OptionError, match=r"such as '8\.0;9\.0'"):
        BUILD["architectures"](tools / "nvcc")

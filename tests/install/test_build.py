"""The source distribution, and what installing it does with each kind of compiler.

The real kernels are built once, before the tests. Here stand-ins take the compilers' place.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from setuptools.errors import OptionError

from tests.native import ROOT, missing, setup_script

# Notes its arguments and leaves an empty output, as a compiler and as nvcc.
IDLE_COMPILER = """#!/bin/sh
[ "$1" = --list-gpu-code ] && exec echo sm_70 sm_75 sm_80 sm_86 sm_89 sm_90
echo "$(basename "$0") $*" >> "$(dirname "$0")/log"
while [ $# -gt 0 ]; do [ "$1" = -o ] && : > "$2"; shift; done
exit 0
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux scripts")


def python(*arguments, cwd, **variables):
    """Runs with these build settings, and none of the developer's."""
    unset = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "TORCH_CUDA_ARCH_LIST", "KAN_FAST_SKIP_CUDA")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def build(hook, source, destination, **variables):
    """Calls a hook of the build back end, as pip does, with torch made impossible to import."""
    program = (
        "import sys; sys.modules['torch'] = None; from setuptools import build_meta; "
        f"build_meta.{hook}({str(destination)!r})"
    )
    return python("-c", program, cwd=source, **variables)


def stand_ins(tools):
    return {"CXX": tools / "c++", "CUDA_HOME": tools.parent}


def compiled_modules(site):
    return sorted(path.name.split(".")[0] for path in site.glob("kan_fast/*.so"))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    leftovers = shutil.ignore_patterns(".*_cache", ".git", ".venv", "build", "*.egg-info", "*.pyc")
    return shutil.copytree(ROOT, tmp_path_factory.mktemp("copy") / "clone", ignore=leftovers)


@pytest.fixture(scope="module")
def sdist(clone):
    # Made with no compiler, so that it shows what is shipped whatever gets built.
    done = build("build_sdist", clone, clone.parent, CXX="absent", KAN_FAST_SKIP_CUDA=1)
    assert done.returncode == 0, done.stderr
    return next(clone.parent.glob("*.tar.gz"))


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
        source = next(tmp_path.glob("kan_fast-*"))
        done = build("build_wheel", source, tmp_path, **stand_ins(tools) | variables)
        for wheel in tmp_path.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(tmp_path / "site")
        return done, compiled_modules(tmp_path / "site")

    return build_wheel


def test_the_sdist_holds_every_source_and_no_binary(sdist):
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    sources = [*ROOT.glob("csrc/*/*"), *ROOT.glob("kan_fast/**/*.py")]
    wanted = {path.relative_to(ROOT).as_posix() for path in sources}
    assert wanted | {"setup.py", "LICENSE", "kan_fast/py.typed"} <= shipped
    assert not [name for name in shipped if name.endswith((".so", ".o", ".pyc"))]


def test_pip_installs_from_a_git_url(clone, tmp_path, tools):
    if not shutil.which("git"):
        missing("needs git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test", "-c", "commit.gpgsign=false"]
    for command in ("init", "add .", "commit -m all"):
        subprocess.run([*git, *command.split()], cwd=clone, check=True, capture_output=True)
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"
    pip = "-m", "pip", "install", *offline, "--no-compile", "--target=site"
    done = python(*pip, f"git+{clone.as_uri()}", cwd=tmp_path, **stand_ins(tools))
    assert compiled_modules(tmp_path / "site") == ["_cpu", "_cuda"], done.stderr
    assert (tmp_path / "site" / "bin" / "kan-fast").exists()


def test_a_compiler_other_than_the_one_that_built_python_is_found(monkeypatch, tools):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tools))
    compiler = (tools / "c++").rename(tools / "clang++")
    assert setup_script().find_compiler() == "clang++"
    compiler.unlink()
    assert setup_script().find_compiler() is None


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
    ("tool", "remedy"), [("c++", "CXX chooses"), ("nvcc", "KAN_FAST_SKIP_CUDA=1")]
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
    assert setup_script().architectures(tools / "nvcc") == expected


@pytest.mark.parametrize("listed", ["6.1", "sm90"])
def test_a_list_with_no_usable_architecture_is_refused(monkeypatch, tools, listed):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    with pytest.raises(OptionError, match=r"such as '8\.0;9\.0'"):
        setup_script().architectures(tools / "nvcc")

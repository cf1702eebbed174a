"""Builds the compiled back ends. Neither links torch, so one build serves every torch version."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, ExecError, LinkError, OptionError

# No -march: the sources switch instruction sets on themselves, and pick one at run time.
CPU_FLAGS = ["-O2", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi"]
CUDA_FLAGS = ["-std=c++17", "-O2", "-Xcompiler=-fPIC,-fvisibility=hidden"]

GENERATIONS = (75, 80, 90, 100, 120)  # each also runs on the later chips of its major version
# Those of torch's names for architectures that the kernels support.
NAMED_ARCHITECTURES = {
    "Turing": "7.5",
    "Ampere": "8.0",
    "Ada": "8.9",
    "Hopper": "9.0",
    "Blackwell": "10.0 12.0",
}
SKIP_CUDA = "To install without the CUDA kernels, set KAN_FAST_SKIP_CUDA=1."


def job_count() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return int(os.environ.get("MAX_JOBS") or cores or 1)


def extension(name: str) -> Extension:
    def files(folder: str, *suffixes: str) -> list[str]:
        paths = Path("csrc", folder).rglob("*")
        return sorted(path.as_posix() for path in paths if path.suffix in suffixes)

    return Pybind11Extension(
        f"kan_fast._{name}",
        files(name, ".cpp", ".cu"),
        depends=files(name, ".h", ".cuh") + files("common", ".h"),
        cxx_std=17,
    )


def find_compiler() -> str | None:
    if sys.platform == "win32":  # Python's build tools drive MSVC, which has no vector extensions
        return None
    # Python names the compiler that built it, which need not be the one on this machine.
    usual = [sysconfig.get_config_var("CXX") or "c++", "c++", "g++", "clang++"]
    commands = [chosen] if (chosen := os.environ.get("CXX")) else usual
    return next((command for command in commands if shutil.which(command.split()[0])), None)


def find_nvcc() -> str | None:
    if sys.platform != "linux" or os.environ.get("KAN_FAST_SKIP_CUDA", "0") not in ("", "0"):
        return None
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=f"{home}/bin") or shutil.which("nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def architectures(nvcc: str) -> list[int]:
    listing = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    supported = {int(number) for number in re.findall(r"sm_(\d+)", listing)}
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if not wanted:
        return [number for number in GENERATIONS if number in supported]
    for name, versions in NAMED_ARCHITECTURES.items():
        wanted = wanted.replace(name, versions)
    # Lists written for torch often hold chips that are too old for the kernels or new for nvcc.
    listed = {int(major + minor) for major, minor in re.findall(r"(\d+)\.(\d)", wanted)}
    usable = sorted(number for number in listed & supported if number >= GENERATIONS[0])
    if not usable:
        raise OptionError(
            f"TORCH_CUDA_ARCH_LIST={wanted!r} names no architecture from 7.5 up that {nvcc} "
            f"supports; expected a list such as '8.0;9.0'. {SKIP_CUDA}"
        )
    return usable


def architecture_flag(numbers: list[int]) -> str:
    """One PTX, kept for later chips and assembled for each: nvcc's front end then runs once."""
    ptx = f"compute_{numbers[0]}"
    return f"-gencode=arch={ptx},code=[{','.join(f'sm_{n}' for n in numbers)},{ptx}]"


class BuildKernels(build_ext):
    def run(self) -> None:
        if compiler := find_compiler():
            os.environ["CXX"] = compiler
        else:
            self.warn("found no GCC or Clang: installing the reference back end alone")
            self.extensions = []
        super().run()

    def build_extension(self, ext: Extension) -> None:
        if ext.name == "kan_fast._cuda":
            self.build_cuda(ext)
            return
        threads = "-fopenmp" if sys.platform == "linux" and self.has_openmp() else "-pthread"
        ext.extra_compile_args += [*CPU_FLAGS, threads]
        ext.extra_link_args.append(threads)
        try:
            with ParallelCompile(default=job_count()):
                super().build_extension(ext)
        except (CompileError, LinkError) as error:
            raise CompileError(
                f"{error}\nThe CPU kernels need GCC or Clang with C++17, and Python's headers "
                "(python3-dev on Debian). CXX chooses the compiler."
            ) from error

    def has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text("#include <omp.h>\nint main() { return omp_get_max_threads(); }\n")
            command = [*self.compiler.compiler_cxx, "-fopenmp", source, "-o", f"{folder}/probe"]
            return subprocess.run(command, capture_output=True).returncode == 0

    def build_cuda(self, ext: Extension) -> None:
        """nvcc links as well as compiles, because it knows where its static runtime lies."""
        nvcc, target = find_nvcc(), Path(self.get_ext_fullpath(ext.name))
        folder = Path(self.build_temp, "cuda")
        objects = [str(folder / f"{Path(source).name}.o") for source in ext.sources]
        includes = [f"-I{path}" for path in (*ext.include_dirs, *self.include_dirs)]
        for path in (folder, target.parent):
            path.mkdir(parents=True, exist_ok=True)
        try:
            command = [nvcc, architecture_flag(architectures(nvcc)), *CUDA_FLAGS]

            def compile_source(source: str, output: str) -> None:
                subprocess.check_call([*command, *includes, "-c", source, "-o", output])

            with ThreadPoolExecutor(job_count()) as pool:
                list(pool.map(compile_source, ext.sources, objects))
            subprocess.check_call([*command, "-shared", "-cudart=static", *objects, "-o", target])
        except subprocess.CalledProcessError as error:
            raise ExecError(f"{error}\nThe kernels need CUDA 12 or later. {SKIP_CUDA}") from error


if __name__ == "__main__":
    setup(
        ext_modules=[extension("cpu"), *([extension("cuda")] if find_nvcc() else [])],
        cmdclass={"build_ext": BuildKernels},
    )

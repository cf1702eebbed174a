"""Solve a built-in problem, or the `problem` of a Python file; write a picture and the solution."""

import os
import runpy
import sys
import traceback
import zipfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kan_fast import pinn
from kan_fast.cli import terminal
from kan_fast.cli.terminal import UsageError
from kan_fast.extras import require
from kan_fast.pinn import plots, problems
from kan_fast.pinn.ladders import MODELS
from kan_fast.pinn.references.scoring import Reference, sample_reference
from kan_fast.pinn.solution import Values
from kan_fast.storage.files import save

_SETTINGS = ("seconds", "steps", "tolerance", "model", "seed", "device")
_SUFFIXES = (".png", ".npz", ".safetensors")
# The saved grid: its points in all and along one axis, and its axes.
_GRID_POINTS, _AXIS_POINTS, _GRID_AXES = 2**18, 2001, 6


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", help=f"a .py file, or one of {', '.join(problems.NAMES)}")
    add("--seconds", type=terminal.seconds, help="time to train for (default: 60)")
    add("--steps", type=terminal.positive_integer, help="steps to train for, instead or as well")
    add("--tolerance", type=_tolerance, help="stop once every residual is under this")
    add("--model", choices=MODELS, help="the kind of network")
    add("--seed", type=_seed, help="with --steps, repeats a run (default: 0)")
    add("--device", type=terminal.device, help="such as cpu, cuda or cuda:1 (default: cpu)")
    add("--output", help="the files' stem, or a folder (default: NAME-solution)")


def run(options: Namespace) -> int:
    source = _find(options.problem)
    settings = {name: value for name in _SETTINGS if (value := vars(options)[name]) is not None}
    with _explained(source):
        require("matplotlib", "solve")
        problem, reference, derived = _load(source)
        picture, arrays, networks = _writable_outputs(options.output, source)
        if reference is not None:  # a fault in it should not wait for the training to end
            _check_scoring(problem, reference, derived)
        solution = pinn.solve(problem, progress=True, **settings)

    print(plots.verdict(solution), *plots.unknown_lines(solution), sep="\n")
    print(f"{solution.steps:,} steps in {solution.seconds:.1f} s, {solution.size:,} weights")
    print("Residuals on fresh points, free of units:")
    for name, residual in solution.residuals.items():
        print(f"  {residual:.1e}  {name}")
    if solution.status == "interrupted":
        picture, arrays, networks = terminal.unused(picture, arrays, networks)
    try:
        save(solution, networks)
        _save_grid(solution, arrays)
        plots.plot_solution(solution).savefig(picture, dpi=120)
    except OSError as error:
        print(f"Could not write the results: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {picture}, {arrays} and {networks}")
    if reference is not None:
        with _explained(source):
            print(f"Relative L2 error: {problems.relative_error(solution, reference, derived):.1e}")
    return 0 if solution.converged else 1


def _find(text: str) -> str | Path:
    """A built-in's name, or the path of a file."""
    if text in problems.NAMES:
        return text
    if not text.lower().endswith(".py"):
        raise UsageError(
            f"{text!r} is neither a .py file nor a built-in problem; the built-ins are "
            f"{', '.join(problems.NAMES)}"
        )
    if not os.path.isfile(text):
        raise UsageError(f"there is no file {text}")
    return Path(text).absolute()


def _load(source: str | Path) -> tuple[pinn.Problem, Reference | None, Any]:
    if isinstance(source, str):
        defined = vars(problems.load(source))
    else:
        sys.path.append(str(source.parent))  # it may import the modules beside it
        defined = runpy.run_path(str(source))
    problem, reference = defined.get("problem"), defined.get("reference")
    if not isinstance(problem, pinn.Problem):
        found = (
            "it has none" if problem is None else f"`problem` is of type {type(problem).__name__}"
        )
        raise UsageError(f"{source} must define `problem = Problem(...)` at its top level; {found}")
    if reference is not None and not callable(reference):
        raise UsageError(f"`reference` in {source} must be a function of the coordinates")
    return problem, reference, defined.get("derived")


def _check_scoring(problem: pinn.Problem, reference: Reference, derived: Any) -> None:
    """That a solution will give all that `reference` does. `derived` is tried on fields of one."""
    points, expected = sample_reference(problem.domain, reference)
    x = torch.from_numpy(np.stack(list(points.values()), 1))
    ones = x.new_ones(len(x), len(problem.names.outputs))
    if derived is not None and not callable(derived):
        raise TypeError("`derived` must be a function of the solution's values, `p`")
    others = derived(Values(problem.names, x, lambda _: ones)) if derived else {}
    if not isinstance(others, Mapping):
        raise TypeError("`derived` must return a dict of tensors, such as {'slope': p.u_x}")
    for name in expected:
        if name not in others:
            try:
                problem.names.channel(name)
            except AttributeError as error:
                listed = f"`derived` gives {list(others)}, and " if derived else ""
                raise ValueError(f"`reference` gives {name!r}, but {listed}{error}") from error
        elif not isinstance(others[name], torch.Tensor) or others[name].shape != (len(x),):
            raise TypeError(f"`derived` must give {name!r} as a tensor, with a value at each point")


@contextmanager
def _explained(source: str | Path) -> Iterator[None]:
    """Reports a missing extra, or a mistake in the user's file, without the solver's traceback."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if lines := [frame.lineno for frame in frames if frame.filename == str(source)]:
            place = f"{source}, line {lines[-1]}"
            raise UsageError(f"{place}: {type(error).__name__}: {error}") from error
        if isinstance(error, ModuleNotFoundError):
            raise UsageError(f"{error}; in a clone, run pip install '.[solve]'") from error
        if isinstance(
            error, ImportError | SyntaxError | OSError | ValueError | TypeError | AttributeError
        ):
            raise UsageError(f"{source}: {error}") from error
        raise


def _writable_outputs(output: str | None, source: str | Path) -> list[Path]:
    # With the suffix, my_problem.py's results cannot replace the my_problem.npz that it reads.
    name = f"{Path(source).stem}-solution"
    stem = Path(output or ".")
    if os.path.isdir(stem) or (output or "").endswith(("/", os.sep)):
        stem /= name
    elif stem.suffix.lower() in _SUFFIXES:
        stem = stem.with_suffix("")
    paths = [Path(f"{stem}{suffix}") for suffix in _SUFFIXES]
    for path in paths:
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                path.resolve().unlink()
            elif isinstance(source, Path) and path.samefile(source):
                raise UsageError(f"{path} is the problem's own file; choose another --output")
            else:
                path.open("ab").close()
        except OSError as error:
            raise UsageError(
                f"cannot write {path}: {error.strerror}; choose another --output"
            ) from error
    return paths


def _save_grid(solution: pinn.Solution, path: Path) -> None:
    free, held = plots.split_coordinates(solution.domain, _GRID_AXES, {})
    points = min(round(_GRID_POINTS ** (1 / len(free))), _AXIS_POINTS)
    view = plots.View(solution.domain, plots.even_grid(solution.domain, free, points), held)
    values = solution(**view.points)
    fields = {name: view.filled(getattr(values, name).cpu().numpy()) for name in solution.varying}
    # np.savez takes the names as keywords, so it cannot hold a field called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in {**view.grid, **held, **fields, **solution.unknowns}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.asarray(array))


def _tolerance(text: str) -> float:
    try:
        return terminal.seconds(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"expected a number above zero, as 1e-6; got {text!r}") from None


def _seed(text: str) -> int:
    if not text.strip().isdecimal() or int(text) >= 2**32:
        raise ArgumentTypeError(f"expected a whole number from 0 to {2**32 - 1}, got {text!r}")
    return int(text)

"""Training data from the two solvers, in a folder that keeps each section as it is finished."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from tqdm.auto import tqdm

from kan_fast.airfoil import laminar, xfoil
from kan_fast.airfoil.cases import Case
from kan_fast.airfoil.conformal import map_of
from kan_fast.airfoil.section import Airfoil, naca
from kan_fast.airfoil.variation import variations
from kan_fast.arguments import check_integer
from kan_fast.storage.files import write_atomically

SECTIONS = 1400  # about half an hour on two cores
_HIGH, _LOW = (2e5, 6e6), (100, 500)  # the Reynolds numbers of XFOIL, and of laminar flow
_POLAR, _STEADY = np.arange(-6, 18, 2), (-4, 10)  # and their angles
_FAMILY = (0, 0.02, 0.04, 0.06), (0.3, 0.6), (0.03, 0.05, 0.08, 0.12, 0.17, 0.23, 0.3)
_SPREAD, _TOGETHER = 0.25, 4  # of the variations; and how many make one hypercube


class Dataset(NamedTuple):
    cases: list[Case]
    dropped: dict[str, int]  # runs that did not converge, by solver


def generate(
    folder: str | os.PathLike[str],
    airfoils: Sequence[Airfoil] = (),
    sections: int = SECTIONS,
    *,
    seed: int = 0,
    progress: bool | None = None,
) -> Dataset:
    """A polar and a laminar flow for so many variations of NACA sections and of these airfoils.

    What the folder already holds is not computed again, so a second call resumes or extends it.
    """
    bases = [*airfoils, *(naca(*digits) for digits in product(*_FAMILY))]
    varied = islice(
        _varied(bases, check_integer("seed", seed, 0)), check_integer("sections", sections, 1)
    )
    return solve_sections(folder, list(varied), seed=seed, progress=progress)


def solve_sections(
    folder: str | os.PathLike[str],
    airfoils: Sequence[Airfoil],
    *,
    seed: int = 0,
    progress: bool | None = None,
) -> Dataset:
    """`generate`, for these very sections. The seed picks each one's conditions."""
    shapes = [airfoil.cst().round(6) + 0.0 for airfoil in airfoils]
    keys = [
        hashlib.sha256(shape.tobytes() + str(seed).encode()).hexdigest()[:16] for shape in shapes
    ]
    paths = {
        Path(folder, f"section-{key}.json"): shape for key, shape in zip(keys, shapes, strict=True)
    }
    if missing := [path for path in paths if not path.exists()]:
        xfoil.check_installed()
    Path(folder).mkdir(parents=True, exist_ok=True)
    pool, is_hidden = (
        ThreadPoolExecutor(torch.get_num_threads()),
        None if progress is None else not progress,
    )
    try:
        jobs = pool.map(lambda path: _solve_section(paths[path], path), missing)
        list(tqdm(jobs, total=len(missing), unit="section", disable=is_hidden))
    finally:
        pool.shutdown(cancel_futures=True)
    return _loaded(list(paths))


def load_folder(folder: str | os.PathLike[str]) -> Dataset:
    """All that `generate` has put there."""
    if not (paths := section_files(folder)):
        raise FileNotFoundError(f"{folder} holds no sections; run kan-fast airfoil data first")
    return _loaded(paths)


def section_files(folder: str | os.PathLike[str]) -> list[Path]:
    return sorted(Path(folder).glob("section-*.json"))


def _varied(bases: Sequence[Airfoil], seed: int) -> Iterator[Airfoil]:
    """In an order that does not depend on how many are taken."""
    random = np.random.default_rng(seed)
    for _ in count():
        seeds = random.integers(2**31, size=len(bases)).tolist()
        cubes: dict[int, list[Airfoil]] = {}
        for _, number in product(range(_TOGETHER), random.permutation(len(bases)).tolist()):
            if number not in cubes:
                cubes[number] = variations(bases[number], _TOGETHER, _SPREAD, seeds[number])
            yield cubes[number].pop()


def _solve_section(shape: ndarray, path: Path) -> None:
    random = np.random.default_rng(int(path.stem[-16:], 16))
    high, low = (float(f"{np.exp(random.uniform(*np.log(ends))):.3g}") for ends in (_HIGH, _LOW))
    angles = (_POLAR + random.uniform(0, 2)).round(2).tolist()
    try:
        map_of(shape)
    except ValueError:
        polar, steady = [], None
    else:
        polar = xfoil.run_xfoil(shape, high, angles)
        steady = laminar.run_laminar(shape, low, round(random.uniform(*_STEADY), 2))
    dropped = {xfoil.SOURCE: len(angles) - len(polar), laminar.SOURCE: int(steady is None)}
    cases = [vars(case) for case in (*polar, steady) if case]
    text = json.dumps({"cases": cases, "dropped": dropped}, default=lambda a: a.round(6).tolist())
    write_atomically(path, text.encode())


def _loaded(paths: Sequence[Path]) -> Dataset:
    cases: list[Case] = []
    dropped: Any = Counter()
    for path in paths:
        try:
            content = json.loads(path.read_text("utf-8"))
            cases += [Case(**case) for case in content["cases"]]
            dropped.update(content["dropped"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged ({error!r}); delete it and run again") from error
    return Dataset(cases, dict(dropped))

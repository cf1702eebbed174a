"""Cases from the tables for NACA 0012 in NASA's Turbulence Modeling Resource."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy import ndarray

from kan_fast.airfoil.cases import Case
from kan_fast.airfoil.section import naca

# For each file, the Reynolds number that its zones do not state.
_TUNNEL = {
    "CP_Ladson": 0,
    "CP_Gregory_expdata": 2.88e6,
    "CL_Gregory_expdata": 2.88e6,
    "CLCD_Ladson_expdata": 6e6,
}


def read_wind_tunnel(folder: str | os.PathLike[str]) -> list[Case]:
    """Pressure and lift. Their drag is left out: it is for tripped layers, and XFOIL's are free."""
    shape, cases = naca(0, 0.4, 0.12).cst(), []
    for stem, usual in _TUNNEL.items():
        for title, rows in _zones(Path(folder, f"{stem}.dat")):
            stated = re.search(r"Re=([\d.]+) million", title)
            reynolds = 1e6 * float(stated[1]) if stated else usual
            if angle := re.search(r"alpha=([-\d.]+)", title):
                x, pressure = rows.T
                upper = (np.arange(len(x)) <= x.argmin()) | ("Gregory" in stem)
                wall = {"x": x, "upper": upper, "cp": pressure}
                cases.append(Case(shape, reynolds, float(angle[1]), "wind tunnel", wall))
            else:
                cases += [
                    Case(shape, reynolds, a, "wind tunnel", forces={"cl": cl})
                    for a, cl in rows[:, :2].tolist()
                ]
    if not cases:
        raise FileNotFoundError(f"{folder} holds none of {', '.join(_TUNNEL)}, as .dat files")
    return cases


def _zones(path: Path) -> Iterator[tuple[str, ndarray]]:
    for zone in path.read_text("utf-8").split("\nzone")[1:] if path.exists() else ():
        title, *lines = zone.splitlines()
        yield title, np.loadtxt(lines, ndmin=2)

"""What is known of one section at one Reynolds number and angle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray

from kan_fast.airfoil import cst
from kan_fast.arguments import check_positive

Table = dict[str, ndarray]

FORCES = "cl", "cd", "cm"
VELOCITY_AND_PRESSURE = "u", "v", "p"
EDDIES = "nut", "nut_x", "nut_y"
# For each table, the columns that it needs and those that it may have.
COLUMNS = {
    "wall": (("x", "upper"), ("cp", "cf")),
    "flow": (("x", "y"), (*VELOCITY_AND_PRESSURE, *EDDIES)),
}


@dataclass(eq=False)
class Case:
    """Lengths are in chords from the shape's nose, speeds in the stream's, and p is Cp / 2.

    Args:
        shape: the section's `cst()`.
        angle: of attack, in degrees.
        source: each has its own trained ranges, and each gets a share of the training.
        wall: `x`, `upper` (1 or 0), and `cp` or `cf`, which is positive toward the trailing edge.
        flow: `x`, `y`, and any of `u`, `v` and `p`; from RANS, the eddy viscosity and its slopes.
        forces: any of `cl`, `cd` and `cm`, which is about the quarter chord.
        is_laminar: whether the steady Navier-Stokes equations hold with no eddy viscosity.
    """

    shape: ndarray = field(repr=False)
    reynolds: float
    angle: float
    source: str
    wall: Table = field(default_factory=dict, repr=False)
    flow: Table = field(default_factory=dict, repr=False)
    forces: dict[str, float] = field(default_factory=dict)
    is_laminar: bool = False

    def __post_init__(self) -> None:
        self.shape = np.array(self.shape, float)
        if self.shape.shape != (cst.COUNT,) or not np.isfinite([*self.shape, self.angle]).all():
            raise ValueError("a Case takes a section's cst() as its shape, and a finite angle")
        check_positive("reynolds", self.reynolds)
        self.wall, self.flow = _checked("wall", self.wall), _checked("flow", self.flow)
        if others := self.forces.keys() - set(FORCES):
            raise ValueError(f"forces has {min(others)!r}; it takes {', '.join(FORCES)}")
        if not (self.wall or self.flow or self.forces):
            raise ValueError("a Case needs values on the wall, in the flow, or of the forces")


def _checked(name: str, table: Mapping[str, Any]) -> Table:
    needed, optional = COLUMNS[name]
    columns = {key: np.asarray(table[key], float) for key in table}
    if not columns:
        return {}
    if not set(needed) < columns.keys() <= {*needed, *optional}:
        raise ValueError(
            f"{name} needs {' and '.join(needed)}, with any of {', '.join(optional)}; it has "
            f"{', '.join(map(str, columns))}"
        )
    if len({column.shape for column in columns.values()}) > 1 or columns["x"].ndim != 1:
        raise ValueError(f"the columns of {name} must be equally long lists of numbers")
    if not all(np.isfinite(columns[key]).all() for key in needed):
        raise ValueError(f"a row of {name} lacks its {' or '.join(needed)}; drop that row")
    if name == "wall" and np.abs(columns["x"] - 0.5).max() > 0.55:
        raise ValueError("the x of a wall must be in chords, from 0 to 1")
    if name == "wall" and len(others := np.setdiff1d(columns["upper"], (0, 1))):
        raise ValueError(f"upper must be 1 on the upper side and 0 on the lower, not {others[0]:g}")
    return columns


def around(x: ndarray, upper: ndarray) -> ndarray:
    """A coordinate that rises along the wall in Selig order, and is smooth at the nose."""
    signed: ndarray = np.sqrt(x.clip(0)) * np.where(upper, -1, 1)
    return signed

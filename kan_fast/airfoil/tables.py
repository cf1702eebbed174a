"""Cases from users' tables."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from kan_fast.airfoil.cases import COLUMNS, FORCES, Case, Table
from kan_fast.airfoil.section import Airfoil
from kan_fast.extras import require
from kan_fast.training.tables import as_floats

_CONDITIONS = "reynolds", "angle"
_KNOWN = {
    *_CONDITIONS,
    *FORCES,
    *(name for both in COLUMNS.values() for names in both for name in names),
}


def read_table(table: Any, airfoil: Airfoil, source: str, is_laminar: bool = False) -> list[Case]:
    """From a DataFrame or a CSV file, with `reynolds`, `angle` and any columns of a `Case`.

    A row may leave any value empty. x and y are in the frame of the airfoil's `points`.
    """
    if isinstance(table, str | os.PathLike):
        table = _read_csv(Path(table))
    columns = {
        str(name).strip().lower(): as_floats(table[name], f"column {name!r}").numpy()
        for name in table
        if str(name).strip().lower() in _KNOWN
    }
    if missing := [name for name in _CONDITIONS if name not in columns]:
        raise ValueError(f"the table's first line must name {missing[0]!r}; it has {list(table)}")
    if others := [
        name
        for name in table
        if str(name).strip().lower() not in _KNOWN and not str(name).startswith("Unnamed")
    ]:
        raise ValueError(
            f"the table's column {others[0]!r} is none of {sorted(_KNOWN)}; rename or drop it"
        )
    nose = dict(zip("xy", airfoil.cst_nose, strict=True))
    chord = airfoil.points[:, 0].max() - nose["x"]
    columns |= {name: (columns[name] - nose[name]) / chord for name in "xy" if name in columns}
    keys = np.stack([columns[name] for name in _CONDITIONS], 1)
    is_filled = np.isfinite(np.array(list(columns.values()))).any(0)
    if len(bad := np.flatnonzero(is_filled & ~np.isfinite(keys).all(1))):
        raise ValueError(f"row {bad[0]} of the table lacks its reynolds or its angle; fill it in")
    cases = []
    for rows in require("pandas", "airfoil").DataFrame(keys).groupby([0, 1]).indices.values():
        own = {name: values[rows] for name, values in columns.items()}
        wall, flow = (_part(own, *COLUMNS[kind]) for kind in ("wall", "flow"))
        forces = {
            name: float(np.nanmean(own[name]))
            for name in FORCES
            if np.isfinite(own.get(name, np.nan)).any()
        }
        reynolds, angle = keys[rows[0]].tolist()
        cases.append(Case(airfoil.cst(), reynolds, angle, source, wall, flow, forces, is_laminar))
    return cases


def _read_csv(path: Path) -> Any:
    text = path.read_text("utf-8-sig", errors="replace").rstrip()
    header, _, rows = text.lstrip().partition("\n")
    if not rows:
        raise ValueError(f"{path} needs a line of column names, and rows of numbers under it")
    separator = max(",;\t", key=header.count)
    table = require("pandas", "airfoil").read_csv(
        io.StringIO(text),
        sep=separator,
        dtype=str,
        usecols=range(_width(path, text, separator)),
        index_col=False,
    )
    if separator == ",":
        return table
    if "," in rows and "." in rows:
        raise ValueError(f"{path} has numbers with points and with commas; save it with one kind")
    for cell in table.filter(regex=r"(?i)^\s*reynolds\s*$").to_numpy().flat:
        if re.fullmatch(r"\d{1,3}[.,]\d{3}", str(cell).strip()):
            raise ValueError(
                f"in {path}, reynolds {cell} may hold thousands or decimals; write a whole number"
            )
    return table.replace(",", ".", regex=True)


def _width(path: Path, text: str, separator: str) -> int:
    """The number of columns, up to the last that has a name. No row may fill one past that."""
    width, lines = 0, csv.reader(io.StringIO(text), delimiter=separator)
    for cells in lines:
        filled = max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)
        if filled > (width := width or filled):
            raise ValueError(
                f"line {lines.line_num} of {path} has {filled} cells, and the header names {width} "
                f"columns; name each column, and use {separator!r} only between cells"
            )
    return width


def _part(columns: Table, needed: tuple[str, ...], optional: tuple[str, ...]) -> Table:
    """The rows that have any of the optional columns."""
    given = [name for name in optional if np.isfinite(columns.get(name, np.nan)).any()]
    rows = np.isfinite(np.array([columns[name] for name in given])).any(0)
    return {name: columns[name][rows] for name in (*needed, *given) if given and name in columns}

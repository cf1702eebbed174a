"""A picture of a solution: its fields, its residual and the history of its training."""

from __future__ import annotations

import math
import textwrap
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from kan_fast.extras import require
from kan_fast.pinn.names import TIME

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kan_fast.pinn import Box, Solution

Grid = dict[str, ndarray]  # values along the horizontal coordinate, then along the other if any

_LINE_POINTS, _MAP_POINTS, _SWEEP_CURVES = 1001, 240, 6
_RESIDUAL_DECADES = 4  # below the largest: a residual's zero crossings would swamp the scale


def plot_solution(solution: Solution, /, **fixed: float) -> Figure:
    """A panel for each field, one for the equations' residual and one for the training.

    They show the first two coordinates that are not `fixed`; any others are held at mid-range.
    """
    require("matplotlib", "solve")
    from matplotlib.figure import Figure

    shown, held = split_coordinates(solution.domain, 2, fixed)
    shown.sort(key=lambda name: name != TIME)
    count = len(solution.fields) + 1 + bool(solution.surveys)
    columns = 2 if count in (2, 4) else 3
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(4.6 * columns, 0.5 + 3.5 * rows), layout="constrained")
    *panels, history = (figure.add_subplot(rows, columns, n + 1) for n in range(count))

    grid = _grid(solution.domain, shown)
    if solution.surveys:  # a loaded solution has no equations
        _draw_residual(panels.pop(), grid, solution.residual_at(**mesh(grid), **held))
    swept = len(shown) == 2 and shown[1] in solution.domain.parameters
    if swept:
        curves = np.linspace(*solution.domain.ranges[shown[1]], _SWEEP_CURVES)
        grid = {**_grid(solution.domain, shown[:1]), shown[1]: curves}
    values = solution(**mesh(grid), **held)
    draw = _draw_sweep if swept else _draw_map if len(shown) == 2 else _draw_line
    for axes, field in zip(panels, solution.fields, strict=True):
        draw(axes, grid, getattr(values, field).detach().cpu().numpy())
        axes.set_title(field)
    _draw_history(history, solution)

    where = ", ".join(f"{name} = {value:g}" for name, value in held.items())
    lines = [verdict(solution), *([f"Slice at {where}"] if held else [])]
    title = "\n".join(textwrap.fill(line, 45 * columns) for line in lines)
    figure.suptitle(title, parse_math=False)
    return figure


def verdict(solution: Solution) -> str:
    return f"{'Converged' if solution.converged else 'Not converged'} ({solution.status})"


def split_coordinates(
    domain: Box, most: int, fixed: dict[str, float]
) -> tuple[list[str], dict[str, float]]:
    """The first `most` coordinates that are not fixed, and a value for each of the others."""
    for name, value in fixed.items():
        if np.ndim(value):
            raise ValueError(f"a plot fixes {name} at one number, not {value!r}")
    ranges = domain.at(**fixed).parts[0]
    free = [name for name in ranges if name not in fixed][:most]
    if not free:
        raise ValueError(f"nothing is left to plot; leave one of {', '.join(ranges)} unfixed")
    return free, {name: sum(ends) / 2 for name, ends in ranges.items() if name not in free}


def mesh(grid: Grid) -> Grid:
    """The same coordinates, shaped to broadcast into an array with an axis for each."""
    return dict(zip(grid, np.meshgrid(*grid.values(), indexing="ij", sparse=True), strict=True))


def _grid(domain: Box, names: list[str]) -> Grid:
    points = _LINE_POINTS if len(names) == 1 else _MAP_POINTS
    return {name: np.linspace(*domain.ranges[name], points) for name in names}


def _draw_line(axes: Axes, grid: Grid, values: ndarray, **style: object) -> None:
    ((name, x),) = grid.items()
    axes.plot(x, values, **style)  # type: ignore[arg-type]
    axes.set(xlabel=name, xlim=(x[0], x[-1]))


def _draw_sweep(axes: Axes, grid: Grid, values: ndarray) -> None:
    from matplotlib import colormaps

    (name, x), (parameter, settings) = grid.items()
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(settings)))
    for setting, curve, colour in zip(settings, values.T, colours, strict=True):
        _draw_line(axes, {name: x}, curve, color=colour, label=f"{setting:.4g}")
    axes.legend(title=parameter, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_map(axes: Axes, grid: Grid, values: ndarray, **style: object) -> None:
    (across, x), (up, y) = grid.items()
    image = axes.pcolormesh(x, y, values.T, rasterized=True, **style)  # type: ignore[arg-type]
    axes.set(xlabel=across, ylabel=up, xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    axes.figure.colorbar(image, ax=axes)


def _draw_residual(axes: Axes, grid: Grid, residuals: dict) -> None:
    sizes = np.abs([values.detach().cpu().numpy() for values in residuals.values()]).max(0)
    top = sizes.max(where=np.isfinite(sizes), initial=np.finfo(float).eps)
    sizes = sizes.clip(top / 10**_RESIDUAL_DECADES, top)
    if len(grid) == 1:
        _draw_line(axes, grid, sizes, color="tab:red", linewidth=0.8)
        axes.set_yscale("log")
    else:
        limits = {"vmin": top / 10**_RESIDUAL_DECADES, "vmax": top}
        _draw_map(axes, grid, sizes, cmap="magma", norm="log", **limits)
    axes.set_title(f"{'largest ' * (len(residuals) > 1)}residual, free of units")


def _draw_history(axes: Axes, solution: Solution) -> None:
    records = solution.history
    seconds = [record.seconds for record in records]
    axes.plot(seconds, [record.loss for record in records], label="training loss")
    axes.plot(seconds, [record.residual for record in records], label="residual on fresh points")
    grown = [after.seconds for before, after in pairwise(records) if after.size != before.size]
    for number, moment in enumerate(grown):
        label = None if number else "network resized"
        axes.axvline(moment, color="0.6", linestyle=":", linewidth=1, label=label)
    axes.set(title=f"training, {solution.size:,} weights", xlabel="seconds")
    if any(record.loss > 0 for record in records):
        axes.set_yscale("log")
    axes.legend(fontsize="small")

"""The charts in the docs."""

import math
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from bench.results import Cases
from kan_fast.comparison.contenders import DENSE, EQUAL_SIZE, INKAN, OURS, PYKAN, SAME_WIDTH
from kan_fast.comparison.timing import format_ratio, format_seconds

_COLOURS = {
    OURS: "#1558b0",
    SAME_WIDTH: "#8a8a8a",
    EQUAL_SIZE: "#2e9e6b",
    DENSE: "#e08a1e",
    INKAN: "#9467bd",
    PYKAN: "#c8453b",
}
_CURVE_COLOURS = [_COLOURS[name] for name in (OURS, EQUAL_SIZE, DENSE, PYKAN)]

Curve = tuple[Sequence[float], Sequence[float]]  # seconds, and the error then


def _colour(name: str) -> str:
    return _COLOURS[name.partition(",")[0]]


def _save(figure: Figure, docs: Path, stem: str, description: str) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    (docs / "images").mkdir(exist_ok=True)
    full_colour = BytesIO()
    figure.savefig(full_colour, dpi=120)
    palette = Image.open(full_colour).quantize(128)  # a third of the size
    palette.save(docs / "images" / f"{stem}.png", optimize=True)
    return f"![{description}](images/{stem}.png)"


def ratio_panels(
    docs: Path, stem: str, title: str, cases: Cases, names: Sequence[str], unit: str
) -> str:
    """A panel for each case, whose bars run from the time of `unit` to that of each name."""
    if not cases:
        return ""
    figure = Figure(figsize=(10, 1.3 + 0.33 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (case, times) in zip(panels, cases.items(), strict=True):
        for row, name in enumerate(names):
            ratio = times[name] / times[unit]
            if math.isnan(ratio):
                axes.text(1, row, "  not run", va="center", fontsize=9, color="grey")
                continue
            axes.barh(row, ratio - 1, left=1, height=0.7, color=_colour(name))
            label = f"  {format_ratio(ratio)}, {format_seconds(times[name])}"
            axes.text(max(ratio, 1), row, label, va="center", fontsize=9)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", title=str(case).partition(":")[0])
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.tick_params(axis="y", length=0)
        axes.minorticks_off()
    low, high = panels[0].get_xlim()
    panels[0].set_xlim(low, high * max(high / low, 10) ** 0.8)  # room for the labels
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    figure.suptitle(title)
    return _save(figure, docs, stem, title)


def ratio_dots(docs: Path, stem: str, title: str, cases: Cases, names: Sequence[str]) -> str:
    """A row for each case, with a dot at each name's time over ours."""
    if not cases:
        return ""
    figure = Figure(figsize=(9, 1.6 + 0.27 * len(cases)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color=_colour(OURS), linewidth=2, label=OURS)
    for name, marker in zip(names, "os^Dv", strict=False):
        ratios = [times[name] / times[OURS] for times in cases.values()]
        axes.scatter(
            ratios, range(len(cases)), color=_colour(name), marker=marker, label=name, zorder=3
        )
    axes.set(xscale="log", title=title, xlabel=f"time over {OURS}'s (right of the line is slower)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.set_yticks(range(len(cases)), map(str, cases))
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.grid(color="0.92")
    figure.legend(loc="outside lower center", ncols=len(names) + 1, frameon=False, fontsize=9)
    return _save(figure, docs, stem, title)


def error_curves(
    docs: Path, stem: str, title: str, cases: Mapping[str, Mapping[str, Sequence[Curve]]]
) -> str:
    """A panel for each case, and in it a line for each run of each name."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    lines = {}
    for axes, (case, runs) in zip(panels, cases.items(), strict=True):
        for (name, curves), colour in zip(runs.items(), _CURVE_COLOURS, strict=False):
            for curve in curves:
                (lines[name],) = axes.plot(*curve, color=colour, alpha=len(curves) ** -0.3)
        axes.set(title=case, xlabel="seconds", yscale="log")
        axes.grid(color="0.92")
    if not lines:
        return ""
    figure.suptitle(title)
    names = [name for name in runs if name in lines]
    handles = [lines[name] for name in names]
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    return _save(figure, docs, stem, title)

"""The charts in the docs."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Cases
from kan_fast.comparison.contenders import OURS
from kan_fast.comparison.timing import format_ratio, format_seconds

_BLUES = ("#1558b0", "#7aa7e0")
_OTHERS = ("#2e9e6b", "#e08a1e", "#9467bd", "#c8453b", "#8c564b")


def _colours(names: Sequence[str]) -> list[str]:
    blues, others = iter(_BLUES), iter(_OTHERS)
    return [next(blues if name.startswith(OURS) else others) for name in names]


def _save(figure: Figure, docs: Path, stem: str, description: str) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    (docs / "images").mkdir(exist_ok=True)
    figure.savefig(docs / "images" / f"{stem}.png", dpi=100, pil_kwargs={"optimize": True})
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
        for row, (name, colour) in enumerate(zip(names, _colours(names), strict=True)):
            ratio = times[name] / times[unit]
            if math.isnan(ratio):
                axes.text(1, row, "  not run", va="center", fontsize=9, color="grey")
                continue
            axes.barh(row, ratio - 1, left=1, height=0.7, color=colour)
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
    axes.axvline(1, color=_BLUES[0], linewidth=2, label=OURS)
    for name, colour, marker in zip(names, _colours(names), "os^Dv", strict=False):
        ratios = [times[name] / times[OURS] for times in cases.values()]
        axes.scatter(ratios, range(len(cases)), color=colour, marker=marker, label=name, zorder=3)
    axes.set(xscale="log", title=title, xlabel=f"time over {OURS}'s (right of the line is slower)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.set_yticks(range(len(cases)), map(str, cases))
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.grid(color="0.92")
    figure.legend(loc="outside lower center", ncols=len(names) + 1, frameon=False, fontsize=9)
    return _save(figure, docs, stem, title)

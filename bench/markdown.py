"""Tables of figures and of targets, and their places in the docs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.results import Cases, Figures
from kan_fast.comparison.timing import format_ratio, format_seconds

Row = Sequence[str]
Show = Callable[[float], str]


def cell(figure: float, show: Show = format_ratio) -> str:
    return "-" if math.isnan(figure) else show(figure)


def format_error(error: float) -> str:
    """As 1e-5 or 2.5e-7."""
    return np.format_float_scientific(float(f"{error:.1e}"), trim="-", exp_digits=1)


def table(header: Row, rows: Iterable[Row]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def time_table(
    title: str,
    cases: Cases,
    names: Sequence[str],
    ratios: Mapping[str, Callable[[Figures], float]],
) -> str:
    """A row for each case: the times of `names`, then `ratios` of those."""
    rows = [
        [
            str(case),
            *(cell(times[name], format_seconds) for name in names),
            *(cell(ratio(times)) for ratio in ratios.values()),
        ]
        for case, times in cases.items()
    ]
    return table([title, *names, *ratios], rows)


def each(cases: Cases, figure: Callable[[Figures], float]) -> dict[Any, float]:
    return {case: figure(times) for case, times in cases.items()}


def at_least(
    text: str, figures: Mapping[Any, float], bound: float, show: Show = format_ratio
) -> Row:
    return _target(f"{text}: at least {show(bound)}", figures, bound, show, sign=1)


def at_most(
    text: str, figures: Mapping[Any, float], bound: float, show: Show = format_ratio
) -> Row:
    return _target(f"{text}: at most {show(bound)}", figures, bound, show, sign=-1)


def mean(figures: Mapping[Any, float]) -> dict[Any, float]:
    """The geometric mean, as the one figure of a target."""
    return {"mean": float(np.exp(np.log(list(figures.values())).mean()))} if figures else {}


def _target(text: str, figures: Mapping[Any, float], bound: float, show: Show, sign: int) -> Row:
    if not figures or any(map(math.isnan, figures.values())):
        return text, "-", "not measured"
    worst = min(figures, key=lambda case: sign * figures[case])
    misses = sum(sign * figure < sign * bound for figure in figures.values())
    if len(figures) == 1:
        return text, show(figures[worst]), "**no**" if misses else "yes"
    verdict = f"**no**, on {misses} of {len(figures)}" if misses else "yes"
    return text, f"{show(figures[worst])} at worst ({worst})", verdict


def targets(*rows: Row) -> str:
    return table(["Target", "Measured", "Met"], rows)


def replace_section(page: Path, name: str, text: str) -> None:
    """Put `text` between the markers of that name, and leave the rest of the page as it is."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} has no place for this table; add the lines {begin} and {end}")
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}", encoding="utf-8")

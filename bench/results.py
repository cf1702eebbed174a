"""A suite's measurements. One that is missing reads as NaN, and is reported as not measured."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bench.cases import Entry
from kan_fast.comparison.contenders import OURS, PEERS


class Figures(dict[str, float]):
    """Each contender's best figure on one case."""

    def __missing__(self, name: str) -> float:
        return math.nan

    def least(self, names: Iterable[str]) -> float:
        return min((self[name] for name in names if name in self), default=math.nan)

    def lead(self, names: Iterable[str] = PEERS, ours: str = OURS) -> float:
        """How many times faster we are than the fastest of `names`."""
        return self.least(names) / self[ours]


Cases = dict[Any, Figures]


class Results:
    def __init__(self) -> None:
        self.tests: dict[str, Cases] = defaultdict(lambda: defaultdict(Figures))
        self._reasons: dict[tuple[str, Any, str], str] = {}

    def __getitem__(self, test: str) -> Cases:
        """The cases of the function `test_<test>`."""
        return self.tests[test]

    def record(self, test: str, entry: Entry, figure: float) -> None:
        figures = self.tests[test][entry.case]
        figures[entry.name] = min(figure, figures.get(entry.name, math.inf))

    def excuse(self, test: str, entry: Entry, reason: str) -> None:
        self.tests[test].setdefault(entry.case, Figures())
        self._reasons.setdefault((test, entry.case, entry.name), reason)

    def gaps(self) -> list[str]:
        """Why each blank in the tables is blank."""
        cases = defaultdict(dict)
        for (test, case, name), reason in self._reasons.items():
            if name not in self.tests[test][case]:
                cases[name, reason][str(case)] = None
        return [
            f"{name}: {reason} ({'; '.join(where) if len(where) < 3 else f'{len(where)} cases'})"
            for (name, reason), where in cases.items()
        ]

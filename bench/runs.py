"""The solver's runs. They take minutes each, so they are kept in a file between invocations."""

import json
import math
import statistics
from pathlib import Path
from typing import Any

Figures = dict[str, Any]

FOLDER = Path(__file__).parents[1] / ".benchmarks"
DEFAULT = "default"  # the model that `solve` chooses


class Runs:
    """Figures by case, model and seed. A run that is repeated replaces the earlier one."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, case: str, model: str, seed: int, figures: Figures) -> None:
        kept = self._read()
        kept.setdefault(case, {}).setdefault(model, {})[str(seed)] = figures
        self.path.parent.mkdir(exist_ok=True)
        draft = self.path.with_suffix(".draft")  # so that Ctrl-C cannot spoil the earlier runs
        draft.write_text(json.dumps(kept), encoding="utf-8")
        draft.replace(self.path)

    def models(self) -> list[str]:
        return list(dict.fromkeys(model for case in self._read().values() for model in case))

    def of(self, case: str, model: str) -> list[Figures]:
        return list(self._read().get(case, {}).get(model, {}).values())

    def median(self, case: str, model: str, figure: str = "error") -> float:
        return statistics.median(self._column(case, model, figure))

    def worst(self, case: str, model: str, figure: str = "error") -> float:
        return max(self._column(case, model, figure))

    def _column(self, case: str, model: str, figure: str) -> list[float]:
        """A run that gave NaN counts as the worst; NaN itself means that there is no run."""
        figures = [run[figure] for run in self.of(case, model)]
        return [math.inf if math.isnan(value) else value for value in figures] or [math.nan]

    def _read(self) -> dict[str, dict[str, dict[str, Figures]]]:
        return json.loads(self.path.read_text(encoding="utf-8")) if self.path.exists() else {}


def model_option(model: str) -> dict[str, str]:
    return {} if model == DEFAULT else {"model": model}

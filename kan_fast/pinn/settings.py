"""The choices that an expert may take from the solver."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from kan_fast.arguments import check_choice, check_integer, check_pair, check_positive
from kan_fast.pinn.ladders import DEFAULT_MODEL, MODELS

DEFAULT_TOLERANCE = 1e-3
OPTIMIZERS = ("lm", "adam", "lbfgs", "adam+lbfgs")
WEIGHTINGS = ("fixed", "attention", "adaptive")


@dataclass(frozen=True)
class Settings:
    """The options of `solve`, which describes them."""

    tolerance: float | None = None
    model: str | nn.Module = DEFAULT_MODEL
    optimizer: str = "lm"
    learning_rate: float = 3e-3
    points: int | None = None
    windows: int | None = None
    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    weighting: str = "fixed"
    grids: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            check_choice("model, unless it is an nn.Module,", self.model, MODELS)
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("weighting", self.weighting, WEIGHTINGS)
        for name in ("points", "windows"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        for size in self.grids:
            check_integer("each of grids", size, 1)
        if self.grids and not isinstance(self.model, nn.Module):
            raise ValueError("grids refines a model of your own; pass one, such as KAN([2, 8, 1])")
        for name, pair in self.scales.items():
            _check_scales(name, pair)
        positive = {
            "tolerance": DEFAULT_TOLERANCE if self.tolerance is None else self.tolerance,
            "learning_rate": self.learning_rate,
            **{f"weights[{name!r}]": weight for name, weight in self.weights.items()},
            **{f"the scale in scales[{name!r}]": pair[1] for name, pair in self.scales.items()},
        }
        for name, value in positive.items():
            check_positive(name, value)

    @property
    def is_recipe(self) -> bool:
        """Whether to train as the papers do: one network, on fixed points, in set stages."""
        return self.optimizer != "lm" or self.weighting != "fixed" or bool(self.grids)


def _check_scales(name: str, pair: Any) -> None:
    expected = f"scales[{name!r}] must be a finite (offset, scale), such as (0, 2), not {pair!r}"
    offset, _ = check_pair(pair, expected)
    if not math.isfinite(offset):
        raise ValueError(expected)

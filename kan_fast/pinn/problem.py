"""The statement of a problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kan_fast.pinn.domain import ROUNDING, Box, Region
from kan_fast.pinn.names import Names, check_names

Function = Callable[[Any], Any]  # takes `p`; returns one (N,) tensor or a list of them


@dataclass(frozen=True)
class Condition:
    """`function(p)` is zero on a region, such as `domain.boundary` or `domain.at(x=1)`."""

    region: Region | Box
    function: Function

    def __post_init__(self) -> None:
        if not isinstance(self.region, Region | Box):
            raise TypeError(
                "a Condition takes a region first, such as domain.boundary, domain.initial or "
                f"domain.at(x=0), not {self.region!r}"
            )
        _check_function("a Condition", self.function)


@dataclass(frozen=True)
class Periodic:
    """Every field repeats along this coordinate, exactly, with its range as the period."""

    coordinate: str


class Observations:
    """Measured values, as in `Observations(x=xs, t=ts, u=values)`. The arrays broadcast."""

    def __init__(self, **columns: Any) -> None:
        tensors = {name: as_numbers(values).cpu() for name, values in columns.items()}
        for name, values in tensors.items():
            if not values.numel() or not values.isfinite().all():
                raise ValueError(f"the observations of {name} must be one or more finite numbers")
        self.columns = {name: column.flatten() for name, column in broadcast(tensors).items()}


class Problem:
    """Fields on a domain, the equations that they obey, and their conditions.

    `equations` takes `p`, which holds coordinates, fields and derivatives by name, and returns what
    must be zero: one (N,) tensor or a list. A list of such functions serves too.
    """

    def __init__(
        self,
        domain: Box,
        fields: Sequence[str],
        equations: Function | Sequence[Function],
        conditions: Sequence[Condition | Periodic | Observations] = (),
    ) -> None:
        if not isinstance(domain, Box):
            raise TypeError(f"domain must be a Box, such as Box(x=(0, 1)), not {domain!r}")
        self.domain = domain
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        if not self.fields:
            raise ValueError('a Problem needs at least one field, as in fields=["u"]')
        check_names("field", self.fields)
        check_names("coordinate and field", [*domain.ranges, *self.fields])
        self.names = Names(domain.ranges, self.fields)
        self.equations = _joined(equations)
        self.conditions = tuple(conditions if isinstance(conditions, Sequence) else [conditions])
        for condition in self.conditions:
            self._check_condition(condition)
        repeating = {c.coordinate for c in self.conditions if isinstance(c, Periodic)}
        self.periodic = tuple(name for name in domain.ranges if name in repeating)

    def check_inside(self, columns: dict[str, Tensor], subject: str) -> None:
        """Outside its domain a network gives numbers that mean nothing."""
        for name, (low, high) in self.domain.ranges.items():
            past = (columns[name] - columns[name].clamp(low, high)).abs() > ROUNDING * (high - low)
            if name not in self.periodic and past.any():
                raise ValueError(
                    f"{subject} {name}={float(columns[name][past][0]):g}, outside the domain, "
                    f"where {name} runs from {low:g} to {high:g}"
                )

    def _check_condition(self, condition: Any) -> None:
        if isinstance(condition, Periodic):
            if condition.coordinate not in self.domain.ranges:
                raise ValueError(f"{condition} names no coordinate of {self.domain!r}")
        elif isinstance(condition, Condition):
            box = condition.region if isinstance(condition.region, Box) else condition.region.box
            if list(box.ranges.items()) != list(self.domain.ranges.items()):
                raise ValueError(f"a condition lies on {box!r}, but the domain is {self.domain!r}")
        elif not isinstance(condition, Observations):
            raise TypeError(
                "each condition is a Condition(region, function), a Periodic(name) or "
                f"Observations(...), not {condition!r}"
            )


def as_numbers(values: Any) -> Tensor:
    """A float64 copy of a tensor, an array, a list or a number, with no graph."""
    if isinstance(values, Tensor):
        return values.detach().to(torch.float64, copy=True)
    return torch.from_numpy(np.array(values, dtype=np.float64, order="C"))


def broadcast(columns: dict[str, Tensor]) -> dict[str, Tensor]:
    try:
        return dict(zip(columns, torch.broadcast_tensors(*columns.values()), strict=True))
    except RuntimeError:
        shapes = ", ".join(f"{name} {tuple(values.shape)}" for name, values in columns.items())
        raise ValueError(
            f"these shapes do not broadcast: {shapes}. Give equal lengths for scattered points, "
            "or x[:, None] and y for a grid"
        ) from None


def _check_function(owner: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(
            f"{owner} takes a function that returns what must be zero, such as "
            f"`lambda p: p.u - 1`, not {function!r}"
        )


def _joined(equations: Function | Sequence[Function]) -> Function:
    functions = list(equations) if isinstance(equations, list | tuple) else [equations]
    for function in functions:
        _check_function("`equations`", function)
    if len(functions) == 1:
        return functions[0]  # type: ignore[return-value]
    return lambda p: [function(p) for function in functions]  # type: ignore[operator]

"""What picks one solution of the equations."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kan_fast.pinn.domain import Domain
from kan_fast.pinn.regions import Region
from kan_fast.training.tables import as_floats, broadcast

Function = Callable[[Any], Any]  # takes `p`; returns one (N,) tensor or a list of them


@dataclass(frozen=True)
class Condition:
    """`function(p)` is zero on a region, such as `domain.boundary` or `domain.at(x=1)`."""

    region: Region | Domain
    function: Function

    def __post_init__(self) -> None:
        owner = f"each {type(self).__name__}"
        if not isinstance(self.region, Region | Domain):
            raise TypeError(
                f"{owner} takes a region first, such as domain.boundary, domain.initial or "
                f"domain.at(x=0), not {self.region!r}"
            )
        check_function(owner, self.function)

    @property
    def where(self) -> Region:
        return self.region.interior if isinstance(self.region, Domain) else self.region


@dataclass(frozen=True)
class Integral(Condition):
    """The integral of `function(p)` over the region's space is `value`, at every time and for every
    parameter. If the region is one point in space, the integral is over time."""

    value: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.value, numbers.Real) or not math.isfinite(self.value):
            raise ValueError(f"an Integral's value must be a finite number, not {self.value!r}")


@dataclass(frozen=True)
class Periodic:
    """Every field repeats along this coordinate, exactly, with its range as the period."""

    coordinate: str


class Observations:
    """Measured values, as in `Observations(x=xs, t=ts, u=values, noise=0.05)`.

    Each is an array or a DataFrame's column, with NaN where a sensor gave nothing. Coordinates
    broadcast. `noise` is a standard deviation: a number, an array, or a dict of those by name.
    """

    def __init__(self, *, noise: Any = None, **columns: Any) -> None:
        given = {name: as_floats(c, f"the observations of {name}") for name, c in columns.items()}
        self.shapes = {name: tuple(values.shape) for name, values in given.items()}
        self.columns = broadcast(given) if given else {}
        for name, values in self.columns.items():
            if values.isnan().all() or values.isinf().any():
                raise ValueError(
                    f"the observations of {name} must be one or more finite numbers, with NaN for "
                    "any that are missing"
                )
        if isinstance(noise, Mapping) and (others := noise.keys() - columns.keys()):
            raise ValueError(f"noise names {sorted(others)}, but the columns are {list(columns)}")
        self._noise, self.noisy_names = noise, set(noise if isinstance(noise, Mapping) else ())

    def noise_of(self, name: str) -> Tensor | None:
        """In the shape of the columns, if it was given."""
        noise = self._noise.get(name) if isinstance(self._noise, Mapping) else self._noise
        if noise is None:
            return None
        values, sizes = self.columns[name], as_floats(noise, "noise")
        if broadcast({name: values, "noise": sizes})["noise"].shape != values.shape:
            raise ValueError(
                f"noise has shape {tuple(sizes.shape)}, and {name} has {tuple(values.shape)}; give "
                "one number, or one for each value"
            )
        sizes = sizes.expand_as(values)
        if (bad := ~((sizes > 0) & sizes.isfinite() | values.isnan())).any():
            raise ValueError(
                f"noise is a standard deviation above zero, but for {name} it holds "
                f"{float(sizes[bad][0]):g}; leave it out for exact values"
            )
        return sizes


def check_function(owner: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(
            f"{owner} takes a function that returns what must be zero, such as "
            f"`lambda p: p.u - 1`, not {function!r}"
        )

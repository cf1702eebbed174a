"""The error of a solution against a reference, on points that no solver has seen."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

if TYPE_CHECKING:
    from kan_fast.pinn import Box, Solution

Reference = Callable[..., Mapping[str, np.ndarray]]
Arrays = dict[str, np.ndarray]

# Some 200 of them fall within Burgers' shock.
_POINTS, _SEED = 2**15, 20240430


def relative_error(solution: Solution, reference: Reference) -> float:
    """The relative L2 error over all that `reference` returns: fields, or derivatives as `u_x`.

    Against a reference that is zero throughout, it is the root-mean-square error.
    """
    points, expected = sample_reference(solution.domain, reference)
    values = solution(**points)
    wanted = np.stack(list(expected.values()))
    found = np.stack([getattr(values, name).detach().cpu().numpy() for name in expected])
    return float(np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or wanted.size**0.5))


def sample_reference(domain: Box, reference: Reference) -> tuple[Arrays, Arrays]:
    """The scoring points of a domain, by coordinate, and the reference's values there."""
    return _sample(tuple(domain.ranges.items()), reference)


@lru_cache(maxsize=8)
def _sample(
    ranges: tuple[tuple[str, tuple[float, float]], ...], reference: Reference
) -> tuple[Arrays, Arrays]:
    sobol = torch.quasirandom.SobolEngine(len(ranges), scramble=True, seed=_SEED)
    shares = sobol.draw(_POINTS, dtype=torch.float64).numpy().T
    points = {
        name: low + (high - low) * share
        for (name, (low, high)), share in zip(ranges, shares, strict=True)
    }
    values = reference(**{name: column.copy() for name, column in points.items()})
    if not isinstance(values, Mapping) or not values:
        raise TypeError("a reference must return a dict of arrays by field, such as {'u': ...}")
    return points, {name: _checked(name, value) for name, value in values.items()}


def _checked(name: str, value: np.ndarray) -> np.ndarray:
    array = np.asarray(value)
    if array.shape not in ((), (_POINTS,)):
        raise ValueError(
            f"the reference's {name!r} has shape {array.shape}; return one value for each point, "
            f"here ({_POINTS},)"
        )
    if np.iscomplexobj(array) or not np.isfinite(array).all():
        raise ValueError(f"the reference's {name!r} must be real and finite throughout the domain")
    return np.broadcast_to(array, _POINTS)

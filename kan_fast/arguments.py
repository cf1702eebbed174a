"""Checks on users' arguments."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any


def check_integer(name: str, value: object, least: int, most: int | None = None) -> int:
    """`value` as an int, or an error that says what was expected."""
    expected = f"an integer from {least} " + ("up" if most is None else f"to {most}")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be {expected}, not {value!r}")
    if int(value) < least or (most is not None and int(value) > most):
        raise ValueError(f"{name} must be {expected}, not {value}")
    return int(value)


def check_positive(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above zero, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_options(taker: str, given: Iterable[str], known: Sequence[str]) -> None:
    if unknown := set(given) - set(known):
        raise TypeError(f"{taker} has no option {min(unknown)!r}; it has {', '.join(known)}")


def check_pair(value: Any, message: str) -> tuple[float, float]:
    """`value` as two floats, or a ValueError with this message."""
    try:
        first, second = map(float, value)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    return first, second

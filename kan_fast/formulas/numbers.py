"""A formula's numbers. A plain float is free to be fitted; the classes here are not."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from itertools import product
from typing import Any

import numpy as np

FREE_COST = 4.0  # costs are lengths of description, in nats


class Held(float):
    """A guess that stays put while the other numbers adjust to it."""


class Exact(Held):
    """`ratio * pi^pi`; with `root`, the square root of its size, with its sign."""

    ratio: Fraction
    pi: int
    root: bool
    cost: float

    def __new__(cls, ratio: Any, pi: int = 0, root: bool = False) -> "Exact":
        ratio = Fraction(ratio)
        value = float(ratio) * math.pi**pi
        number = super().__new__(cls, math.copysign(abs(value) ** 0.5, value) if root else value)
        number.ratio, number.pi, number.root = ratio, pi, root
        digits = math.log(max(abs(ratio.numerator), 1) * ratio.denominator)
        number.cost = 1.5 * digits + (1.5 + abs(pi) if pi else 0) + 3 * root
        return number

    def __neg__(self) -> "Exact":
        return Exact(-self.ratio, self.pi, self.root)


ZERO, ONE = Exact(0), Exact(1)


def is_free(number: float) -> bool:
    return not isinstance(number, Held)


def cost(number: float) -> float:
    return min(number.cost / 2, FREE_COST - 0.5) if isinstance(number, Exact) else FREE_COST


def _keeping_exact(operation: Callable[[Any, Any], Any]) -> Callable[[float, float], float]:
    def combined(left: Any, right: Any) -> float:
        if all(isinstance(n, Exact) and not (n.pi or n.root) for n in (left, right)):
            return Exact(operation(left.ratio, right.ratio))
        if operation is operator.mul and (left is ONE or right is ONE):
            return right if left is ONE else left
        return operation(float(left), float(right))

    return combined


plus, times = _keeping_exact(operator.add), _keeping_exact(operator.mul)


def simpler(value: float, doubt: float, is_power: bool) -> list[tuple[float, Exact]]:
    """Exact numbers that a value with this standard error may stand for, with the nats gained."""
    if is_power:
        near = {Fraction(round(value * steps), steps) for steps in (1, 2, 3, 4)}
        near.add(Fraction(1 if value > 0 else -1))
        options = [(6.0 - 1.5 * (n.denominator - 1) + (n == 0), Exact(n)) for n in near]
        options = [
            (gain, n) for gain, n in options if doubt * n.ratio.denominator < 0.3 or n % 1 == 0
        ]
    else:
        options = [(7.0, ZERO), (2.0, ONE if value > 0 else -ONE)]
        # An exact number must take fewer nats than the digits that it accounts for.
        if (digits := math.log(abs(value) / doubt + 1e-300) - 1) > 0:
            numbers, values, costs = _table()
            near_by = slice(*values.searchsorted([abs(value) - 5 * doubt, abs(value) + 5 * doubt]))
            lengths = costs[near_by] + ((values[near_by] - abs(value)) / doubt) ** 2 / 2
            if len(lengths):
                number = numbers[near_by][lengths.argmin()]
                options.append((digits - number.cost, number if value > 0 else -number))
    gains = [(gain - min(abs(value - n) / doubt, 1e9) ** 2 / 2, n) for gain, n in options]
    return [(gain, number) for gain, number in gains if gain > 0]


@cache
def _table() -> tuple[list[Exact], np.ndarray, np.ndarray]:
    """Positive exact numbers in ascending order, their values and their costs."""

    def ratios(most: int) -> set[Fraction]:
        return {Fraction(*pair) for pair in product(range(1, most + 1), repeat=2)}

    numbers = [Exact(ratio, pi) for ratio in ratios(32) for pi in (-1, 0, 1)]
    numbers += [Exact(ratio, pi) for ratio in ratios(16) for pi in (-3, -2, 2, 3)]
    numbers += [Exact(ratio, pi, True) for ratio in ratios(8) for pi in (-1, 0, 1)]
    numbers.sort()
    return numbers, np.array(numbers), np.array([number.cost for number in numbers])

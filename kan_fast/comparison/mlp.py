"""The MLPs that a KAN is measured against."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def mlp(widths: Sequence[int], activation: type[nn.Module] = nn.SiLU) -> nn.Module:
    """Linear layers with `activation` between them. Two widths give a bare product, no bias."""
    if len(widths) == 2:
        return nn.Linear(widths[0], widths[1], bias=False)
    stages = [stage for pair in pairwise(widths) for stage in (nn.Linear(*pair), activation())]
    return nn.Sequential(*stages[:-1])


def equal_widths(widths: Sequence[int], parameters: int) -> list[int]:
    """Widths that bring `mlp` nearest to that many parameters.

    The hidden widths grow by one factor. A single layer has none, so both its widths grow.
    """
    if len(widths) == 2:
        outputs = max(round((parameters * widths[1] / widths[0]) ** 0.5), 1)
        return [max(round(parameters / outputs), 1), outputs]
    first, *hidden, last = widths

    def scaled(widest: int) -> list[int]:
        return [first, *(max(round(width * widest / max(hidden)), 1) for width in hidden), last]

    def excess(widest: int) -> int:
        return (
            sum((inputs + 1) * outputs for inputs, outputs in pairwise(scaled(widest))) - parameters
        )

    above = bisect_left(range(parameters), 0, key=excess)
    return scaled(min(above - 1, above, key=lambda widest: abs(excess(widest))))

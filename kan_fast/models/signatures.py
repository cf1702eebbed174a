"""Path signatures, and a KAN layer that they gate. From Inzirillo and Genet (2024)."""

from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.models.common import check_sequence, layer_options, placed_like

_MOST_TERMS = 100_000


def signature(path: Tensor, depth: int = 2) -> Tensor:
    """Of the broken line through (*, time, d), up to each time: (*, time, d + ... + d^depth).

    Each level's iterated integrals are flattened, with the earliest index outermost.
    """
    if not isinstance(path, Tensor) or path.ndim < 2 or not path.is_floating_point():
        raise ValueError("a path is a floating-point tensor of shape (*, time, channels)")
    signature_size(path.shape[-1], depth)
    steps = path.diff(dim=-2, prepend=path[..., :1, :])
    levels: list[Tensor] = []  # at each time
    earlier: list[Tensor] = []  # at the one before
    for level in range(1, depth + 1):
        gain = steps / level  # Chen's identity for a straight step, by Horner's rule
        for lower, before in enumerate(earlier, 1):
            gain = ((gain + before)[..., None] * (steps / (level - lower))[..., None, :]).flatten(
                -2
            )
        levels.append(gain.cumsum(-2))
        if level < depth:
            earlier.append(nn.functional.pad(levels[-1], (0, 0, 1, -1)))
    return torch.cat(levels, -1)


def signature_size(channels: int, depth: int) -> int:
    size = sum(channels**level for level in range(1, check_integer("depth", depth, 1, 16) + 1))
    if size > _MOST_TERMS:
        raise ValueError(
            f"{channels} channels to depth {depth} make {size:,} terms, and the limit is "
            f"{_MOST_TERMS:,}; lower the depth, or project onto fewer channels"
        )
    return size


class SigKAN(nn.Module):
    """Maps (batch, time, input_size) to (batch, time, hidden_size), with no look ahead.

    A KAN layer reads each step. Its outputs are weighted by a gated residual KAN, which reads the
    signature of the path so far; each channel of the path has a learned scale.
    """

    def __init__(self, input_size: int, hidden_size: int, depth: int = 2, **options: Any) -> None:
        super().__init__()
        where, options = placed_like(options), layer_options(options)
        self.values, self.depth = KANLinear(input_size, hidden_size, **options), depth
        self.scales = nn.Parameter(torch.full([input_size], 0.5, **where))
        self.summary = nn.Linear(signature_size(input_size, depth), hidden_size, **where)
        options["grid_range"] = -2, 2  # the one given is for the inputs
        self.inner = KAN([hidden_size] * 3, **options)
        self.halves = nn.Linear(hidden_size, 2 * hidden_size, **where)
        self.norm = nn.LayerNorm(hidden_size, **where)

    def forward(self, x: Tensor) -> Tensor:
        check_sequence(x, len(self.scales))
        summary = self.summary(signature(x * self.scales, self.depth))
        gates = self.norm(summary + nn.functional.glu(self.halves(self.inner(summary)))).softmax(-1)
        outputs: Tensor = self.values(x) * gates * gates.shape[-1]
        return outputs

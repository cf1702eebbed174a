"""What a suite is made of: networks to time, and one entry for each contender on each."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import pytest
import torch
from torch import Tensor, nn

from kan_fast import KANLinear
from kan_fast.comparison import timing
from kan_fast.comparison.contenders import Contender, Layers

MakeStep = Callable[[nn.Module, Tensor], timing.Step]


@dataclass(frozen=True)
class Network:
    """Spline layers, and the batch that they are timed on."""

    rows: int
    widths: tuple[int, ...]
    grid: int = 5
    degree: int = 3
    dtype: torch.dtype = torch.float32
    uneven: bool = False

    def __str__(self) -> str:
        single = len(self.widths) == 2
        shape = " → ".join(map(str, self.widths)) if single else str(list(self.widths))
        extras = [
            f", G = {self.grid}" * (self.grid != 5),
            f", k = {self.degree}" * (self.degree != 3),
            f", {str(self.dtype).removeprefix('torch.')}" * (self.dtype != torch.float32),
        ]
        return f"{self.rows:,} x {shape}{''.join(extras)}"

    def layers(self, device: torch.device | str = "meta") -> Layers:
        """On the meta device they cost nothing, and still say who the contenders are."""
        return _build_layers(self, torch.device(device))


@lru_cache(maxsize=1)
def _build_layers(network: Network, device: torch.device) -> Layers:
    torch.manual_seed(0)
    layers = [
        KANLinear(*pair, network.grid, network.degree, device=device, dtype=network.dtype)
        for pair in pairwise(network.widths)
    ]
    if network.uneven:
        for layer in layers:  # each knot moves up to 0.4 of a span, so they stay in order
            layer.grid += torch.empty_like(layer.grid).uniform_(-0.8, 0.8) / network.grid
    return layers


@dataclass(frozen=True)
class Entry:
    """One timing. Of a case's entries that share a name, the fastest is reported."""

    case: object
    name: str
    make: Callable[[torch.device], timing.Step]  # calls pytest.skip if it cannot run
    setting: str = ""
    compiles: bool = False
    context: Callable[[], AbstractContextManager[object]] = nullcontext

    def __str__(self) -> str:
        return "-".join(filter(None, [str(self.case).replace("→", "to"), self.name, self.setting]))


def entries(
    network: Network, contenders: Iterable[Contender], make_step: MakeStep, memory_factor: int = 1
) -> list[Entry]:
    """`memory_factor` is how many plain training steps' worth of memory the step takes."""

    def make(contender: Contender, device: torch.device) -> timing.Step:
        layers = network.layers(device)
        if reason := contender.declines(layers, network.rows * memory_factor):
            pytest.skip(reason)
        model = contender.prepare(layers)
        return make_step(model, timing.sample_input(model, network.rows))

    return [Entry(network, c.name, partial(make, c), c.setting, c.compiles) for c in contenders]


def hidden_layer_step(model: nn.Module, x: Tensor) -> timing.Step:
    """Forward, input gradient and weight gradients, as a layer inside a network computes."""
    return timing.training_step(model, x.requires_grad_())


def over(groups: Iterable[Iterable[Entry]]) -> pytest.MarkDecorator:
    """Run a test once for each entry, a case's entries one after another."""
    return pytest.mark.parametrize("entry", [entry for group in groups for entry in group], ids=str)

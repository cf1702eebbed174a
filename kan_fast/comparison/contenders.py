"""Every model that a spline network is timed beside, in each setting that can be its fastest."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import nn

from kan_fast import KANLinear
from kan_fast.comparison import peers
from kan_fast.comparison.dense import dense_layer
from kan_fast.comparison.mlp import equal_widths, mlp
from kan_fast.training.least_squares import weight_count

Layers = Sequence[KANLinear]

OURS, SAME_WIDTH, EQUAL_SIZE = "kan_fast", "same-width MLP", "equal-size MLP"
PEERS = DENSE, INKAN, PYKAN = "dense expansion", "inkan", "pykan"

_USABLE_MEMORY = 0.7  # of the device's total
_NARROW = 16  # inkan's gathering contraction is meant for this many outputs or fewer


@dataclass(frozen=True)
class Contender:
    """One model in one setting. Of those that share a name, the fastest counts."""

    name: str
    build: Callable[[Layers], nn.Module]
    setting: str = "eager"
    compiles: bool = False
    # Roughly how many numbers a training step holds for each input and knot, and for each edge.
    per_knot: int = 0
    per_edge: int = 0

    def compiled(self) -> "Contender":
        return replace(self, setting=self.setting.replace("eager", "compiled"), compiles=True)

    def prepare(self, layers: Layers) -> nn.Module:
        model = self.build(layers)
        return compile_afresh(model) if self.compiles else model

    def declines(self, layers: Layers, rows: int) -> str | None:
        """Why it cannot run these layers on that many rows; None if it can."""
        if self.name in peers.MODULES and not importlib.util.find_spec(peers.MODULES[self.name]):
            return "not installed"
        if self.name == INKAN and (
            reason := next(filter(None, map(peers.inkan_declines, layers)), None)
        ):
            return reason
        per_row = sum(
            layer.in_features
            * (self.per_knot * layer.grid.shape[1] + self.per_edge * layer.out_features)
            for layer in layers
        )
        weights = layers[0].coefficients
        return too_large(rows * per_row * weights.element_size(), weights.device)


def too_large(size: int, device: torch.device) -> str | None:
    """A reason, if that many bytes would crowd the device."""
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    elif hasattr(os, "sysconf"):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        return None  # Windows refuses such an allocation itself
    if size <= _USABLE_MEMORY * total:
        return None
    return f"needs about {size / 1e9:,.0f} GB of this machine's {total / 1e9:,.0f}"


def compile_afresh(model: nn.Module) -> nn.Module:
    """Compiled whole and for one shape. It raises where torch would fall back to eager."""
    torch.compiler.reset()  # or earlier shapes would count toward the recompile limit
    return cast(nn.Module, torch.compile(model, fullgraph=True, dynamic=False))


def layer_by_layer(convert: Callable[[KANLinear], nn.Module]) -> Callable[[Layers], nn.Module]:
    def build(layers: Layers) -> nn.Module:
        stages = [convert(layer) for layer in layers]
        return stages[0] if len(stages) == 1 else nn.Sequential(*stages)

    return build


def widths_of(layers: Layers) -> list[int]:
    return [layers[0].in_features, *(layer.out_features for layer in layers)]


def mlp_contenders(layers: Layers, activation: type[nn.Module] = nn.SiLU) -> list[Contender]:
    """The MLP of the same widths, then those with as many parameters. Settings are their widths."""
    widths, parameters = widths_of(layers), sum(map(weight_count, layers))
    shapes = [(SAME_WIDTH, widths), (EQUAL_SIZE, equal_widths(widths, parameters))]
    if len(layers) == 1:  # the other natural shape: one input for each parameter of an edge
        shapes.append((EQUAL_SIZE, [parameters // widths[1], widths[1]]))

    def build(shape: list[int], layers: Layers) -> nn.Module:
        return mlp(shape, activation).to(layers[0].coefficients)

    return [Contender(name, partial(build, shape), str(shape)) for name, shape in shapes]


def peer_contenders(layers: Layers, compiled: bool) -> list[Contender]:
    """The other KANs, each holding the weights of `layers`."""

    def inkan(setting: str, per_edge: int = 0, **options: str) -> Contender:
        convert = partial(peers.inkan_layer, compile_basis=False, **options)
        return Contender(INKAN, layer_by_layer(convert), setting, per_knot=6, per_edge=per_edge)

    eager = [
        Contender(DENSE, layer_by_layer(dense_layer), per_knot=12),
        inkan("eager", contraction="dense"),
        Contender(PYKAN, layer_by_layer(peers.PykanLayer), per_knot=16, per_edge=7),
    ]
    if max(widths_of(layers)[1:]) <= _NARROW:
        eager.append(inkan("eager, gathering", per_edge=16, contraction="direct"))
    if not compiled:
        return eager
    whole_basis = inkan("eager, whole basis", contraction="dense", basis_mode="dense")
    return eager + [contender.compiled() for contender in (*eager, whole_basis)]


KAN_FAST = Contender(OURS, layer_by_layer(lambda layer: layer))


def all_contenders(layers: Layers, compiled: bool) -> list[Contender]:
    return [KAN_FAST, *mlp_contenders(layers), *peer_contenders(layers, compiled)]

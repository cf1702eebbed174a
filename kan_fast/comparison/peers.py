"""Other libraries' layers, holding the weights of a kan_fast spline layer with the SiLU base."""

import importlib
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kan_fast import KANLinear
from kan_fast.comparison.dense import copied

MODULES = {"inkan": "inkan", "pykan": "kan"}  # distribution: import name


def inkan_declines(layer: KANLinear) -> str | None:
    if layer.spline_order != 3:
        return "takes cubic splines only"
    even = torch.linspace(*layer.grid[0, [0, -1]].tolist(), layer.grid.shape[1])  # type: ignore[call-overload]
    if not torch.allclose(layer.grid.float().cpu(), even, atol=1e-5):
        return "takes even knots only"
    return None


@torch.no_grad()
def inkan_layer(layer: KANLinear, /, **settings: Any) -> nn.Module:
    """inkan has no scale per edge, so that is folded into the coefficients."""
    with generators_kept():
        peer = importlib.import_module(MODULES["inkan"]).KANLayer(
            layer.in_features,
            layer.out_features,
            layer.grid_size,
            grid_range=layer.grid_range,
            **settings,
        )
    peer.to(layer.coefficients)
    peer.grid_starts.copy_(layer.grid[0, : layer.basis.size])  # theirs were rounded to float32
    peer.spline_weight.copy_(layer.scaled_spline_weight)
    peer.base_weight.copy_(layer.base_weight)
    return peer


class PykanLayer(nn.Module):
    """pykan's bare layer: what `KAN.speed()` leaves running, less the nodes' affine maps."""

    def __init__(self, layer: KANLinear) -> None:
        super().__init__()
        # Built at width one, because its constructor solves a least-squares problem per edge.
        with generators_kept():
            module = importlib.import_module(MODULES["pykan"] + ".KANLayer")
            self.peer = module.KANLayer(1, 1, layer.grid_size, layer.spline_order)
        _fill_pykan_layer(self.peer, layer)
        self.in_features = layer.in_features

    def forward(self, x: Tensor) -> Tensor:
        return self.peer(x)[0]


def pykan_network(layers: Sequence[KANLinear]) -> Any:
    """pykan's whole model, with its default settings except that it writes no checkpoints."""
    first = layers[0]
    with generators_kept():
        peer = importlib.import_module(MODULES["pykan"]).KAN(
            [first.in_features, *(layer.out_features for layer in layers)],
            grid=first.grid_size,
            k=first.spline_order,
            auto_save=False,
            device=first.grid.device,
        )
    nn.Module.to(peer, first.coefficients.dtype)  # their own `to` takes a device only
    peer.in_features = first.in_features
    for theirs, layer in zip(peer.act_fun, layers, strict=True):
        _fill_pykan_layer(theirs, layer)
    return peer


def _fill_pykan_layer(peer: Any, layer: KANLinear) -> None:
    if layer.scale is None or layer.base is None:
        raise ValueError("pykan's layers have a scale and a base term on every edge")
    peer.in_dim, peer.out_dim = layer.in_features, layer.out_features
    peer.grid.data = copied(layer.grid).to(layer.base.dtype)
    peer.coef.data = copied(layer.coefficients.mT)  # (in, out, size)
    peer.scale_sp.data, peer.scale_base.data = copied(layer.scale), copied(layer.base)
    peer.mask.data = torch.ones_like(layer.base)


@contextmanager
def generators_kept() -> Iterator[None]:
    """pykan's constructor reseeds the generators of Python, NumPy and torch."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

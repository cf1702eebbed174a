"""The step that moves one layer's knots, shared by `kan_fast.grid` and the layers' own methods."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from kan_fast.layers import shards
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.ops.jet import Jet
from kan_fast.ops.knots import Array, adapted_knots
from kan_fast.ops.refit import refit, to_array

# Whose rows count: those of every process, if there are several; this one's alone; or a group's.
type Ranks = bool | dist.ProcessGroup


class NoRowsError(ValueError):
    """A layer was called on an empty batch."""


@contextmanager
def restored_on_failure(layers: Iterable[EdgeModule]) -> Iterator[None]:
    saved = {layer: (layer.grid.clone(), shards.read(layer).clone()) for layer in layers}
    try:
        yield
    except BaseException:  # Ctrl-C too
        for layer, (grid, coefficients) in saved.items():
            # A needless write would spoil a pending backward.
            if shards.is_sharded(layer) or not torch.equal(layer.coefficients, coefficients):
                shards.write(layer, coefficients)
            if not torch.equal(layer.grid, grid):
                layer.grid.detach().copy_(grid)
        raise


@contextmanager
def watching(
    layers: Iterable[EdgeModule], watch: Callable[[EdgeModule, Tensor], None]
) -> Iterator[None]:
    """Calls `watch(layer, x)` before each eager call that this thread makes to these layers."""
    thread = threading.get_ident()

    # torch gives no keywords to a call that another thread starts as the hook comes or goes.
    def hook(layer: Any, arguments: tuple[Any, ...], keywords: Any = None) -> None:
        if threading.get_ident() == thread:
            watch(layer, arguments[0] if arguments else keywords["x"])

    handles = [layer.register_forward_pre_hook(hook, with_kwargs=True) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def samples_of(layer: EdgeModule, x: Tensor) -> Tensor:
    """What each row of the grid sees in a call on x, which is checked as that call would."""
    value = x.series.value if isinstance(x, Jet) else x  # under `derivatives`
    return layer.samples(layer._operands(value)[0].detach())


def ordered_samples(layer: EdgeModule, name: str, samples: Tensor, ranks: Ranks) -> Array:
    """(rows, inputs) samples as (inputs, rows), ascending. All the ranks get the same, or raise."""
    if ranks is not False and dist.is_available() and dist.is_initialized():
        samples = _pooled(samples, None if ranks is True else ranks)
    if not len(samples):
        raise NoRowsError(f"the input of {name} has no rows to place its knots by")
    ordered = to_array(samples.to(layer.grid.dtype)).T.copy()
    ordered.sort()  # NaN goes last
    if not np.isfinite(ordered[:, :: max(1, len(samples) - 1)]).all():
        column = np.isfinite(ordered).all(1).argmin()
        width = layer.in_features // len(ordered)  # a KANActivation pools runs of columns
        if width > 1:
            column = column * width + int((~samples[:, column].isfinite()).nonzero()[0]) % width
        raise ValueError(
            f"column {column} of the input of {name} holds NaN or infinity; drop or fill those "
            "rows. The model is unchanged."
        )
    return ordered


def move_knots(
    layer: EdgeModule, name: str, samples: Tensor, margin: float | None, ranks: Ranks
) -> None:
    """Move the knots to the samples, and refit the curves there. On an error nothing is written.

    The scale and the base term multiply and add to a curve, so they need no change.
    """
    if margin is not None and not 0 <= margin < math.inf:
        raise ValueError(f"margin must be a finite number from 0 up, not {margin}")
    ordered = ordered_samples(layer, name, samples, ranks)
    knots = to_array(layer.grid)
    set_knots(
        layer, adapted_knots(knots, spline_degree(layer), ordered, layer.grid_eps, margin), ordered
    )


def set_knots(layer: EdgeModule, knots: Array, ordered: Array) -> None:
    """As many new knots, with the curves that come closest to the old ones on these samples."""
    coefficients, old_knots = shards.read(layer), to_array(layer.grid)
    fitted = refit(spline_degree(layer), old_knots, coefficients, knots, ordered)
    shards.write(layer, fitted.to(coefficients))
    layer.grid.copy_(torch.from_numpy(knots))


def spline_degree(layer: EdgeModule) -> int:
    return layer.grid.shape[1] - layer.basis.size - 1


def _pooled(samples: Tensor, group: "dist.ProcessGroup | None") -> Tensor:
    """Every rank's rows, of which each may have a different number."""
    count = torch.tensor([len(samples)], device=samples.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size(group))]
    dist.all_gather(counts, count, group)
    padded = samples.new_zeros(max(1, *map(int, counts)), samples.shape[1])
    padded[: len(samples)] = samples
    parts = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(parts, padded, group)
    return torch.cat([part[: int(count)] for part, count in zip(parts, counts, strict=True)])

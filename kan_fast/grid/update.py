"""Knots that follow the activations."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.grid.passes import unwrapped, visit_in_order
from kan_fast.layers import shards
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.finding import kan_layers, spline_layers
from kan_fast.layers.regrid import Ranks, move_knots, restored_on_failure


def update_grid(
    model: nn.Module,
    x: Any,
    *arguments: Any,
    margin: float | None = None,
    distributed: Ranks = True,
    **keywords: Any,
) -> float:
    """Move each spline layer's knots to its activations on x, and refit its curves to the old ones.

    It works in place, so an optimiser keeps its parameters, and an error leaves the model as it
    was. The model runs as `model(x, *arguments, **keywords)`, in evaluation mode.

    Args:
        margin: how far the even share of the knots (a layer's `grid_eps`) reaches past the
            activations on each side; by default 0.5% of their range.
        distributed: once `torch.distributed` is initialised, the rows of all ranks are pooled, so
            every rank must make this call. Pass a process group, or False for this rank alone.

    Returns:
        How far the outputs on x moved: the L2 norm of the change over that of the old outputs.
    """
    model, ranks = unwrapped(model, distributed)

    def visit(layer: EdgeModule, samples: Tensor) -> None:
        move_knots(layer, layers[layer], samples, margin, ranks)

    with shards.within_reach(model, kan_layers(model)):
        if layers := spline_layers(model):
            with restored_on_failure(layers):
                outputs = visit_in_order(model, (x, *arguments), keywords, layers, visit)
            return _relative_change(*outputs)
    warnings.warn("update_grid changed nothing: only B-spline layers have knots", stacklevel=2)
    return 0.0


def _relative_change(before: Any, after: Any) -> float:
    """If the old outputs were all zero, the absolute change; NaN if they cannot be compared."""
    olds, news = list(_float_tensors(before)), list(_float_tensors(after))
    if not olds or [old.shape for old in olds] != [new.shape for new in news]:
        return math.nan
    change, size = _norms(olds, news)
    if not math.isfinite(change + size):  # masked logits are -inf before and after
        kept = [old.isfinite() for old in olds]
        change, size = _norms(
            *([t[k] for t, k in zip(ts, kept, strict=True)] for ts in (olds, news))
        )
    return change / (size or 1)


def _norms(olds: list[Tensor], news: list[Tensor]) -> tuple[float, float]:
    changes = [float(torch.dist(old, new)) for old, new in zip(olds, news, strict=True)]
    return math.hypot(*changes), math.hypot(*(float(torch.linalg.vector_norm(t)) for t in olds))


def _float_tensors(outputs: Any) -> Iterator[Tensor]:
    if isinstance(outputs, Tensor):
        if outputs.is_floating_point() or outputs.is_complex():
            yield outputs.detach().to(torch.promote_types(outputs.dtype, torch.float32))
    elif isinstance(outputs, Mapping | list | tuple):
        for output in outputs.values() if isinstance(outputs, Mapping) else outputs:
            yield from _float_tensors(output)

"""Runs any model to show each of its layers the inputs that it gets."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.regrid import NoRowsError, Ranks, samples_of, watching
from kan_fast.ops.torch_state import eagerly, uncompiled


def unwrapped(model: nn.Module, ranks: Ranks) -> tuple[nn.Module, Ranks]:
    """The module inside any parallel wrapper, which would run replicas or send buffers."""
    model = uncompiled(model)
    if isinstance(model, DistributedDataParallel):
        return model.module, model.process_group if ranks is True else ranks
    return model.module if isinstance(model, DataParallel) else model, ranks


def visit_in_order(
    model: nn.Module,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    layers: Collection[EdgeModule],
    visit: Callable[[EdgeModule, Tensor], None],
) -> tuple[Any, Any]:
    """Call `visit(layer, samples)` once for each layer that the model calls; it may change it.

    The samples are those of all the layer's calls, taken after the layers that come before it
    have been visited. Returns the model's outputs before and after.
    """
    calls: Counter[EdgeModule] = Counter()  # of the layers that are still to be visited
    gathered: dict[EdgeModule, list[Tensor]] = {}
    idle: list[NoRowsError] = []

    def count(layer: EdgeModule, x: Tensor) -> None:
        calls[layer] += 1

    # A layer that is called once is visited on the spot. One that is called again holds up all
    # others for the rest of the pass, since its samples are only complete at the end.
    def advance(layer: EdgeModule, x: Tensor) -> None:
        if layer not in calls or (gathered and layer not in gathered):
            return
        if calls[layer] > 1:
            gathered.setdefault(layer, []).append(samples_of(layer, x).clone())
        else:
            finish(layer, samples_of(layer, x))

    def finish(layer: EdgeModule, samples: Tensor) -> None:
        del calls[layer]
        try:
            visit(layer, samples)
        except NoRowsError as error:  # such as an expert that was sent no row
            idle.append(error)

    def call() -> Any:
        return model(*map(copied, arguments), **{k: copied(v) for k, v in keywords.items()})

    def run(watch: Callable[[EdgeModule, Tensor], None]) -> Any:
        with watching(layers, watch), torch.random.fork_rng(gpus, device_type="cuda"):
            return eagerly(call)

    gpus = {layer.grid.device for layer in layers if layer.grid.is_cuda}
    with torch.no_grad(), _evaluating(model):
        before = run(count)
        if not (called := len(calls)):
            raise ValueError(
                "the model called none of its spline layers on this input; call a layer as "
                "layer(x), not layer.forward(x), and in the thread that calls the model"
            )
        after = run(advance)
        while gathered:
            layer, parts = gathered.popitem()
            finish(layer, torch.cat(parts))
            after = run(advance)
    if len(idle) == called:
        raise idle[0]
    return before, after


def copied(argument: Any) -> Any:
    """A model may change its input in place, and it runs more than once."""
    return argument.clone() if isinstance(argument, Tensor) else argument


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """No dropout, and no batch statistics."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            vars(module)["training"] = False  # `eval` may be overridden to change weights
        yield
    finally:
        for module in training:
            vars(module)["training"] = True

"""Makes a model take and give raw units, while its layers see numbers of size one."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits, OutputUnits
from kan_fast.training.samples import Samples
from kan_fast.training.tables import first_weight

_PROBE_ROWS = 2048


def mean_and_spread(y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. A constant one gets its size as its spread, or else one."""
    shares = weight**2 / (weight**2).sum(0)
    mean = (shares * y).sum(0)
    spread = (shares * (y - mean) ** 2).sum(0).sqrt()
    return mean, spread.where(spread > 1e-14 * mean.abs(), mean.abs().where(mean != 0, 1))


def is_untrained(model: nn.Module, samples: Samples) -> bool:
    """Whether the model holds no function that a change of units would spoil.

    It also checks that the model fits the data's shapes.
    """
    probe = samples.take(slice(_PROBE_ROWS))
    try:
        with torch.no_grad():
            outputs = model(probe.x.to(first_weight(model)))
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"the model cannot take x's {probe.x.shape[1]} columns: {error}"
        ) from error
    if not probe.are_classes and outputs.numel() != probe.y.numel():
        raise ValueError(
            f"y has {probe.y.shape[1]} columns, but from {probe.size} rows the model gives shape "
            f"{tuple(outputs.shape)}; make its last width {probe.y.shape[1]}"
        )
    has_history = any(
        isinstance(module, OutputUnits) or (isinstance(module, KANLinear) and module.edits)
        for module in model.modules()
    )
    return not has_history and not probe.residuals(outputs).square().mean() < 0.25


def with_units(model: nn.Module, samples: Samples, rescale: bool) -> nn.Module:
    """A KAN is changed in place, and any other model wrapped. Units that it has are kept."""
    if not rescale and any(isinstance(module, OutputUnits) for module in model.modules()):
        return model
    like, outputs = first_weight(model), samples.y[0].numel()
    sizes = {InputUnits: samples.x.shape[1], OutputUnits: outputs}
    pairs = {kind: (like.new_zeros(size), like.new_ones(size)) for kind, size in sizes.items()}
    if rescale:
        low, high = samples.x.aminmax(dim=0)
        reach = (high - low) / 2
        pairs[InputUnits] = low + reach, reach.where(reach > 0, low.abs().where(low != 0, 1))
        if not samples.are_classes:
            pairs[OutputUnits] = mean_and_spread(samples.y, samples.weight)
        first = model.layers[0] if isinstance(model, KAN) else model
        if isinstance(first, KANLinear):  # its range may have been given in raw units
            first.grid_range = [-1.0, 1.0]
            first.grid = first._even_grid().to(like.device)
    before = InputUnits(*_held_as(like, *pairs[InputUnits]))
    after = OutputUnits(*_held_as(like, *pairs[OutputUnits]))
    if not isinstance(model, KAN):
        return nn.Sequential(OrderedDict(input_units=before, model=model, output_units=after))
    if model.input_units is not None:  # from pruning
        before.columns = model.input_units.columns
    if rescale or model.input_units is None:
        model.input_units = before
    model.output_units = after
    return model


def _held_as(like: Tensor, offset: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(like.dtype, torch.float32)
    offset, scale = offset.to(like.device, dtype), scale.to(like.device, dtype)
    if not (offset.isfinite() & scale.isfinite() & (scale > 0)).all():
        raise ValueError(f"the data's sizes lie outside {dtype}; pass model.double()")
    return offset, scale

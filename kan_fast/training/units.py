"""Makes a model take and give raw units, while its layers see numbers of size one."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits, OutputUnits
from kan_fast.training.samples import Samples, mean_and_spread
from kan_fast.training.structured import Structured
from kan_fast.training.tables import first_weight

_PROBE_ROWS = 2048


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
    ) or not all(weight.requires_grad for weight in model.parameters())
    # Even a model with a history is no use on data in quite other units.
    return not probe.residuals(outputs).square().mean() < (25 if has_history else 0.25)


def with_units(model: nn.Module, samples: Samples, rescale: bool) -> nn.Module:
    """A KAN is changed in place, and any other model wrapped. Units that it has are kept."""
    if not rescale and any(isinstance(module, OutputUnits) for module in model.modules()):
        return model
    if isinstance(model, Structured):
        if rescale:
            model.take_units(samples.x, samples.y)
        return model
    if isinstance(model, nn.Sequential) and hasattr(model, "output_units"):  # an earlier wrapping
        model = model.get_submodule("model")
    like, outputs = first_weight(model), samples.y[0].numel()
    sizes = {InputUnits: samples.x.shape[1], OutputUnits: outputs}
    pairs = {kind: (like.new_zeros(size), like.new_ones(size)) for kind, size in sizes.items()}
    squash = None
    if rescale:
        centre, reach, squash = _input_map(samples.x)
        pairs[InputUnits] = centre, reach
        if not samples.are_classes:
            pairs[OutputUnits] = mean_and_spread(samples.y, torch.ones_like(samples.y))
        first = model.layers[0] if isinstance(model, KAN) else model
        # Its range may have been given in raw units.
        if isinstance(first, KANLinear) and first.coefficients.requires_grad:
            first.grid_range = [-1.0, 1.0]
            first.grid = first._even_grid().to(like.device)
    before = InputUnits(*_held_as(like, *pairs[InputUnits]), squash=squash)
    after = OutputUnits(*_held_as(like, *pairs[OutputUnits]))
    if not isinstance(model, KAN):
        whole = nn.Sequential(OrderedDict(input_units=before, model=model, output_units=after))
        # A module that takes a root or a logarithm needs its inputs as they are.
        is_defined = not rescale or whole(samples.x[:_PROBE_ROWS]).isfinite().all()
        return whole if is_defined else with_units(model, samples, False)
    if model.input_units is not None:  # from pruning
        before.columns = model.input_units.columns
    if rescale or model.input_units is None:
        model.input_units = before
    model.output_units = after
    return model


def _input_map(x: Tensor) -> tuple[Tensor, Tensor, list[float]]:
    """To [-1, 1]. A column whose middle half would all but vanish there is squashed."""
    low, high = x.aminmax(dim=0)
    least, lower, middle, upper = (
        x.kthvalue(1 + int(share * len(x)), 0).values for share in (0.01, 0.25, 0.5, 0.75)
    )
    is_skewed = (lower < upper) & (upper - lower < 0.02 * (high - low))
    spans_decades = (low > 0) & (upper > 10 * lower)
    centre = torch.where(is_skewed, middle * ~spans_decades, (low + high) / 2)
    reach = torch.maximum(high - centre, centre - low)
    squash = (reach / torch.where(spans_decades, least, upper - lower)).clamp(max=1e15)
    reach = reach.where(reach > 0, low.abs().where(low != 0, 1))
    return centre, reach, squash.where(is_skewed, 0).tolist()


def _held_as(like: Tensor, offset: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(like.dtype, torch.float32)
    offset, scale = offset.to(like.device, dtype), scale.to(like.device, dtype)
    if not (offset.isfinite() & scale.isfinite() & (scale > 0)).all():
        raise ValueError(f"the data's sizes lie outside {dtype}; pass model.double()")
    return offset, scale

"""Raw units for the models. They lie wholly in tensors, so that a state dict keeps them."""

from typing import Any

import torch
from torch import Tensor

from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits, OutputUnits
from kan_fast.training.samples import mean_and_spread
from kan_fast.training.tables import first_weight


def plain_units(like: Tensor, inputs: int, outputs: int) -> tuple[InputUnits, OutputUnits]:
    """That change nothing yet."""
    before = InputUnits(like.new_zeros(inputs), like.new_ones(inputs))
    return before, OutputUnits(like.new_zeros(outputs), like.new_ones(outputs))


def units_of(network: KAN, outputs: int) -> tuple[InputUnits, OutputUnits]:
    """It is given plain ones if it has none."""
    first: Any = network.layers[0]
    before, after = plain_units(first_weight(network), first.in_features, outputs)
    network.input_units = network.input_units or before
    network.output_units = network.output_units or after
    return network.input_units, network.output_units


def set_units(before: InputUnits, after: OutputUnits, x: Tensor, y: Tensor) -> None:
    """So that the rows x span [-1, 1], and the rows y have a mean of zero and a spread of one."""
    expected, found = (len(before.offset), len(after.offset)), (x.shape[1], y.shape[1])
    if found != expected:
        raise ValueError(f"the model has {expected} inputs and outputs, and the data have {found}")
    before.span(x)
    mean, spread = mean_and_spread(y, torch.ones_like(y))
    after.offset.copy_(mean)
    after.scale.copy_(spread)

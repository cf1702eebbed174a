"""The network that stands for the fields."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kan_fast.pinn.domain import Ranges


class FieldNetwork(nn.Module):
    """Coordinates to fields, both in the user's units, around a `body` that is free of units.

    The body gets each coordinate mapped to [-1, 1], and a periodic one as its sine and cosine.
    """

    stretch: Tensor
    shift: Tensor
    angles: Tensor
    offset: Tensor
    scale: Tensor

    def __init__(
        self, body: nn.Module, ranges: Ranges, periodic: Sequence[str], offset: Tensor, scale: Tensor
    ) -> None:
        super().__init__()
        self.body, self.ranges, self.periodic = body, ranges, tuple(periodic)
        inputs = []  # (column, stretch, shift, whether it is an angle)
        for column, (name, (low, high)) in enumerate(ranges.items()):
            stretch = (torch.pi if name in periodic else 1) * 2 / (high - low)
            for phase in (0, torch.pi / 2) if name in periodic else (0,):
                inputs.append((column, stretch, phase - stretch * (low + high) / 2, name in periodic))
        columns, stretches, shifts, angles = offset.new_tensor(inputs).T
        picks = nn.functional.one_hot(columns.long(), len(ranges))
        self.register_buffer("stretch", picks * stretches[:, None])
        self.register_buffer("shift", shifts.clone())
        self.register_buffer("angles", angles.bool())
        self.register_buffer("offset", offset)
        self.register_buffer("scale", scale)

    def forward(self, x: Tensor) -> Tensor:
        z = nn.functional.linear(x, self.stretch, self.shift)
        if self.periodic:
            z = z * ~self.angles + z.sin() * self.angles
        return self.body(z) * self.scale + self.offset

    def weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.weights())

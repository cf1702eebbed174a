"""FastKAN's arrangement of a layer."""

from torch import Tensor, nn

from kan_fast.layers.linear import KANLinear


class NormalizedKANLinear(nn.Module):
    """`curves(norm(x)) + base(x)`: only the curves see the normalised input."""

    def __init__(self, norm: nn.Module, curves: KANLinear, base: nn.Module | None) -> None:
        super().__init__()
        self.norm, self.curves, self.base = norm, curves, base

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.curves(self.norm(x))
        return y if self.base is None else y + self.base(x)

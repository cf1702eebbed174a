"""One wavelet per edge, with a learned height, shift and scale, as in Wav-KAN."""

import torch
from torch import Tensor

from kan_fast.arguments import check_choice
from kan_fast.backends.plan import Family
from kan_fast.backends.reference.functions import wavelet_values
from kan_fast.bases.basis import Basis, normal_quadrature

_FAMILIES = {
    "mexican_hat": Family("wavelet", degree=2),
    "morlet": Family("wavelet", frequency=5.0),
    "dog": Family("wavelet", degree=1),
}


class Wavelet(Basis):
    """The curve `height * psi(rate * (x - shift))`, whose three coefficients are in that order.

    With g = exp(-z^2 / 2), psi is (z^2 - 1) g for "mexican_hat", cos(5 z) g for "morlet", and
    -z g for "dog", the derivative of a Gaussian. `rate` is one over the wavelet's scale.
    """

    size = 3
    linear = False

    def __init__(self, kind: str = "mexican_hat") -> None:
        check_choice("kind", kind, tuple(_FAMILIES))
        self.kind = kind
        self._fuse(_FAMILIES[kind])

    def __repr__(self) -> str:
        return f"Wavelet(kind={self.kind!r})"

    def values(self, grid: Tensor, x: Tensor) -> Tensor:
        raise TypeError("wavelets have no shared basis functions: each edge has its own")

    def draw(self, coefficients: Tensor, grid: Tensor, spread: float) -> None:
        x, mass = normal_quadrature()
        psi = wavelet_values(_FAMILIES[self.kind], x[:, None] - x[x.abs() <= 1], 0)
        height, shift, rate = coefficients.unbind(1)
        low, high = grid[:, :1], grid[:, 1:]
        height.normal_().mul_(spread / float((mass @ psi**2).mean().sqrt()))
        shift.copy_(low + (high - low) * torch.rand_like(shift))
        rate.copy_(2 / (high - low))

"""Rational functions with no poles, after rKAN."""

import operator

import torch
from torch import Tensor

from kan_fast.arguments import check_choice
from kan_fast.backends.plan import Edges, Family, Warp
from kan_fast.bases.polynomials import Polynomial, Step, jacobi_step
from kan_fast.ops.contractions import edge_values, family_key
from kan_fast.ops.torch_state import constant

_POWER_STEP = (1.0, 0.0, 0.0)


class Rational(Polynomial):
    """A rational basis in s, where `grid_range` maps to [-1, 1].

    "pade": `P(s) / (1 + Q(s)^2)`. Each edge learns its numerator P of that `degree`, and each
    input a Q of half the degree, rounded up.
    "jacobi": Jacobi polynomials of `s / sqrt(1 + s^2)`, which cover the whole line.
    """

    def __init__(
        self, degree: int = 5, kind: str = "pade", alpha: float = 1.0, beta: float = 1.0
    ) -> None:
        check_choice("kind", kind, ("pade", "jacobi"))
        self.kind, self.alpha, self.beta = kind, alpha, beta
        super().__init__(degree)

    def __repr__(self) -> str:
        shape = f", alpha={self.alpha}, beta={self.beta}" if self.kind == "jacobi" else ""
        return f"Rational(degree={self.degree}, kind={self.kind!r}{shape})"

    def step(self, n: int) -> Step:
        return _POWER_STEP if self.kind == "pade" else jacobi_step(n, self.alpha, self.beta)

    def warp(self) -> Warp:
        return "none" if self.kind == "pade" else "algebraic"

    def make_denominator(self, inputs: int) -> Tensor | None:
        if self.kind != "pade":
            return None
        powers = torch.zeros(inputs, (self.degree + 1) // 2 + 1, device="cpu")
        powers[:, -1] = 1  # so that every P / (1 + Q^2) starts bounded
        return powers

    def starting_values(self, x: Tensor) -> Tensor:
        values = super().starting_values(x)
        if self.kind == "pade":
            values /= 1 + values[:, (self.degree + 1) // 2, None] ** 2
        return values

    def factor(self, grid: Tensor, denominator: Tensor, x: Tensor) -> Tensor:
        edges = Edges(grid, denominator[..., None], None, None)
        q = edge_values(_powers(operator.index(denominator.shape[1]) - 1), "none", edges, x)
        return (q * q + 1).reciprocal()


@constant
def _powers(degree: int) -> str:
    return family_key(Family("polynomial", degree, (_POWER_STEP,) * degree))

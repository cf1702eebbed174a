"""A layer's edge functions at points x (rows, in), contracted over each axis in turn.

A factor is (rows, in) and a cotangent (rows, out).
"""

import operator

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.reference.functions import activation_values, basis_values, wavelet_values
from kan_fast.backends.reference.splines import local_splines


def total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


def _merged(tensor: Tensor, axis: int) -> Tensor:
    """Joins an axis with the next. `flatten` fails on the tensors of `is_grads_batched`."""
    first, middle, last = tensor.shape
    return tensor.reshape((first, middle * last) if axis else (first * middle, last))


class LinearCurves:
    """Edges that are linear in their weights. The base term is one more basis function."""

    def __init__(self, plan: Plan, edges: Edges, x: Tensor) -> None:
        self.plan, self.edges, self.x = plan, edges, x
        self.weights = edges.coefficients  # (in, slots, out)
        if edges.scale is not None:
            self.weights = self.weights * edges.scale[:, None]
        if edges.base is not None:
            self.weights = torch.cat([self.weights, edges.base[:, None]], 1)
        self._features: dict[int, Tensor] = {}

    def over_inputs(self, terms: list[tuple[int, Tensor]]) -> Tensor:
        """The sum of (order, factor) terms, (rows, out)."""
        family = self.plan.family
        slots, outputs = [operator.index(size) for size in self.weights.shape[1:]]
        if family.kind == "spline" and (family.degree + 2) * outputs < slots:
            return total([self._gathered(order, factor) for order, factor in terms])
        features = total([self.features(order) * factor[..., None] for order, factor in terms])
        return _merged(features, 1) @ _merged(self.weights, 0)

    def over_outputs(self, order: int, cotangent: Tensor) -> Tensor:
        pulled = cotangent @ _merged(self.weights, 0).t()
        return (pulled.reshape(-1, *self.weights.shape[:2]) * self.features(order)).sum(2)

    def weight_gradients(
        self, order: int, factor: Tensor, cotangent: Tensor, per_point: bool
    ) -> list[Tensor]:
        _, coefficients, scale, base = self.edges
        features = self.features(order) * factor[..., None]
        if per_point:
            slots = features[..., None] * cotangent[:, None, None]
        else:
            slots = (_merged(features, 1).t() @ cotangent).reshape(self.weights.shape)
        curve = slots.narrow(-2, 0, coefficients.shape[1])
        results = [curve]
        if scale is not None:
            results = [curve * scale[:, None], (curve * coefficients).sum(-2)]
        return results if base is None else [*results, slots.select(-2, -1)]

    def features(self, order: int) -> Tensor:  # (rows, in, slots)
        if order not in self._features:
            values = basis_values(self.plan.family, self.edges.grid, self.x, order)
            self._features[order] = self._with_base(values, order)
        return self._features[order]

    def _with_base(self, values: Tensor, order: int) -> Tensor:
        if self.edges.base is None:
            return values
        return torch.cat(
            [values, activation_values(self.plan.activation, self.x, order)[..., None]], 2
        )

    def _gathered(self, order: int, factor: Tensor) -> Tensor:
        """From the live splines' weights alone, which on a fine grid takes less memory."""
        inputs, slots, _ = self.weights.shape
        index, values = local_splines(self.edges.grid, self.plan.family.degree, self.x, order)
        if self.edges.base is not None:
            index = torch.cat([index, torch.full_like(index[..., :1], slots - 1)], 2)
        live = self.weights[torch.arange(inputs, device=index.device)[:, None], index]
        return ((self._with_base(values, order) * factor[..., None])[..., None] * live).sum((1, 2))


class WaveletCurves:
    """Edges that each shift and stretch their own wavelet."""

    def __init__(self, plan: Plan, edges: Edges, x: Tensor) -> None:
        self.plan, self.base, self.x = plan, edges.base, x[..., None]
        self.height, shift, self.rate = edges.coefficients.unbind(1)
        self.offset = self.x - shift  # (rows, in, out)

    def over_inputs(self, terms: list[tuple[int, Tensor]]) -> Tensor:
        return total([self._edges(order) * factor[..., None] for order, factor in terms]).sum(1)

    def over_outputs(self, order: int, cotangent: Tensor) -> Tensor:
        return (self._edges(order) * cotangent[:, None]).sum(2)

    def weight_gradients(
        self, order: int, factor: Tensor, cotangent: Tensor, per_point: bool
    ) -> list[Tensor]:
        pull = factor[..., None] * cotangent[:, None]
        psi, slope, power = self._psi(order), self._psi(order + 1), self.rate**order
        by_rate = power * slope * self.offset + order * self.rate ** max(order - 1, 0) * psi
        curve = [power * psi, -self.height * power * self.rate * slope, self.height * by_rate]
        results = [torch.stack(curve, 2) * pull[:, :, None]]
        if self.base is not None:
            results.append(activation_values(self.plan.activation, self.x, order) * pull)
        return results if per_point else [result.sum(0) for result in results]

    def _psi(self, order: int) -> Tensor:
        return wavelet_values(self.plan.family, self.rate * self.offset, order)

    def _edges(self, order: int) -> Tensor:
        values = self.height * self.rate**order * self._psi(order)
        if self.base is None:
            return values
        return values + self.base * activation_values(self.plan.activation, self.x, order)

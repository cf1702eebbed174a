"""What `fit` adds to the loss: smoothness, and sparsity."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.bases import BSpline
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.regrid import spline_degree
from kan_fast.training.knots import layer_inputs, trained_layers
from kan_fast.training.least_squares import flattened, trainable
from kan_fast.training.normal_equations import Penalty

FIRST_STRENGTHS = 1e-6, 1e-3  # on the curves' bending, and on their sizes
_ENTROPY = 2.0  # its weight beside the sum of the sizes
_JUMPS = 1e-4  # on each jump of the highest derivative, which carries curves across gaps in data
_VANISHED = 1e-5  # the size of an edge whose penalty need grow no steeper


def sparsity_penalty(sizes: Tensor) -> Tensor:
    """Of one layer, from the standard deviations of its edges' activations: L1 plus entropy."""
    shares = sizes / (sizes.sum() + _VANISHED)
    return sizes.sum() - _ENTROPY * (shares * (shares + 1e-8).log()).sum()


def edge_sizes(layer: KANLinear, x: Tensor) -> Tensor:
    return (layer.edge_activations(x).var(0, correction=0) + _VANISHED**2).sqrt()


def sparse_layers(model: nn.Module) -> list[KANLinear]:
    return [layer for layer in trained_layers(model) if isinstance(layer, KANLinear)]


class _Forms(NamedTuple):
    """Quadratic forms in the m weights of each edge of a layer: its coefficients, then its base."""

    places: Tensor  # (in, out, m): where they lie among the model's weights
    tuned: Tensor  # (2, in, 1, m, m): bending and size, which act on separate subspaces
    ranks: Tensor  # (2,): of those, over all the edges
    jumps: Tensor  # (in, 1, m, m)

    @property
    def block(self) -> tuple[Tensor, Tensor]:
        return self.places[..., None], self.places[..., None, :]


class Prior:
    """The penalties as one matrix, for Gauss-Newton steps.

    The strengths of bending and size follow the evidence (MacKay's rule), so they fade on exact
    data, and on noisy data leave about as many free weights as it can determine. They act on the
    difference from an `anchor` of the same shapes, if there is one.
    """

    def __init__(self, model: nn.Module, strengths: Tensor, anchor: nn.Module | None) -> None:
        self.model, self.strengths, self._weights = model, strengths, trainable(model)
        self._centre = flattened(trainable(anchor or model)) * (anchor is not None)
        firsts = accumulate((weight.numel() for weight in self._weights), initial=0)
        places = {
            id(weight): torch.arange(weight.numel(), device=weight.device).view_as(weight) + first
            for weight, first in zip(self._weights, firsts, strict=False)
        }
        layers = [layer for layer in trained_layers(model) if layer.basis.linear]
        self._forms = {layer: _forms(layer, places) for layer in layers}

    def penalty(self, x: Tensor, sparsity: float) -> Penalty:
        """Sparsity enters as the parabola that has its slope at the present weights."""
        weights = flattened(self._weights)
        matrix = weights.new_zeros(len(weights), len(weights))
        for forms in self._forms.values():
            blocks = torch.tensordot(self.strengths, forms.tuned, 1) + forms.jumps
            matrix[forms.block] = blocks
        inputs = layer_inputs(self.model, x, sparse_layers(self.model) if sparsity else [])
        for layer, samples in inputs.items():
            forms = self._forms[layer]
            matrix[forms.block] += sparsity * _sparsity_forms(layer, samples, forms, weights)
        return Penalty(matrix, self._centre)

    def retune(self, inverse: Tensor, rss: float, rows: int, least_variance: float) -> bool:
        """From the inverse of the penalised Gauss-Newton matrix; true if they rose far."""
        weights = flattened(self._weights) - self._centre
        free, sizes = weights.new_zeros(2), weights.new_zeros(2)
        for forms in self._forms.values():
            traces = (forms.tuned * inverse[forms.block]).flatten(1).sum(1)
            free += forms.ranks - self.strengths * traces
            edges = weights[forms.places]
            sizes += torch.einsum("iom,kimn,ion->k", edges, forms.tuned[:, :, 0], edges)
        variance = max(rss / max(rows - float(free.sum()), rows / 10), least_variance)
        wanted = variance * free.clamp(min=0.1) / sizes.clamp(min=1e-300)
        factors = (wanted / self.strengths).clamp(1e-4, 30)
        self.strengths = (self.strengths * factors).clamp(1e-30, 1e4)
        return bool(((factors > 3) & (self.strengths < 1e4)).any())


def _forms(layer: EdgeModule, places: dict[int, Tensor]) -> _Forms:
    index = places[id(layer.coefficients)].mT
    if id(layer.base) in places:
        index = torch.cat([index, places[id(layer.base)][..., None]], -1)
    (inputs, outputs, count), size = index.shape, layer.basis.size
    bending, sizes, jumps = layer.grid.new_zeros(3, inputs, count, count)
    sizes.diagonal(0, 1, 2).fill_(1)
    bends = size - 2 if isinstance(layer.basis, BSpline) else 0
    if bends:
        degree = spline_degree(layer)
        second, highest = (_differences(layer.grid, degree, order) for order in (2, degree + 1))
        bending[:, :size, :size] = 6 * (size - degree) ** 3 * second.mT @ second
        jumps[:, :size, :size] = _JUMPS * highest.mT @ highest
        centres = layer.grid[:, 1:-1].unfold(1, degree, 1).mean(2)
        lines = torch.linalg.qr(torch.stack([torch.ones_like(centres), centres], 2)).Q
        sizes[:, :size, :size] = lines @ lines.mT / size
    ranks = inputs * outputs * jumps.new_tensor([bends, count - bends])
    return _Forms(index, torch.stack([bending, sizes])[:, :, None], ranks, jumps[:, None])


def _differences(knots: Tensor, degree: int, order: int) -> Tensor:
    """(in, size - order, size): unit rows that vanish on polynomials of a lower order."""
    size = knots.shape[1] - degree - 1
    rows = torch.eye(size, dtype=knots.dtype, device=knots.device).expand(len(knots), -1, -1)
    for taken in range(1, order):
        rows = rows.diff(dim=1) / (knots[:, degree + 1 : -taken] - knots[:, taken:size])[..., None]
    return nn.functional.normalize(rows.diff(dim=1), dim=2, eps=1e-300)


def _sparsity_forms(layer: EdgeModule, x: Tensor, forms: _Forms, weights: Tensor) -> Tensor:
    features = layer.basis.values(layer.grid, x)  # (rows, in, m)
    if layer.denominator is not None:
        features = features * layer.basis.factor(layer.grid, layer.denominator, x)[..., None]
    if layer.base_activation is not None and forms.places.shape[2] > layer.basis.size:
        features = torch.cat([features, layer.base_activation(x)[..., None]], 2)
    centred = (features - features.mean(0)).detach().transpose(0, 1)
    covariance = centred.mT @ centred / len(x)
    edges = weights[forms.places]
    sizes = (((edges @ covariance) * edges).sum(2).clamp(min=0) + _VANISHED**2).sqrt()
    with torch.enable_grad():
        (slopes,) = torch.autograd.grad(sparsity_penalty(sizes.requires_grad_()), sizes)
    return (slopes.clamp(min=0) / (2 * sizes.detach()))[..., None, None] * covariance[:, None]

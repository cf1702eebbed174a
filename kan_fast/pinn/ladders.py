"""The models that the solver trains, each as a ladder of sizes that it can climb."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kan_fast import bases
from kan_fast.layers.linear import KANLinear
from kan_fast.training.least_squares import flattened, trainable


class Task(NamedTuple):
    inputs: int
    outputs: int
    order: int  # of the equations
    degree: float  # that the outline of their data has
    is_fixed: bool = False  # one wide network of low degree, as first-order methods need
    pieces: int = 0  # subdomains, if any


class Rung(NamedTuple):
    depth: int  # hidden layers
    width: int
    first: int  # the degree on the edges from the coordinates, which have to resolve the detail
    later: int = 0  # the degree on the other edges


_DEEP = [Rung(3, width, first, 4) for width, first in ((4, 10), (5, 20), (6, 30), (7, 40), (9, 50))]
_DEEP += [Rung(3, 12, 60, 4), Rung(3, 16, 80, 5)]
# With one input, one layer is linear in its weights and converges in a few steps.
_SHALLOW = [Rung(0, 0, degree) for degree in (48, 96, 160, 250)]
_FIXED = Rung(2, 10, 3, 4)
_GAIN, _BIAS, _NOISE, _LAST = 0.75, 0.15, 0.1, 0.1  # of the starting curves


def _spline(degree: int, hidden: bool) -> bases.Basis:
    """Intervals come in powers of two, so each grid contains the last."""
    if hidden:
        return bases.BSpline(1, degree)
    return bases.BSpline(2 ** (degree - 7).bit_length() if degree > 10 else 1, 7)


# Each makes a basis of about that degree; a hidden one may squash its input by itself.
_BASES: dict[str, Callable[[int, bool], bases.Basis]] = {
    "chebyshev": lambda degree, hidden: bases.Chebyshev(degree, squash=hidden),
    "legendre": lambda degree, hidden: bases.Legendre(degree, squash=hidden),
    "jacobi": lambda degree, hidden: bases.Jacobi(degree, squash=hidden),
    "hermite": lambda degree, hidden: bases.Hermite(degree, squash=hidden),
    "rbf": lambda degree, hidden: bases.RBF(degree + 3),
    "spline": _spline,
}
DEFAULT_MODEL = "chebyshev"
MODELS = (*_BASES, "mlp")


class Ladder:
    """Builds bodies on the host, in float64, from torch's global generator."""

    rungs: list[Rung]

    def build(self, rung: int) -> nn.Module:
        raise NotImplementedError

    def carry_over(self, old: Any, new: Any) -> None:
        """Make `new`, which is as deep and no smaller, compute the function of `old`."""
        raise NotImplementedError

    def metric(self, body: nn.Module) -> Tensor:
        """How much each weight resists a step."""
        return torch.ones_like(flattened(trainable(body)))

    def go_on(self, body: Any, column: int, stretch: float) -> None:
        """If it can be done, make the body start along one input where it now ends, and drift on
        at about the same rate. The input's new range is `stretch` times as long."""


def ladder_for(model: str | nn.Module, task: Task) -> Ladder:
    if task.pieces:
        return _Pieces(ladder_for(model, task._replace(pieces=0)), task.pieces)
    if isinstance(model, nn.Module):
        return _Given(model, task.inputs, task.outputs)
    return _MLPs(task) if model == "mlp" else _KANs(_BASES[model], task)


def _widths(inputs: int, width: int, depth: int, outputs: int) -> list[int]:
    return [inputs, *[width + min(outputs - 1, 12)] * depth, outputs]


class _KANs(Ladder):
    def __init__(self, basis: Callable[[int, bool], bases.Basis], task: Task) -> None:
        self._basis, self._task = basis, task
        share = min(2 / task.inputs, 1) ** 0.8  # more inputs get a lower degree each
        deep = []
        for number, rung in enumerate(_DEEP):
            for_data = task.degree * (0.6 + number / 4) + 8 * share
            deep.append(rung._replace(first=round(max(rung.first * share, for_data))))
        self.rungs = _SHALLOW + deep if task.inputs == 1 else deep
        if task.is_fixed:
            self.rungs = [_FIXED._replace(first=_FIXED.first + round(task.degree))]

    def build(self, rung: int) -> nn.Module:
        depth, width, first, later = self.rungs[rung]
        stages: list[nn.Module] = []
        for n, pair in enumerate(
            pairwise(_widths(self._task.inputs, width, depth, self._task.outputs))
        ):
            basis = self._basis(later if n else first, n > 0)
            if n and not getattr(basis, "squash", False):
                stages.append(nn.Tanh())
            options: dict[str, Any] = {"base_activation": None, "dtype": torch.float64}
            layer = KANLinear(*pair, enable_standalone_scale_spline=False, basis=basis, **options)
            _start_near_linear(layer, _LAST if n == depth else 1)
            stages.append(layer)
        return nn.Sequential(*stages)

    def carry_over(self, old: Any, new: Any) -> None:
        for before, after in zip(old, new, strict=True):
            if isinstance(before, KANLinear):
                inputs, size, outputs = before.coefficients.shape
                kept = after.coefficients.detach()[:, :, :outputs].zero_()  # new nodes feed no old
                curves = before.coefficients.detach().cpu()
                if isinstance(before.basis, bases.Polynomial):
                    kept[:inputs, :size] = curves
                else:
                    kept[:inputs] = _fitted(after.basis, _at_nodes(before.basis)) @ curves

    def go_on(self, body: Any, column: int, stretch: float) -> None:
        coefficients, u = body[0].coefficients.detach(), _ANGLES.cos()  # u falls from 1 to -1
        curves = _at_nodes(body[0].basis) @ coefficients[column].cpu()
        near = len(u) // 5
        rate = stretch * (curves[0] - curves[near]) / (u[0] - u[near])
        drift = torch.tanh(2 * (u[:, None] + 1)) / 2  # it levels off, so that nothing saturates
        coefficients[column] = _fitted(body[0].basis, curves[0] + drift * rate)

    def metric(self, body: nn.Module) -> Tensor:
        """Smooth changes come first, so the network does not fit its points with wiggles."""
        pieces: list[Tensor] = []
        for layer in body.children():
            if isinstance(layer, KANLinear):
                piece = torch.ones_like(layer.coefficients)
                if isinstance(layer.basis, bases.Polynomial):
                    degrees = torch.arange(layer.basis.size, device="cpu").clamp(min=1)
                    peaks = _at_nodes(layer.basis).abs().amax(0)
                    knee = 1 if pieces else 2 + 0.2 * self._task.degree  # the data's are not rough
                    power = max(2 * self._task.order - 1, 4)
                    piece *= ((degrees / knee).clamp(min=1) ** power * peaks**2).to(piece)[:, None]
                pieces.append(piece.flatten())
        return torch.cat(pieces)


_ANGLES = torch.linspace(0, torch.pi, 1025, dtype=torch.float64, device="cpu")


def _at_nodes(basis: bases.Basis) -> Tensor:
    """(nodes, size): the functions across the range that their squashed input has."""
    u = _ANGLES.cos()
    return basis.starting_values(u.atanh().clamp(-20, 20) if getattr(basis, "squash", False) else u)


def _fitted(basis: bases.Basis, curves: Tensor) -> Tensor:
    return torch.linalg.lstsq(_at_nodes(basis), curves, driver="gelsd", rcond=1e-12).solution


def _start_near_linear(layer: KANLinear, size: float) -> None:
    inputs, _, outputs = layer.coefficients.shape
    spreads = torch.tensor([_BIAS, _GAIN, _NOISE / 4, _NOISE / 9]) * size / inputs**0.5
    modes = _fitted(layer.basis, torch.cos(_ANGLES[:, None] * torch.arange(4)) * spreads)
    layer.coefficients.detach().copy_(modes @ torch.randn(inputs, 4, outputs, dtype=torch.float64))


class _MLPs(Ladder):
    def __init__(self, task: Task) -> None:
        self._inputs, self._outputs = task.inputs, task.outputs
        self.rungs = [_FIXED] if task.is_fixed else _DEEP

    def build(self, rung: int) -> nn.Module:
        depth, width, _, later = self.rungs[rung]
        widths = _widths(self._inputs, width * (later + 3) // 2 - 3, depth, self._outputs)
        layers = [nn.Linear(*pair, dtype=torch.float64) for pair in pairwise(widths)]
        for layer in layers:
            gain = _LAST if layer is layers[-1] else 1
            nn.init.normal_(layer.weight, 0, gain * layer.in_features**-0.5)
        return nn.Sequential(*[stage for layer in layers for stage in (layer, nn.Tanh())][:-1])

    def carry_over(self, old: Any, new: Any) -> None:
        for before, after in zip(old[::2], new[::2], strict=True):
            outputs, inputs = before.weight.shape
            after.weight.detach()[:outputs].zero_()[:, :inputs] = before.weight.detach()
            after.bias.detach()[:outputs] = before.bias.detach()

    def go_on(self, body: Any, column: int, stretch: float) -> None:
        body[0].bias.detach().add_(body[0].weight.detach()[:, column], alpha=1 + stretch)
        body[0].weight.detach()[:, column] *= stretch


class _Given(Ladder):
    def __init__(self, model: nn.Module, inputs: int, outputs: int) -> None:
        self.rungs = [Rung(1, 0, 0)]
        self._model = copy.deepcopy(model).to("cpu", torch.float64).eval()
        expected = (
            f"the model must map (N, {inputs}) to (N, {outputs}): an input for each coordinate, "
            "two for a periodic one, and an output for each field"
        )
        try:
            shape = self._model(torch.zeros(3, inputs, dtype=torch.float64, device="cpu")).shape
        except (RuntimeError, ValueError, IndexError) as error:
            raise ValueError(f"{expected}. It raised: {error}") from error
        if shape != (3, outputs):
            raise ValueError(f"{expected}. From 3 rows it gave shape {tuple(shape)}")
        if not trainable(self._model):
            raise ValueError("the model has no weights to train; unfreeze some")

    def build(self, rung: int) -> nn.Module:
        return copy.deepcopy(self._model)


class _Pieces(Ladder):
    """A body for each subdomain."""

    def __init__(self, each: Ladder, count: int) -> None:
        self._each, self._count, self.rungs = each, count, each.rungs

    def build(self, rung: int) -> nn.Module:
        return nn.ModuleList(self._each.build(rung) for _ in range(self._count))

    def carry_over(self, old: Any, new: Any) -> None:
        for before, after in zip(old, new, strict=True):
            self._each.carry_over(before, after)

    def metric(self, body: Any) -> Tensor:
        return torch.cat([self._each.metric(each) for each in body])

    def go_on(self, body: Any, column: int, stretch: float) -> None:
        for each in body:
            self._each.go_on(each, column, stretch)

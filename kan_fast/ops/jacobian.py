"""Each point's gradient in the weights: the matrix that a Gauss-Newton step needs."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.ops.derivatives import Model, by_taylor_mode, checked_partials
from kan_fast.ops.nested_autograd import by_autograd, check_differentiable
from kan_fast.ops.tape import Call, Tape

Residuals = Callable[..., Tensor | Sequence[Tensor]]


class Linearization(NamedTuple):
    values: Tensor  # (residuals, points)
    jacobian: Tensor  # (residuals, points, weights), contiguous


def weight_jacobian(
    model: Model,
    x: Tensor,
    wrt: Sequence[Sequence[int]] = ((),),
    residuals: Residuals | None = None,
    parameters: Iterable[Tensor] | None = None,
    out: Tensor | None = None,
) -> Linearization:
    """Residuals at the points x (points, columns), and each one's gradient in the parameters.

    `residuals` takes the results of `derivatives(model, x, wrt)` and works point by point. It
    returns one or more tensors (points, *), each column of which is a residual; by default they
    are the derivatives themselves. The Jacobian's columns are `parameters` flattened in turn; by
    default, those of `model.parameters()` that are not frozen. Neither result has a graph. The
    Jacobian is written over `out`, if that is given: a contiguous tensor of its size.
    """
    wanted = checked_partials(x, wrt)
    if x.ndim != 2 or not wanted:
        raise ValueError(
            f"expected x of shape (points, columns) and at least one entry in wrt, got "
            f"{tuple(x.shape)} and {wrt!r}"
        )
    if parameters is None:
        if not isinstance(model, nn.Module):
            raise TypeError("a model that is not an nn.Module needs `parameters`")
        parameters = (parameter for parameter in model.parameters() if parameter.requires_grad)
    columns = _Columns(list(parameters))
    with torch.inference_mode(False), torch.enable_grad():
        x = x.detach().clone()
        tape = Tape(len(x))
        channels = by_taylor_mode(model, x, wanted, tape)
        if channels is not None:
            values = _evaluated(residuals, channels, len(x))
            calls = list(tape.calls)
            if not tape.rearranged or _rows_in_place(values, calls):
                return _linearized(values, calls, columns, out)
        channels = by_taylor_mode(model, x, wanted) or by_autograd(model, x, wanted)
        return _linearized(_evaluated(residuals, channels, len(x)), [], columns, out)


class _Columns:
    """Where each parameter lies in a row of the Jacobian."""

    def __init__(self, parameters: list[Tensor]) -> None:
        starts = [0, *accumulate(parameter.numel() for parameter in parameters)]
        self.parameters, self.count = parameters, starts[-1]
        self.spans = {id(p): slice(starts[n], starts[n + 1]) for n, p in enumerate(parameters)}
        if len(self.spans) < len(parameters) or not all(
            parameter.is_leaf and parameter.requires_grad for parameter in parameters
        ):
            raise ValueError("parameters must be distinct leaf tensors that require gradients")

    def block(self, weights: list[Tensor]) -> slice | None:
        """The columns of these tensors, if they are parameters that follow one another."""
        spans = [self.spans[id(weight)] for weight in weights if id(weight) in self.spans]
        adjacent = all(spans[n - 1].stop == spans[n].start for n in range(1, len(spans)))
        if len(spans) < len(weights) or not adjacent:
            return None
        return slice(spans[0].start, spans[-1].stop)


def _evaluated(residuals: Residuals | None, channels: Sequence[Tensor], points: int) -> Tensor:
    results = channels if residuals is None else residuals(*channels)
    results = [results] if isinstance(results, Tensor) else list(results)
    if not results or any(result.shape[:1] != (points,) for result in results):
        raise ValueError(
            f"residuals must return tensors with one row for each of the {points} points, got "
            f"shapes {[tuple(result.shape) for result in results]}"
        )
    return torch.cat([result[..., None].flatten(1).T for result in results])


def _gradients(values: Tensor, tensors: list[Tensor], seed: Tensor) -> Sequence[Tensor | None]:
    if not values.requires_grad or not tensors:
        return [None] * len(tensors)
    # Given a seed of its own, `grad` spends half a second importing sympy on the first call.
    return torch.autograd.grad((values * seed).sum(), tensors, retain_graph=True, allow_unused=True)


def _rows_in_place(values: Tensor, calls: list[Call]) -> bool:
    """Whether row n of every call serves point n alone. If so, scaling each point's seed by a
    power of two scales that row of each cotangent by exactly as much."""
    generator = torch.Generator().manual_seed(0)
    residuals, points = values.shape
    seed = (1 + torch.rand(residuals, 1, generator=generator, device="cpu")).to(values)
    # The cycle tells near rows apart, and the random signs far ones.
    signs = 2 * torch.randint(2, (points,), generator=generator, device="cpu") - 1
    scales = (signs * 2 ** (torch.arange(points, device="cpu") % 7)).to(values)
    results = [result for call in calls for result in call.results]
    plain = _gradients(values, results, seed.expand_as(values))
    scaled = _gradients(values, results, seed * scales)
    return not any(
        ((before * scales[:, None] - after).abs() > 1e-30).any()  # denormals are rounded
        for before, after in zip(plain, scaled, strict=True)
        if before is not None and after is not None
    )


def _linearized(
    values: Tensor, calls: list[Call], columns: _Columns, out: Tensor | None
) -> Linearization:
    shape = (*values.shape, columns.count)
    jacobian = values.new_empty(shape) if out is None else out.view(shape)
    results = [result for call in calls for result in call.results]
    untaped = {}
    for number, rows in enumerate(jacobian):
        seed = torch.zeros_like(values)
        seed[number] = 1
        gradients = iter(_gradients(values, results + columns.parameters, seed))
        cotangents = [[next(gradients) for _ in call.results] for call in calls]
        for parameter, gradient in zip(columns.parameters, gradients, strict=True):
            if gradient is not None:
                untaped[id(parameter)] = parameter
        with torch.no_grad():
            _write_taped(rows, calls, cotangents, columns)
    if untaped and values.numel():
        _add_untaped(jacobian, values, list(untaped.values()), columns)
    return Linearization(values.detach(), jacobian)


def _write_taped(
    rows: Tensor, calls: list[Call], cotangents: list[list[Tensor | None]], columns: _Columns
) -> None:
    """Fill rows (points, weights). Most calls write straight into their own block of it."""
    written: set[int] = set()
    indirect = []
    for call, arrived in zip(calls, cotangents, strict=True):
        if all(cotangent is None for cotangent in arrived):
            continue
        pairs = zip(call.results, arrived, strict=True)
        filled = [torch.zeros_like(result) if g is None else g for result, g in pairs]
        block, keys = columns.block(call.weights), {id(weight) for weight in call.weights}
        if block is None or keys & written or filled[0].dtype != rows.dtype:
            indirect.append((call, filled))
        else:
            call.write_rows(filled, rows[:, block])
            written |= keys
    for key in columns.spans.keys() - written:
        rows[:, columns.spans[key]] = 0
    for call, filled in indirect:
        sizes = [weight.numel() for weight in call.weights]
        own = filled[0].new_empty(len(rows), sum(sizes))
        call.write_rows(filled, own)
        for weight, part in zip(call.weights, own.split(sizes, 1), strict=True):
            _add_through(rows, weight, part, columns)


def _add_through(rows: Tensor, weight: Tensor, part: Tensor, columns: _Columns) -> None:
    """Add a weight's rows to those of the parameters that it is, or is computed from."""
    if id(weight) in columns.spans:
        rows[:, columns.spans[id(weight)]] += part
    elif not weight.is_leaf and part.numel() and columns.parameters:
        seeds = part.reshape(-1, *weight.shape).to(weight.dtype)
        pulled = torch.autograd.grad(
            weight,
            columns.parameters,
            seeds,
            retain_graph=True,
            allow_unused=True,
            is_grads_batched=True,
        )
        for span, gradient in zip(columns.spans.values(), pulled, strict=True):
            if gradient is not None:
                rows[:, span] += gradient.reshape(len(rows), -1)


def _add_untaped(
    jacobian: Tensor, values: Tensor, parameters: list[Tensor], columns: _Columns
) -> None:
    """The general route: a backward pass for each row, or for each column if those are fewer."""
    spans = [columns.spans[id(parameter)] for parameter in parameters]
    matrix, values = jacobian.flatten(0, 1), values.flatten()
    if len(values) <= sum(parameter.numel() for parameter in parameters):
        for row, value in zip(matrix, values, strict=True):
            gradients = _gradients(value, parameters, torch.ones_like(value))
            for span, gradient in zip(spans, gradients, strict=True):
                if gradient is not None:
                    row[span] += gradient.flatten()
        return
    # The gradient is linear in its seed, and its slope in the seed is a column of the Jacobian.
    seed = torch.zeros_like(values, requires_grad=True)
    pulled = torch.autograd.grad(values, parameters, seed, create_graph=True)
    check_differentiable(*pulled)
    for span, gradient in zip(spans, pulled, strict=True):
        entries = gradient.flatten()
        for number in range(len(entries)):
            (column,) = _gradients(entries[number], [seed], entries.new_ones(()))
            if column is not None:
                matrix[:, span.start + number] += column

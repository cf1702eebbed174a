"""Mixed partial derivatives of a model's outputs in its input columns."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.ops.jet import Jet, NoRule, Run
from kan_fast.ops.taylor import Partial, Partials, closure

Model = Callable[[Tensor], Tensor]


def derivatives(model: Model, x: Tensor, wrt: Sequence[Sequence[int]]) -> tuple[Tensor, ...]:
    """Partial derivatives of `model` at each row of `x`, one tensor per entry of `wrt`.

    An entry lists the columns to differentiate by: `()` is the value and `(0, 1)` a mixed second
    derivative. Each result has the shape of `model(x)` and can be trained through. The model must
    treat rows independently. All the derivatives travel through it together, in one pass; a model
    that uses an operation with no Taylor rule is differentiated by autograd instead.
    """
    wanted = checked_partials(x, wrt)
    if not wanted:
        return ()
    found = by_taylor_mode(model, x, wanted)
    return by_autograd(model, x, wanted) if found is None else found


def checked_partials(x: Tensor, wrt: Sequence[Sequence[int]]) -> Partials:
    if not isinstance(x, Tensor) or not x.is_floating_point() or x.ndim == 0:
        got = f"{x.dtype} of shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"x must be a floating-point tensor of shape (*, columns), not {got}")
    try:
        wanted = [[operator.index(column) for column in entry] for entry in wrt]
    except TypeError:
        raise TypeError(
            f"wrt must list tuples of column numbers, such as [(), (0,), (0, 1)], not {wrt!r}"
        ) from None
    columns = x.shape[-1]
    for entry in wanted:
        if not all(-columns <= column < columns for column in entry):
            raise ValueError(
                f"wrt entry {tuple(entry)} is out of range: x has columns 0 to {columns - 1}"
            )
    return tuple(tuple(sorted([column % columns for column in entry])) for entry in wanted)


def by_taylor_mode(
    model: Model, x: Tensor, wanted: Partials, tape: list[tuple[Any, ...]] | None = None
) -> tuple[Tensor, ...] | None:
    """None if the model does something that a jet cannot follow."""
    run = Run(closure(wanted), tape)
    channels: dict[Partial, Tensor] = {(): x}
    for partial in run.partials:
        if len(partial) == 1:
            channels[partial] = torch.zeros_like(x)
            channels[partial].select(-1, partial[0]).fill_(1)
    try:
        y: Any = model(Jet(run, channels))  # type: ignore[arg-type]
    except (NoRule, TypeError, AttributeError, AssertionError):
        return None  # if the fault is the model's own, it is raised again on plain tensors
    if not isinstance(y, Jet):
        return None
    return tuple(
        y.channels[p] if p in y.channels else torch.zeros_like(y.channels[()]) for p in wanted
    )


def by_autograd(model: Model, x: Tensor, wanted: Partials) -> tuple[Tensor, ...]:
    keep_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone() if x.requires_grad else x.clone().requires_grad_()
        y = model(x.clone())  # a copy, which the model may change in place
        if not isinstance(y, Tensor) or y.shape[: x.ndim - 1] != x.shape[:-1]:
            raise ValueError("the model must return one tensor, with a row for each row of x")
        if not y.requires_grad:
            raise ValueError(
                "the model's output is not connected to x in autograd; remove any detach, "
                "no_grad or trip through NumPy"
            )
        found = {(): y}
        gradients: dict[Partial, Tensor] = {}  # of each found partial, (*, outputs, columns)
        for partial in closure(wanted)[1:]:
            lower = partial[:-1]
            if lower not in gradients:
                gradients[lower] = _row_gradients(found[lower], x)
            found[partial] = gradients[lower][..., partial[-1]].reshape(y.shape)
    return tuple(found[p] if keep_graph else found[p].detach() for p in wanted)


def _row_gradients(y: Tensor, x: Tensor) -> Tensor:
    outputs = y[..., None].flatten(x.ndim - 1).unbind(-1)
    if not y.requires_grad:  # a constant, such as the slope of a fixed linear map
        return torch.stack([torch.zeros_like(x)] * len(outputs), -2)
    gradients = [
        torch.autograd.grad(output.sum(), x, create_graph=True, materialize_grads=True)[0]
        for output in outputs
    ]
    return torch.stack(gradients, -2)

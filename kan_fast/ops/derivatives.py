"""Mixed partial derivatives of a model's outputs in its input columns."""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kan_fast.ops.jet import Jet, call_with_jet, follow, refusal
from kan_fast.ops.nested_autograd import by_autograd
from kan_fast.ops.series import Channels, Run, Series
from kan_fast.ops.tape import Tape
from kan_fast.ops.taylor import Partials, closure
from kan_fast.ops.torch_state import INTERRUPTIONS

Model = Callable[[Tensor], Tensor]


def derivatives(model: Model, x: Tensor, wrt: Sequence[Sequence[int]]) -> tuple[Tensor, ...]:
    """Partial derivatives of `model` at each row of `x`, one tensor per entry of `wrt`.

    An entry lists the columns to differentiate by: `()` is the value and `(0, 1)` a mixed second
    derivative. Each result has the shape of `model(x)` and can be trained through. The model must
    treat rows independently. All the derivatives travel through it together, in one pass; a model
    that uses an operation with no Taylor rule is called again and differentiated by autograd.
    """
    if isinstance(x, Jet):
        raise refusal(x, "derivatives of a model that takes derivatives")
    wanted = checked_partials(x, wrt)
    if not wanted:
        return ()
    found = by_taylor_mode(model, x, wanted)
    return by_autograd(model, x, wanted) if found is None else found


def remembered(function: Model, x: Tensor, wrt: Sequence[Sequence[int]]) -> Model:
    """A function with no weights, for use in many calls of `derivatives` at this `x` and `wrt`.

    Its own derivatives are taken once, here.
    """
    partials = closure(checked_partials(x, wrt))
    with torch.no_grad():
        found = zip(partials, derivatives(function, x, partials), strict=True)
        channels = {partial: c.contiguous() for partial, c in found if not partial or c.any()}

    def recall(x: Tensor) -> Tensor:
        if isinstance(x, Jet):
            return follow(lambda series: Series(series.run, channels), x)
        return function(x)

    return recall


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
    columns = operator.index(x.shape[-1])
    for entry in wanted:
        if not all(-columns <= column < columns for column in entry):
            raise ValueError(
                f"wrt entry {tuple(entry)} is out of range: x has columns 0 to {columns - 1}"
            )
    return tuple(tuple(sorted([column % columns for column in entry])) for entry in wanted)


def by_taylor_mode(
    model: Model, x: Tensor, wanted: Partials, tape: Tape | None = None
) -> tuple[Tensor, ...] | None:
    """None if the model does something that a jet cannot follow."""
    run = Run(x, closure(wanted), tape)
    channels: Channels = {(): x}
    for partial in run.partials:
        if len(partial) == 1:
            channels[partial] = torch.zeros_like(x)
            channels[partial].select(-1, partial[0]).fill_(1)
    try:
        series = call_with_jet(model, Series(run, channels))
    except INTERRUPTIONS:
        raise
    except Exception:
        return None  # if the fault is the model's own, it is raised again on plain tensors
    if series is None or series.run is not run or run.failed:
        return None
    if series.value.shape[: x.ndim - 1] != x.shape[:-1]:
        return None
    found = series.channels
    results = [found[p] if p in found else torch.zeros_like(series.value) for p in wanted]
    return tuple(results if run.keep_graph else [result.detach() for result in results])

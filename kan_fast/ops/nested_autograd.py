"""Mixed partials by repeated backward passes, for models that a jet cannot follow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook

from kan_fast.ops import torch_state
from kan_fast.ops.norms import ElementaryNorms
from kan_fast.ops.taylor import Partial, Partials, closure


def by_autograd(
    model: Callable[[Tensor], Tensor], x: Tensor, wanted: Partials
) -> tuple[Tensor, ...]:
    return torch_state.eagerly(lambda: _partials(model, x, wanted))


def _partials(model: Callable[[Tensor], Tensor], x: Tensor, wanted: Partials) -> tuple[Tensor, ...]:
    keep_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone().requires_grad_()
        passes_again = max(map(len, wanted)) > 1 or (keep_graph and any(wanted))
        with ElementaryNorms(), _refusing_shards() if passes_again else nullcontext():
            y = model(x.clone())  # a copy, which the model may change in place
        if not isinstance(y, Tensor) or y.shape[: x.ndim - 1] != x.shape[:-1]:
            raise ValueError("the model must return one tensor, with a row for each row of x")
        if any(wanted):
            _check_dependence(y, x)
        found: dict[Partial, Tensor] = {(): y}
        gradients: dict[Partial, Tensor] = {}  # of each found partial, (*, outputs, columns)
        for partial in closure(wanted)[1:]:
            lower = partial[:-1]
            if lower not in gradients:
                if lower:
                    check_differentiable(found[lower])
                gradients[lower] = _row_gradients(found[lower], x)
            found[partial] = gradients[lower][..., partial[-1]].reshape(y.shape)
    return tuple(found[p] if keep_graph else found[p].detach() for p in wanted)


@contextmanager
def _refusing_shards() -> Iterator[None]:
    """Raises if this thread called a sharded module, but lets it finish: FSDP keeps state."""
    if not (dist.is_available() and dist.is_initialized()):
        yield
        return
    from torch.distributed.fsdp import FSDPModule

    callers = set()

    def note(module: object, _: object) -> None:
        if isinstance(module, FSDPModule):
            callers.add(threading.get_ident())

    with register_module_forward_pre_hook(note):
        yield
    if threading.get_ident() in callers:
        raise ValueError(
            "the model is or calls a module that fully_shard was applied to, whose weights last "
            "for one backward pass; call derivatives inside the forward of the sharded module, "
            "on parts that are not sharded on their own"
        )


def _row_gradients(y: Tensor, x: Tensor) -> Tensor:
    outputs = y[..., None].flatten(x.ndim - 1).unbind(-1)
    if not y.requires_grad:  # a constant, such as the slope of a step
        return torch.stack([torch.zeros_like(x)] * len(outputs), -2)
    # With a seed that needs a gradient, `once_differentiable` always leaves its mark in the graph.
    seed = torch.ones_like(outputs[0], requires_grad=True)
    gradients = [
        torch.autograd.grad(output, x, seed, create_graph=True, materialize_grads=True)[0]
        for output in outputs
    ]
    return torch.stack(gradients, -2)


def _check_dependence(y: Tensor, x: Tensor) -> None:
    """y must depend on x. Its second row, as a sample, must depend on no other row of x."""
    gradient = None
    if y.requires_grad:
        sample = y[..., None].flatten(x.ndim - 1)[None].flatten(0, -2)[1:2]
        # Uneven weights, because the outputs of a softmax or a norm have a constant sum.
        loss = (sample * torch.arange(1, 1 + sample.shape[1], device=y.device)).sum()
        (gradient,) = torch.autograd.grad(loss, x, retain_graph=True, allow_unused=True)
    if gradient is None:
        raise ValueError(
            "the model's output is not connected to x in autograd; remove any detach, "
            "no_grad or trip through NumPy"
        )
    reached = (gradient.reshape(-1, x.shape[-1]).abs() > 0).any(1)
    if reached.sum() > reached[1:2].sum():
        raise ValueError(
            "the model mixes rows, so a row has no derivative of its own; put batch "
            "normalisation in eval mode, and scale the inputs by fixed numbers"
        )


def check_differentiable(*gradients: Tensor) -> None:
    """`autograd.grad` would pass over a backward pass that cannot be differentiated."""
    pending: list[Any] = [gradient.grad_fn for gradient in gradients]
    seen = {None}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        if node.name() == "torch::autograd::Error":
            raise RuntimeError(
                "the model holds a once_differentiable autograd.Function, which has no second "
                "derivative; write its backward in torch operations and remove the decorator"
            )
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]

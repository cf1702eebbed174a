"""Every call into torch's private interface: what is watching the current operation."""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad
from torch.nn import Module, Parameter
from torch.utils.checkpoint import _StopRecomputationError

_transforms_active = torch._C._are_functorch_transforms_active

any_autocast = torch._C._is_any_autocast_enabled
# True in `backward()`, which wants every gradient; false in `autograd.grad` or with `inputs=`.
full_backward = torch.autograd._is_checkpoint_valid
dispatch_modes = torch._C._len_torch_dispatch_stack
# Raised through a model, and no fault of its own. The first ends a checkpoint's second pass.
INTERRUPTIONS = (_StopRecomputationError, torch.OutOfMemoryError)


def transformed() -> bool:
    """Whether this thread is in a `torch.func` transform, or any thread is in forward mode."""
    return _transforms_active() or forward_ad._current_level >= 0


def exporting() -> bool:
    # Where torch still has this flag, `is_exporting()` may also be true under compile.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else bool(flag)


def all_plain(tensors: Iterable[Tensor | None]) -> bool:
    """Whether each tensor's values lie at its `data_ptr`, with no subclass to be told."""
    try:
        for tensor in tensors:
            if tensor is not None and (
                (type(tensor) is not Parameter and type(tensor) is not Tensor)
                or (not tensor.data_ptr() and tensor.numel())  # meta, or zeros with no storage
                or tensor.is_neg()
            ):
                return False
    except RuntimeError:  # sparse and batched tensors have no pointer
        return False
    return True


def materialized(tensor: Tensor | None) -> Any:
    """A sparse, lazily negated or lazily zero tensor written out; any other as it is."""
    if tensor is None:
        return None
    if tensor.layout is not torch.strided:
        return tensor.to_dense()
    return tensor.clone() if tensor._is_zerotensor() or tensor.is_neg() else tensor


def native_apply(function: type[Function]) -> Callable[..., Any]:
    """`function.apply` without its Python wrapper, which only serves `torch.func`."""
    native: Any = super(Function, function)
    return native.apply


def will_be_used(node: Any) -> bool:
    """Whether the running backward pass wants the gradient that flows into this graph node."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # raised, slowly, for a leaf that `autograd.grad` was asked for
        return True


def uncompiled(module: Module) -> Module:
    """The module inside `torch.compile`'s wrapper; any other as it is."""
    return getattr(module, "_orig_mod", module)


def with_weights(module: Module, weights: Mapping[int, Tensor]) -> Module:
    """A shallow copy in which these tensors replace the parameters of those ids.

    `functional_call` swaps them on the module itself, where other threads would find them.
    """
    module = uncompiled(module)
    twin = object.__new__(type(module))
    vars(twin).update(
        vars(module),
        _parameters={name: weights.get(id(p), p) for name, p in module._parameters.items()},
        _modules={
            name: None if child is None else with_weights(child, weights)
            for name, child in module._modules.items()
        },
        _compiled_call_impl=None,  # which is bound to the original
    )
    return twin


class _CompilerOff:
    """The compiler's stance belongs to the process, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self.lock, self.holders, self.stances = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if torch._dynamo.eval_frame._stance.stance != "force_eager":
                self.stances.enter_context(torch.compiler.set_stance("force_eager"))
            self.holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.stances.close()


_compiler_off = _CompilerOff()


def eagerly[R](function: Callable[[], R]) -> R:
    """Call it with nothing compiled, not even a compiled module within it. Compiled code skips new
    hooks, cannot take an eager jet, and can lose second derivatives with no error."""
    if "torch._dynamo" not in sys.modules:  # then nothing is compiled, and importing it is slow
        return function()
    return _with_compiler_off(function)


@torch._disable_dynamo
def _with_compiler_off[R](function: Callable[[], R]) -> R:
    with _compiler_off:
        return function()


def constant[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Cache a function of hashable constants, which `torch.compile` then calls and does not trace.

    `torch.compiler.assume_constant_result` sets the same mark, but takes a second to import.
    """
    cached: Any = cache(function)
    lookup: Any = wraps(function)(lambda *arguments: cached(*arguments))
    lookup._dynamo_marked_constant = True
    return lookup

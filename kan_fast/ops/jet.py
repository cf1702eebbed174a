"""The stand-in for a tensor that carries a series through a user's module.

It has no data of its own, so no operation can drop its derivatives unnoticed: one that has no
rule marks the run as failed and raises.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.ops.rules import MAY_ALIAS, RULES, Rule
from kan_fast.ops.series import NoRuleError, Series, aligned


class _Memory:
    """What tensors that may be views of one another would share."""

    def __init__(self) -> None:
        self.writes = 0


def _of_value(name: str) -> Any:
    return property(lambda jet: getattr(jet.series.value, name))


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(jet: Any, *others: Any) -> Any:
        return _operate(name, (*others, jet) if reflected else (jet, *others), {})

    return method


class Jet:
    """An update in place gives the jet a new series. Its views, which would have changed with it,
    are then out of date, and fail the run if they are used."""

    def __init__(self, series: Series, memory: _Memory | None = None) -> None:
        self.series = series
        self.memory = _Memory() if memory is None else memory
        self.writes_seen = self.memory.writes

    def current(self) -> Series:
        if self.writes_seen != self.memory.writes:
            raise NoRuleError("a view of a tensor that has been changed in place")
        return self.series

    def refusal(self, reason: str) -> NoRuleError:
        self.series.run.failed = True
        return NoRuleError(reason)

    shape, dtype, device = _of_value("shape"), _of_value("dtype"), _of_value("device")
    ndim, dim, size = _of_value("ndim"), _of_value("dim"), _of_value("size")
    numel, is_cuda = _of_value("numel"), _of_value("is_cuda")
    is_floating_point = _of_value("is_floating_point")

    __add__, __radd__, __iadd__ = _method("add"), _method("add", True), _method("add_")
    __sub__, __rsub__, __isub__ = _method("sub"), _method("sub", True), _method("sub_")
    __mul__, __rmul__, __imul__ = _method("mul"), _method("mul", True), _method("mul_")
    __truediv__, __rtruediv__ = _method("div"), _method("div", True)
    __itruediv__, __pow__, __ipow__ = _method("div_"), _method("pow"), _method("pow_")
    __neg__, __abs__, __matmul__ = _method("neg"), _method("abs"), _method("matmul")
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __getitem__, __setitem__ = _method("__getitem__"), _method("overwritten_")
    # Every object has these; with no rule, they fail the run.
    __bool__, __eq__, __ne__ = _method("bool"), _method("eq"), _method("ne")
    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self.series.value)

    def __repr__(self) -> str:
        return f"Jet({self.series.value!r})"

    def __getattr__(self, name: str) -> Any:
        if name.removesuffix("_") not in RULES:
            raise AttributeError(name)
        return lambda *args, **kwargs: _operate(name, (self, *args), kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _operate(function.__name__, args, kwargs or {})


def _new_tensor_jet(cls: Any, series: Series, memory: _Memory | None = None) -> Any:
    value = series.value
    return Tensor._make_wrapper_subclass(cls, value.shape, dtype=value.dtype, device=value.device)


def _refuse_dispatch(
    cls: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    raise _first_jet([*args, *(kwargs or {}).values()]).refusal(str(function))


# A jet that passes `isinstance(x, Tensor)`, so that the model takes its usual branches.
# `torch.compile` cannot trace it and gets the plain class.
TensorJet: type[Jet] = type(
    "TensorJet",
    (Jet, Tensor),
    {"__new__": _new_tensor_jet, "__torch_dispatch__": classmethod(_refuse_dispatch)},
)


def follow(rule: Rule, *args: Any) -> Any:
    """Apply a rule to arguments among which is a jet."""
    return _apply(rule, args, {}, aliases=False, in_place=False)


def _operate(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    suffixed = name.endswith("_") and not name.endswith("__")
    name = name[:-1] if suffixed else name
    options = {key: value for key, value in kwargs.items() if key != "inplace"}
    in_place = suffixed or kwargs.get("inplace", False)
    return _apply(RULES.get(name), args, options, name in MAY_ALIAS, in_place)


def _apply(
    rule: Rule | None, args: Sequence[Any], kwargs: dict[str, Any], aliases: bool, in_place: bool
) -> Any:
    jet = _first_jet([*args, *kwargs.values()])
    run = jet.series.run
    try:
        # The model runs with gradients on. Where it turns them off, or inside an
        # autograd.Function, the derivative is whatever autograd says.
        if rule is None or "out" in kwargs or not torch.is_grad_enabled():
            raise NoRuleError
        operands = [_unwrapped(argument, jet) for argument in args]
        options = {key: _unwrapped(value, jet) for key, value in kwargs.items()}
        if run.keep_graph:
            result = rule(*operands, **options)
        else:
            with torch.no_grad():
                result = rule(*operands, **options)
        if in_place:
            return _update(args[0], result)
        return _wrapped(result, type(jet), jet.memory if aliases else None)
    except Exception:
        run.failed = True
        raise


def _first_jet(arguments: Sequence[Any]) -> Any:
    for argument in arguments:
        jet = _first_jet(argument) if isinstance(argument, list | tuple) else argument
        if isinstance(jet, Jet):
            return jet
    return None


def _unwrapped(argument: Any, first: Jet) -> Any:
    if type(argument) is list or type(argument) is tuple:
        return type(argument)([_unwrapped(item, first) for item in argument])
    if not isinstance(argument, Jet):
        return argument
    if argument.series.run is not first.series.run:
        raise argument.refusal("a tensor that was kept from another call")
    return argument.current()


def _wrapped(result: Any, kind: type[Jet], memory: _Memory | None) -> Any:
    if isinstance(result, tuple):
        return tuple([_wrapped(piece, kind, memory) for piece in result])
    if not isinstance(result, Series):
        return result
    if isinstance(result.value, Jet) or not result.value.is_floating_point():
        raise NoRuleError("weights that depend on the input, or a value that is not real")
    return kind(result, memory)


def _update(target: Any, result: Any) -> Jet:
    if not isinstance(target, Jet) or result.value.shape != target.shape:
        raise NoRuleError("a plain tensor cannot take on derivatives")
    channels = {**result.channels, (): result.value.to(target.dtype)}
    target.series = aligned(result.run, channels)
    target.memory.writes += 1
    target.writes_seen = target.memory.writes
    return target

"""A value together with its partial derivatives, which flows through a module like a tensor.

A jet is not a tensor, so no operation can drop its derivatives unnoticed: one that has no rule
here raises `NoRule`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kan_fast.ops.elementwise import DERIVATIVES, power_derivatives
from kan_fast.ops.taylor import Partial, Partials, chain_rule, product_rule


class NoRule(Exception):  # noqa: N818
    """The operation has no Taylor rule, so the caller turns to autograd."""


class Run:
    """What the jets of one pass through a model share."""

    def __init__(self, partials: Partials, tape: list[tuple[Any, ...]] | None = None) -> None:
        self.partials = partials  # closed under lowering the order, lowest first
        self.order = len(partials[-1])
        self.tape = tape  # if given, gets each call that has weights
        self.grad_enabled = torch.is_grad_enabled()

    def record(self, *call: Any) -> None:
        if self.tape is not None:
            self.tape.append(call)


def _value_property(name: str) -> Any:
    return property(lambda jet: getattr(jet.channels[()], name))


class Jet:
    """`channels` maps each partial that is not zero to a tensor of the value's shape."""

    def __init__(self, run: Run, channels: dict[Partial, Tensor]) -> None:
        self.run, self.channels = run, channels

    def like(self, channels: dict[Partial, Tensor]) -> "Jet":
        if torch.is_grad_enabled() != self.run.grad_enabled:
            raise NoRule("inside no_grad or an autograd.Function, autograd defines the derivative")
        return Jet(self.run, channels)

    shape, dtype, device = map(_value_property, ("shape", "dtype", "device"))
    ndim, dim, size, is_floating_point = map(
        _value_property, ("ndim", "dim", "size", "is_floating_point")
    )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__.strip("_")
        # In-place methods of tensors, such as `add_`, would have to turn a tensor into a jet.
        if function.__name__.endswith("_") and not function.__name__.startswith("__"):
            raise NoRule(function.__name__)
        return _apply(name, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in _RULES and name not in _LINEAR and name not in DERIVATIVES:
            raise NoRule(name)
        return lambda *args, **kwargs: _apply(name, self, *args, **kwargs)

    def __len__(self) -> int:
        return len(self.channels[()])

    def __getitem__(self, index: Any) -> Any:
        return _each(self, lambda channel: channel[index])

    def __neg__(self) -> Any:
        return _each(self, torch.neg)

    def __add__(self, other: Any) -> Any:
        return _add(self, other)

    def __sub__(self, other: Any) -> Any:
        return _add(self, -other)

    def __rsub__(self, other: Any) -> Any:
        return _add(-self, other)

    def __mul__(self, other: Any) -> Any:
        return _multiply(self, other)

    def __truediv__(self, other: Any) -> Any:
        return _divide(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _divide(other, self)

    def __pow__(self, exponent: Any) -> Any:
        return _power(self, exponent)

    def __matmul__(self, matrix: Any) -> Any:
        return _apply("matmul", self, matrix)

    def _refuse(self, *_: Any) -> Any:
        raise NoRule("a comparison, a branch on the value, or an update in place")

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __eq__ = __ne__ = __setitem__ = _refuse
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse
    __hash__ = object.__hash__


# Tensor methods that are linear in their first argument, and so act on each channel alike.
_LINEAR = frozenset(
    ["chunk", "clone", "contiguous", "double", "expand", "flatten", "float", "index_select", "matmul", "mean", "movedim", "narrow", "neg", "permute", "repeat", "repeat_interleave", "reshape", "select", "split", "squeeze", "sum", "transpose", "unbind", "unflatten", "unsqueeze", "view"]
)


def _apply(name: str, *args: Any, **kwargs: Any) -> Any:
    if kwargs.pop("inplace", False) or "out" in kwargs or not args:
        raise NoRule(name)
    if name in _RULES:
        return _RULES[name](*args, **kwargs)
    jet, *rest = args
    if isinstance(jet, Jet) and not any(isinstance(other, Jet) for other in rest):
        if name in _LINEAR:
            return _each(jet, lambda channel: getattr(channel, name)(*rest, **kwargs))
        if name in DERIVATIVES and not rest and not kwargs:
            return _compose(jet, DERIVATIVES[name](jet.channels[()], jet.run.order))
    raise NoRule(name)


def _each(jet: Jet, function: Callable[[Tensor], Any]) -> Any:
    channels = {partial: function(channel) for partial, channel in jet.channels.items()}
    if isinstance(channels[()], Tensor):
        return jet.like(channels)
    pieces = range(len(channels[()]))
    return tuple(jet.like({p: split[n] for p, split in channels.items()}) for n in pieces)


def _sums(jet: Jet, products: Callable[[Partial], list[tuple[int, list[Tensor]]]]) -> Jet:
    """The jet whose channels are sums of (multiple, tensors to multiply)."""
    channels = {}
    for partial in jet.run.partials:
        for multiple, (first, *others) in products(partial):
            term = math.prod(others, start=first)
            if partial in channels:
                channels[partial] = torch.add(channels[partial], term, alpha=multiple)
            else:
                channels[partial] = term if multiple == 1 else multiple * term
    return jet.like(channels)


def _compose(jet: Jet, derivatives: list[Tensor]) -> Jet:
    """f(jet), given f's derivatives at its value; those past the end of the list are zero."""
    present = tuple(jet.channels)
    return _sums(
        jet,
        lambda partial: [
            (multiple, [derivatives[order]] + [jet.channels[part] for part in inner])
            for multiple, order, inner, _ in chain_rule(partial, present, ((),))
            if order < len(derivatives)
        ],
    )


def _add(left: Any, right: Any) -> Jet:
    if not isinstance(left, Jet):
        left, right = right, left
    channels = dict(left.channels)
    for partial, channel in right.channels.items() if isinstance(right, Jet) else [((), right)]:
        channels[partial] = channels[partial] + channel if partial in channels else channel
    value = channels[()]
    return left.like({p: c.to(value.dtype).expand_as(value) for p, c in channels.items()})


def _multiply(left: Any, right: Any) -> Any:
    if not isinstance(left, Jet):
        left, right = right, left
    if not isinstance(right, Jet):
        return _each(left, lambda channel: channel * right)
    of_left, of_right = tuple(left.channels), tuple(right.channels)
    return _sums(
        left,
        lambda partial: [
            (multiple, [left.channels[a], right.channels[b]])
            for multiple, a, b in product_rule(partial, of_left, of_right)
        ],
    )


def _divide(left: Any, right: Any) -> Any:
    if isinstance(right, Jet):
        return _multiply(_power(right, -1), left)
    return _each(left, lambda channel: channel / right)


def _power(jet: Any, exponent: Any) -> Jet:
    if not isinstance(exponent, int | float):
        raise NoRule("a power whose exponent is a tensor")
    return _compose(jet, power_derivatives(jet.channels[()], exponent, jet.run.order))


def _linear(jet: Any, weight: Any, bias: Any = None) -> Jet:
    if not isinstance(jet, Jet) or isinstance(weight, Jet) or isinstance(bias, Jet):
        raise NoRule("a linear map that depends on the input")
    channels = {
        partial: functional.linear(channel, weight, None if partial else bias)
        for partial, channel in jet.channels.items()
    }
    jet.run.record(None, (weight, bias), list(jet.channels.values()), list(channels.values()))
    return jet.like(channels)


def _join(function: Callable[..., Tensor], pieces: Sequence[Any], dim: int) -> Jet:
    jet = next(piece for piece in pieces if isinstance(piece, Jet))
    tables = [piece.channels if isinstance(piece, Jet) else {(): piece} for piece in pieces]
    return jet.like(
        {
            p: function([t[p] if p in t else torch.zeros_like(t[()]) for t in tables], dim)
            for p in jet.run.partials
            if any(p in table for table in tables)
        }
    )


def _layer_norm(
    jet: Any, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    axes = tuple(range(-len(shape), 0))
    centred = jet - jet.mean(axes, keepdim=True)
    y = centred * ((centred * centred).mean(axes, keepdim=True) + eps) ** -0.5
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _convert(jet: Any, *args: Any, **kwargs: Any) -> Any:
    converted = _each(jet, lambda channel: channel.to(*args, **kwargs))
    if not converted.is_floating_point():
        raise NoRule("a conversion to integers")
    return converted


def _dropout(jet: Jet, p: float = 0.5, training: bool = True) -> Any:
    if not training:
        return jet
    return jet * functional.dropout(torch.ones_like(jet.channels[()]), p)


_RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": lambda left, right: _add(left, -right),
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "square": lambda jet: _multiply(jet, jet),
    "sqrt": lambda jet: _power(jet, 0.5),
    "rsqrt": lambda jet: _power(jet, -0.5),
    "reciprocal": lambda jet: _power(jet, -1),
    "to": _convert,
    "linear": _linear,
    "cat": lambda pieces, dim=0: _join(torch.cat, pieces, dim),
    "stack": lambda pieces, dim=0: _join(torch.stack, pieces, dim),
    "layer_norm": _layer_norm,
    "dropout": _dropout,
}

"""Arithmetic on a value together with its partial derivatives (Taylor mode)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.ops.elementwise import power_derivatives
from kan_fast.ops.tape import RowWriter, Tape
from kan_fast.ops.taylor import Partial, Partials, chain_rule, product_rule

Channels = dict[Partial, Tensor]

MIXES_ROWS = "this may mix rows, which the autograd path checks"


class NoRuleError(RuntimeError):
    """The operation has no Taylor rule, so the caller turns to autograd."""


class Run:
    """What the series of one pass through a model share."""

    def __init__(self, x: Tensor, partials: Partials, tape: Tape | None) -> None:
        self.rows = x.shape[:-1]
        self.partials = partials  # closed under lowering the order, lowest first
        self.order = len(partials[-1])
        self.tape = tape
        self.keep_graph = torch.is_grad_enabled()
        self.failed = False  # stays set if the model swallows the error


class Series:
    """`channels` maps each partial that is not zero, value first, to a tensor of one shape.

    Neither a series nor its tensors ever change, so series can share tensors.
    """

    def __init__(self, run: Run, channels: Channels) -> None:
        self.run, self.channels, self.value = run, channels, channels[()]

    def each(self, function: Callable[[Tensor], Any]) -> Any:
        """A linear function, which acts on all channels alike. It may return several tensors."""
        channels = {partial: function(channel) for partial, channel in self.channels.items()}
        if isinstance(channels[()], Tensor):
            return Series(self.run, channels)
        pieces = range(len(channels[()]))
        return tuple([Series(self.run, {p: c[n] for p, c in channels.items()}) for n in pieces])

    def weighted(
        self,
        compute: Callable[..., Sequence[Tensor]],
        weights: Sequence[Tensor | None],
        write_rows: RowWriter,
    ) -> Sequence[Tensor]:
        """`compute(*weights)`, a function of this series, put on the tape if there is one."""
        tape = self.run.tape
        if tape is None or not tape.covers(self.value, weights):
            return compute(*weights)
        return tape.record(compute, weights, write_rows)

    def compose(self, derivatives: list[Tensor]) -> "Series":
        """f(self), given f's derivatives at the value; those past the end of the list are zero."""
        present = tuple(self.channels)
        products = {(order, present[:0]): f for order, f in enumerate(derivatives)}
        channels: Channels = {(): derivatives[0]}
        for partial in self.run.partials[1:]:
            for multiple, order, inner, _ in chain_rule(partial, present, ((),)):
                if order >= len(derivatives):
                    continue
                for n in range(1, order):  # terms share their leading factors
                    if (order, inner[:n]) not in products:
                        leading = products[order, inner[: n - 1]]
                        products[order, inner[:n]] = leading * self.channels[inner[n - 1]]
                leading = products[order, inner[:-1]]
                _add_product(channels, partial, multiple, leading, self.channels[inner[-1]])
        return Series(self.run, channels)

    def mean(self, dim: tuple[int, ...], keepdim: bool) -> Any:
        return self.each(lambda channel: channel.mean(dim, keepdim))

    def __neg__(self) -> Any:
        return self.each(torch.neg)

    def plus(self, other: Any) -> "Series":
        channels = dict(self.channels)
        if isinstance(other, Series):
            self._check_broadcast(other)
            for partial, channel in other.channels.items():
                channels[partial] = channels[partial] + channel if partial in channels else channel
        else:
            (channels[()],) = self._with_constant(other, torch.add, [self.value], [1])
        return aligned(self.run, channels)

    def __sub__(self, other: Any) -> "Series":
        return self.plus(-other)

    def times(self, other: Any) -> "Series":
        if not isinstance(other, Series):
            factors = list(self.channels.values())
            products = self._with_constant(other, torch.mul, factors, factors)
            return Series(self.run, dict(zip(self.channels, products, strict=True)))
        self._check_broadcast(other)
        of_left, of_right = tuple(self.channels), tuple(other.channels)
        channels: Channels = {}
        for partial in self.run.partials:
            for multiple, left, right in product_rule(partial, of_left, of_right):
                _add_product(
                    channels, partial, multiple, self.channels[left], other.channels[right]
                )
        return Series(self.run, channels)

    def __pow__(self, exponent: float) -> "Series":
        return self.compose(power_derivatives(self.value, exponent, self.run.order))

    # `torch.compile` follows these operators only when the other side is not a tensor.
    __add__, __mul__ = plus, times

    def _check_broadcast(self, other: "Series") -> None:
        """One row spread over all the others, as in `f(x) - f(x[:1])`, mixes them."""
        rows, shapes = self.run.rows, (self.value.shape, other.value.shape)
        if shapes[0] != shapes[1] and len(rows):
            ndim = max(len(shapes[0]), len(shapes[1]))
            left, right = [((1,) * (ndim - len(s)) + tuple(s))[: len(rows)] for s in shapes]
            if left != right and tuple(rows) in (left, right):
                raise NoRuleError(MIXES_ROWS)

    def _with_constant(
        self, constant: Any, combine: Any, channels: list[Tensor], slopes: Sequence[Any]
    ) -> Sequence[Tensor]:
        """`combine(channel, constant)` for each; `slopes` are their derivatives in the constant."""

        def compute(weight: Any) -> list[Tensor]:
            return [combine(channel, weight) for channel in channels]

        def write_rows(cotangents: Sequence[Tensor], rows: Tensor) -> None:
            parts = [g * slope for g, slope in zip(cotangents, slopes, strict=True)]
            rows.copy_(sum(parts[1:], parts[0]).sum_to_size(rows.shape))

        if isinstance(constant, Tensor) and constant.shape[:-1] in ((), (1,)):  # shared by rows
            return self.weighted(compute, [constant], write_rows)
        return compute(constant)


def aligned(run: Run, channels: Channels) -> Series:
    """The series whose channels are brought to their value's shape and dtype."""
    shape, dtype = channels[()].shape, channels[()].dtype
    return Series(
        run,
        {
            partial: c if c.dtype == dtype and c.shape == shape else c.to(dtype).expand(shape)
            for partial, c in channels.items()
        },
    )


def _add_product(
    channels: Channels, partial: Partial, multiple: int, left: Tensor, right: Tensor
) -> None:
    if partial in channels:
        channels[partial] = torch.addcmul(channels[partial], left, right, value=multiple)
    else:
        channels[partial] = left * right if multiple == 1 else left * right * multiple

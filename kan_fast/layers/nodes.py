"""What lies around and between a network's layers: units and products."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer


class _Units(nn.Module):
    offset: Tensor
    scale: Tensor
    one: Tensor  # in the module's dtype; the other two keep at least float32

    def __init__(self, offset: Tensor, scale: Tensor) -> None:
        super().__init__()
        if offset.ndim != 1 or offset.shape != scale.shape:
            raise ValueError("offset and scale must hold one number for each column")
        self.register_buffer("offset", offset)
        self.register_buffer("scale", scale)
        self.register_buffer("one", scale.new_ones(()))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        precise = self.offset, self.scale
        super()._apply(fn, recurse)
        if self.one.dtype.itemsize < 4:  # 1e5 Pa overflows a half type, and a year loses its digits
            self.offset, self.scale = (each.to(self.one.device, torch.float32) for each in precise)
        return self


class InputUnits(_Units):
    """`u = (x - offset) / scale` in the module's dtype, less any columns that pruning has dropped.

    A column with a `squash` k above zero gives `asinh(k u) / asinh(k)`, a logarithm far out.
    """

    def __init__(
        self,
        offset: Tensor,
        scale: Tensor,
        columns: Sequence[int] | None = None,
        squash: Sequence[float] | None = None,
    ) -> None:
        super().__init__(offset, scale)
        every = range(len(offset))
        self.columns = [check_integer("a column", n, 0, len(every) - 1) for n in columns or every]
        self.squash = list(map(float, squash)) if squash and any(squash) else None

    def span(self, x: Tensor, least_scale: float = 0.0) -> None:
        """Map the range of each column of these rows to [-1, 1]."""
        low, high = x.aminmax(dim=0)
        scale = ((high - low) / 2).clamp(min=least_scale)
        self.offset.copy_((low + high) / 2)
        self.scale.copy_(scale.where(scale > 0, 1))

    def get_extra_state(self) -> Tensor:
        """Each column's squash, then the columns that are kept; a tensor, for safetensors."""
        squash = self.squash or [0.0] * len(self.offset)
        return torch.tensor([*squash, *self.columns], dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        count, numbers = len(self.offset), state.tolist()
        if len(numbers) != count + len(self.columns):
            raise RuntimeError(
                f"the state is of a model with other inputs than this one, which keeps columns "
                f"{self.columns} of {count}; use kan_fast.save and load, which keep the structure"
            )
        self.squash = numbers[:count] if any(numbers[:count]) else None
        self.columns = list(map(round, numbers[count:]))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(f"{prefix}_extra_state", self.get_extra_state())  # the entry is optional
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a tensor, got {type(x).__name__}; use torch.as_tensor")
        count = self.offset.shape[0]
        if not torch.jit.is_tracing() and (not x.ndim or x.shape[-1] != count):
            raise ValueError(f"expected an input of shape (*, {count}), got {tuple(x.shape)}")
        x = (x - self.offset) / self.scale
        if self.squash is not None:
            pairs = zip(x.unbind(-1), self.squash, strict=True)
            x = torch.stack([(u * k).asinh() / math.asinh(k) if k else u for u, k in pairs], -1)
        x = x.to(self.one.dtype)
        return x if len(self.columns) == count else x[..., self.columns]


class OutputUnits(_Units):
    """`y * scale + offset`."""

    def forward(self, y: Tensor) -> Tensor:
        return (y * self.scale + self.offset).to(self.one.dtype)


class Products(nn.Module):
    """Passes on the first `sums` columns, and multiplies the rest in runs of `arities`."""

    bias: nn.Parameter | None  # one for each product

    def __init__(self, sums: int, arities: Sequence[int], bias: Tensor | None = None) -> None:
        super().__init__()
        self.sums = check_integer("sums", sums, 0)
        self.arities = [check_integer("mult_arity", arity, 1, 64) for arity in arities]
        if bias is not None and bias.shape != (len(self.arities),):
            raise ValueError("bias must hold one number for each product")
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias))

    def groups(self) -> list[range]:
        """For each node, the columns that it multiplies."""
        ends = accumulate([1] * self.sums + self.arities, initial=0)
        return [range(first, last) for first, last in pairwise(ends)]

    def forward(self, x: Tensor) -> Tensor:
        factors = x[..., self.sums :]
        if len(set(self.arities)) == 1:
            arity = self.arities[0]
            products = reduce(mul, [factors[..., n::arity] for n in range(arity)])
        else:
            runs = factors.split(self.arities, -1)
            products = torch.stack([reduce(mul, run.unbind(-1)) for run in runs], -1)
        if self.bias is not None:
            products = products + self.bias
        return torch.cat([x[..., : self.sums], products], -1)

    def extra_repr(self) -> str:
        return f"sums={self.sums}, arities={self.arities}"

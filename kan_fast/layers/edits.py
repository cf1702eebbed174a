"""The edges of a layer that have been removed, or fixed to a named function."""

import zlib
from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Edges
from kan_fast.bases.library import FUNCTIONS, known_name

Edge = tuple[int, int]  # (input, output)


class Symbolic(NamedTuple):
    """`height * function(rate * x + shift) + level`."""

    function: str
    rate: float
    shift: float
    height: float
    level: float


CONSTANTS = Symbolic._fields[1:]


class Edits(nn.Module):
    """`mask` (in, out) is one where an edge keeps its learned curve, and zero elsewhere."""

    mask: Tensor
    identities: Tensor | None  # of the fixed edges, so that another model's state is refused
    rate: nn.Parameter
    shift: nn.Parameter
    height: nn.Parameter
    level: nn.Parameter

    def __init__(self, mask: Tensor, fixed: Mapping[Edge, Symbolic]) -> None:
        super().__init__()
        self.register_buffer("mask", mask)
        self.edges = sorted(fixed, key=lambda edge: (known_name(fixed[edge].function), edge))
        self.functions = [known_name(fixed[edge].function) for edge in self.edges]
        for name in CONSTANTS:
            values = mask.new_tensor([getattr(fixed[edge], name) for edge in self.edges])
            self.register_parameter(name, nn.Parameter(values) if fixed else None)
        marks = [
            zlib.crc32(repr(pair).encode()) for pair in zip(self.edges, self.functions, strict=True)
        ]
        self.register_buffer(
            "identities", torch.tensor(marks, device=mask.device) if fixed else None
        )
        self._runs = [(name, len(list(run))) for name, run in groupby(self.functions)]
        self._sources = [check_integer("an input", i, 0, len(mask) - 1) for i, _ in self.edges]
        arrivals: list[list[int]] = [[] for _ in range(mask.shape[1])]
        for number, (_, output) in enumerate(self.edges):
            arrivals[check_integer("an output", output, 0, len(arrivals) - 1)].append(number)
        # Padded with the number of a column of zeros. A matrix product would spread NaN.
        self._most = max(map(len, arrivals))
        self._gather = [n for row in arrivals for n in row + [-1] * (self._most - len(row))]

    def fixed(self) -> dict[Edge, Symbolic]:
        columns = [getattr(self, name).tolist() for name in CONSTANTS] if self.edges else []
        return dict(zip(self.edges, map(Symbolic, self.functions, *columns), strict=False))

    def masked(self, edges: Edges) -> Edges:
        mask, base = self.mask.to(edges.coefficients.dtype), edges.base
        coefficients = edges.coefficients * mask[:, None]
        return edges._replace(coefficients=coefficients, base=None if base is None else base * mask)

    def values(self, x: Tensor) -> Tensor:
        """(*, in) to (*, fixed edges)."""
        arguments = x[..., self._sources] * self.rate + self.shift
        runs = zip(self._runs, arguments.split([count for _, count in self._runs], -1), strict=True)
        values = torch.cat([FUNCTIONS[name].apply(run, torch) for (name, _), run in runs], -1)
        return (values * self.height + self.level).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """(*, in) to (*, out): the sums of the fixed edges."""
        values = self.values(x)
        padded = torch.cat([values, torch.zeros_like(values[..., :1])], -1)
        return padded[..., self._gather].unflatten(-1, (self.mask.shape[1], self._most)).sum(-1)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        ours, theirs = self.identities, state.get(prefix + "identities")
        if (
            ours is not None
            and theirs is not None
            and not ours.is_meta
            and ours.tolist() != theirs.tolist()
        ):
            raise RuntimeError(
                f"the state's {prefix[:-1]} are other edges or functions than this model's "
                f"({self.extra_repr()}); use kan_fast.save and load, which keep the structure"
            )
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return ", ".join(f"{e}: {f}" for e, f in zip(self.edges, self.functions, strict=True))

"""Gated recurrent KANs. From Genet and Inzirillo (2024)."""

from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.models.common import check_sequence, layer_options, placed_like

State = tuple[Tensor, Tensor]


class TKANLayer(nn.Module):
    """An LSTM whose output gate is a recurrent KAN layer."""

    def __init__(self, input_size: int, hidden_size: int, **options: Any) -> None:
        super().__init__()
        # Each gives the forget gate, the input gate, the candidate and the KAN layer's input.
        self.of_input = nn.Linear(
            input_size, 4 * hidden_size, options.get("bias", True), **placed_like(options)
        )
        self.of_hidden = nn.Linear(hidden_size, 4 * hidden_size, False, **placed_like(options))
        self.gate = KANLinear(
            hidden_size, hidden_size, **layer_options(options, grid_size=5, bias=True)
        )
        if self.of_input.bias is not None:
            nn.init.ones_(self.of_input.bias[:hidden_size])  # it starts by remembering

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """From (time, *, input_size), every hidden state and the last cell."""
        outputs = []
        for driven in self.of_input(x).unbind():
            forget, admit, candidate, seen = (driven + self.of_hidden(hidden)).chunk(4, -1)
            cell = torch.addcmul(forget.sigmoid() * cell, admit.sigmoid(), candidate.tanh())
            outputs.append(hidden := self.gate(seen).sigmoid() * cell.tanh())
        return torch.stack(outputs), cell


class TKAN(nn.Module):
    """Called like `nn.LSTM(batch_first=True)`: `output, (h, c) = tkan(x, hx)`.

    Other options, such as `grid_size` or `dtype`, go to the KAN layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = True,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        self.input_size = check_integer("input_size", input_size, 1)
        self.hidden_size = check_integer("hidden_size", hidden_size, 1)
        self.num_layers, self.batch_first = check_integer("num_layers", num_layers, 1), batch_first
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(TKANLayer(size, hidden_size, **options) for size in sizes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, hx: State | None = None) -> tuple[Tensor, State]:
        check_sequence(x, self.input_size)
        time_axis = int(self.batch_first and x.ndim == 3)
        x = x.movedim(time_axis, 0)
        shape = (self.num_layers, *x.shape[1:-1], self.hidden_size)
        state = (x.new_zeros(shape),) * 2 if hx is None else hx
        if isinstance(state, Tensor) or [tuple(part.shape) for part in state] != [shape] * 2:
            raise ValueError(f"the state must be a pair (h, c), each of shape {shape}")
        hiddens: list[Tensor] = []
        cells: list[Tensor] = []
        for layer, hidden, cell in zip(self.layers, *state, strict=True):
            x, cell = layer(self.dropout(x) if cells else x, hidden, cell)
            hiddens.append(x[-1])
            cells.append(cell)
        return x.movedim(0, time_axis), (torch.stack(hiddens), torch.stack(cells))


class MTKAN(nn.Module):
    """A `TKAN` that all the series share, and a small KAN for each task on its last state.

    Maps (batch, time, input_size) to (batch, horizon, tasks). By default each series is a task.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        tasks: int | None = None,
        horizon: int = 1,
        *,
        head_size: int = 16,
        num_layers: int = 1,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        self.trunk = TKAN(input_size, hidden_size, num_layers, dropout=dropout, **options)
        widths = [hidden_size, head_size, check_integer("horizon", horizon, 1)]
        count = input_size if tasks is None else check_integer("tasks", tasks, 1)
        heads = [KAN(widths, **layer_options(options, bias=True)) for _ in range(count)]
        self.heads = nn.ModuleList(heads)

    def forward(self, x: Tensor) -> Tensor:
        last = self.trunk(x)[1][0][-1]
        return torch.stack([head(last) for head in self.heads], -1)

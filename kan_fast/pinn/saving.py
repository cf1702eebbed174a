"""How a solution is saved: its networks, names and domain, but not the user's functions."""

from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.pinn.domain import Box
from kan_fast.pinn.ladders import Task
from kan_fast.pinn.network import Corner, FieldNetwork, Layout
from kan_fast.pinn.problem import Periodic, Problem
from kan_fast.pinn.run import Design, Record
from kan_fast.pinn.solution import NO_EQUATIONS, Solution, Stretch
from kan_fast.storage import register, register_module
from kan_fast.storage.structure import attributes

_ACCOUNT = "converged", "status", "residuals", "seconds", "steps", "timings", "design", "stretches"


def _no_equations(p: Any) -> Any:
    raise ValueError(NO_EQUATIONS)


def _parts(solution: Solution) -> dict[str, Any]:
    return {
        **attributes("fields", *_ACCOUNT)(solution),
        **attributes("ranges", "parameters")(solution.domain),
        "periodic": solution.problem.periodic,
        "history": torch.tensor(solution.history, dtype=torch.float64, device="cpu"),
    }


def _solution(
    ranges: Any, parameters: Any, fields: Any, periodic: Any, history: Tensor, **account: Any
) -> Solution:
    swept = {name: ranges.pop(name) for name in parameters}
    domain = Box(**ranges, parameters=swept)
    problem = Problem(domain, fields, _no_equations, [Periodic(name) for name in periodic])
    records = [Record(int(step), *rest, int(size)) for step, *rest, size in history.tolist()]  # type: ignore[call-arg]
    return Solution(problem, history=tuple(records), surveys=(), **account)


def _network(tensors: dict[str, Tensor], **arguments: Any) -> FieldNetwork:
    return FieldNetwork(
        nn.Identity(), **arguments, offset=tensors["offset"], scale=tensors["scale"]
    )


register(Solution, "pinn.Solution", _parts, _solution)
register_module(FieldNetwork, "pinn.FieldNetwork", attributes("ranges", "layout"), _network)
for _kind in (Corner, Design, Layout, Stretch, Task):
    register(_kind, f"pinn.{_kind.__name__}", attributes(*_kind._fields))

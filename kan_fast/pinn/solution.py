"""What `solve` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.ops.derivatives import derivatives
from kan_fast.pinn.domain import Domain
from kan_fast.pinn.names import TIME, Names
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.run import Design, Record
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import points_at
from kan_fast.pinn.uncertainty import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHUNK = 2**15  # points evaluated at a time
NO_EQUATIONS = (
    "a loaded solution holds no equations; state the problem again, and call "
    "solve(problem, start=solution)"
)


class Stretch(NamedTuple):
    """The network of one window of time, and what a later solve needs to go on with it."""

    network: FieldNetwork
    rung: int
    ceiling: Tensor
    layered: bool
    residual: float


@dataclass(frozen=True, eq=False)
class Solution:
    """The fields, as `solution(x=xs, t=ts).u`, and an account of how good they are."""

    problem: Problem = field(repr=False)
    converged: bool  # whether every residual is under the tolerance
    status: str  # why training stopped
    residuals: dict[str, float]  # root mean squares on fresh points, free of units
    seconds: float
    steps: int
    history: Sequence[Record] = field(repr=False)
    timings: dict[str, float] = field(repr=False)  # seconds in "step", "gram" and "factor"
    design: Design = field(repr=False)
    stretches: Sequence[Stretch] = field(repr=False)
    surveys: Sequence[Survey] = field(repr=False)  # of each stretch; none once saved and loaded
    estimate: Estimate | None = field(default=None, repr=False)

    @property
    def domain(self) -> Domain:
        return self.problem.domain

    @property
    def fields(self) -> tuple[str, ...]:
        return self.problem.fields

    @property
    def varying(self) -> tuple[str, ...]:
        """The fields, and the unknowns that are fields too."""
        return self.fields + tuple(
            n for n, each in self.problem.unknowns.items() if each.coordinates
        )

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(stretch.network.size for stretch in self.stretches)

    @property
    def unknowns(self) -> dict[str, float]:
        """The unknown constants. An unknown field is read like any other, as `solution(x=xs).k`."""
        unknowns = self.stretches[0].network.unknowns
        return {} if unknowns is None else unknowns.constants()

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The unknowns that could be changed with no effect on any residual."""
        return self.estimate.undetermined if self.estimate else ()

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of the unknown constants; infinite for one that is undetermined."""
        corner = torch.tensor(
            [[low for low, _ in self.domain.ranges.values()]], dtype=torch.float64, device="cpu"
        )
        found = self._standard_errors(corner)
        return {name: float(found[name]) for name in self.unknowns}

    def standard_errors_at(self, /, **coordinates: Any) -> dict[str, Tensor]:
        """Of every unknown, at these coordinates."""
        return self._standard_errors(self.stacked(coordinates))

    def __call__(self, /, **coordinates: Any) -> "Values":
        """Fields and derivatives at these coordinates: tensors, arrays or numbers, broadcast."""
        x = self.stacked(coordinates)

        def partial_at(partial: tuple[int, ...]) -> Tensor:
            networks = [stretch.network for stretch in self.stretches]
            return self._by_window(x, lambda n, rows: derivatives(networks[n], rows, [partial])[0])

        return Values(self.problem.names, x, partial_at)

    def residual_at(self, /, **coordinates: Any) -> dict[str, Tensor]:
        """Each equation's residual at these coordinates, free of units."""

        def relative(number: int, x: Tensor) -> Tensor:
            survey = self.survey(number)
            equations = survey.terms[0]
            return survey.relative_at(equations, equations.annotated(points_at(x, {}))).T

        values = self._by_window(self.stacked(coordinates), relative)
        return dict(zip(self.survey(0).terms[0].labels, values.unbind(-1), strict=True))

    def survey(self, number: int) -> Survey:
        if not self.surveys:
            raise ValueError(NO_EQUATIONS)
        return self.surveys[number]

    def plot(self, /, **fixed: float) -> "Figure":
        """The fields, the residual and the history. Past two coordinates, `fixed` picks a slice."""
        from kan_fast.pinn.plots import plot_solution

        return plot_solution(self, **fixed)

    def stacked(self, coordinates: dict[str, Any]) -> Tensor:
        """(*, coordinates), checked."""
        x = self.domain.stacked(coordinates, "a solution")
        self.problem.check_inside(self.problem.wrapped(x.cpu()), "the solution was asked for")
        return x

    def _standard_errors(self, x: Tensor) -> dict[str, Tensor]:
        network, names = self.stretches[0].network, list(self.problem.unknowns)
        if (estimate := self.estimate) is None:  # the solve has yet to end, or was cut short
            return dict.fromkeys(names, x[..., 0] * torch.nan)
        errors = self._by_window(x, lambda _, rows: estimate.standard_errors(network, rows))
        return dict(zip(names, errors.unbind(-1), strict=True))

    @torch.no_grad()
    def _by_window(self, x: Tensor, evaluate: Callable[[int, Tensor], Tensor]) -> Tensor:
        """`evaluate` maps a window's number and points (N, coordinates) in it to (N, columns)."""
        networks = [stretch.network for stretch in self.stretches]
        rows = self.problem.wrapped(x.reshape(-1, x.shape[-1])).to(networks[0].offset.device)
        owners = torch.zeros_like(rows[:, 0], dtype=torch.long)
        if TIME in self.domain.ranges and TIME not in self.problem.periodic:
            ends = rows.new_tensor([network.ranges[TIME][1] for network in networks])
            # A callback's solution holds its last state over the time that it has yet to reach.
            times = rows[:, self.problem.names.coordinates.index(TIME)].clamp_(max=ends[-1])
            owners = torch.bucketize(times.contiguous(), ends[:-1], right=True)
        order = owners.argsort(stable=True)
        groups = order.split(owners.bincount(minlength=len(networks)).tolist())
        pieces = [
            evaluate(number, rows[chunk])
            for number, group in enumerate(groups)
            for chunk in group.split(_CHUNK)
            if len(chunk) or not len(rows)
        ]
        values = torch.cat(pieces)[order.argsort()]
        return values.reshape(*x.shape[:-1], values.shape[1]).to(x.device)


class Values:
    """Coordinates, fields and derivatives by name, as float64 tensors computed on first use."""

    def __init__(
        self, names: Names, x: Tensor, partial_at: Callable[[tuple[int, ...]], Tensor]
    ) -> None:
        self._names, self._partial_at = names, cache(partial_at)
        vars(self).update(zip(names.coordinates, x.clone().unbind(-1), strict=True))

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_"):
            raise AttributeError(name)
        number, partial = self._names.channel(name)
        return self._partial_at(partial)[..., number].clone()

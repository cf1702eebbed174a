"""An initial-value problem cut into stretches of time, each starting where the last ends."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kan_fast.ops.derivatives import derivatives
from kan_fast.pinn.domain import Range
from kan_fast.pinn.names import TIME
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.statement import misfits, time_orders
from kan_fast.pinn.terms import Term, reader


def is_initial_value(problem: Problem, terms: Sequence[Term]) -> bool:
    """Whether the past alone decides the future: no condition picks out a later instant."""
    if TIME not in problem.domain.ranges or TIME in problem.periodic:
        return False
    start = problem.domain.ranges[TIME][0]
    return any(time_orders(problem, terms[:1])) and not any(
        term.observed is not None or any(p[TIME][0] == p[TIME][1] != start for p in term.parts)
        for term in terms
    )


def terms_within(
    problem: Problem, terms: Sequence[Term], times: Range, previous: FieldNetwork | None
) -> list[Term]:
    """The terms over these times. After the first window, the state at the end of the `previous`
    takes the place of the initial conditions."""
    if times == problem.domain.ranges[TIME]:
        return list(terms)
    found = [inside for term in terms if (inside := _clipped(term, times)).parts]
    return found if previous is None else [*found, _continuity(problem, found, previous)]


def _clipped(term: Term, times: Range) -> Term:
    parts, normals = [], list[dict[str, float]]()
    for number, part in enumerate(term.parts):
        first, last = max(part[TIME][0], times[0]), min(part[TIME][1], times[1])
        if first < last or part[TIME] == (first, last):
            parts.append({**part, TIME: (first, last)})
            normals += term.normals[number : number + 1]
    return replace(term, parts=tuple(parts), normals=tuple(normals))


def _continuity(problem: Problem, terms: Sequence[Term], previous: FieldNetwork) -> Term:
    time, ranges = problem.names.coordinates.index(TIME), terms[0].parts[0]
    orders = time_orders(problem, terms)
    channels = tuple(
        (field, (time,) * n) for field, order in enumerate(orders) for n in range(order)
    )
    wrt = [(time,) * n for n in range(max(orders))]

    @torch.no_grad()
    def state(x: Tensor) -> dict[str, Tensor]:
        fetch = reader(dict(zip(wrt, derivatives(previous, x, wrt), strict=True)))
        return {problem.names.of(channel): fetch(channel) for channel in channels}

    instant = {**ranges, TIME: (ranges[TIME][0],) * 2}
    uses = tuple(frozenset([channel]) for channel in channels)
    return Term(
        "continuity in time",
        problem.names,
        misfits,
        (instant,),
        annotate=state,
        uses=uses,
        channels=channels,
    )

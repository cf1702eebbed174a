"""An initial-value problem cut into stretches of time, each starting where the last ends."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kan_fast.ops.derivatives import derivatives
from kan_fast.pinn.names import TIME
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.parts import Range
from kan_fast.pinn.point import Point
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.statement import time_orders
from kan_fast.pinn.terms import Summed, Term, labels_for, reader

_CONTINUITY = "continuity in time"


def is_initial_value(problem: Problem, terms: Sequence[Term]) -> bool:
    """Whether the past alone decides the future: no condition picks out a later instant."""
    if TIME not in problem.domain.ranges or TIME in problem.periodic or problem.unknowns:
        return False
    start = problem.domain.ranges[TIME][0]
    return any(time_orders(problem, terms[:1])) and not any(
        term.observed is not None
        or (isinstance(term, Summed) and TIME in term.summed)
        or any(first == last != start for first, last in (p.ranges[TIME] for p in term.parts))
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


def continuity_labels(problem: Problem, terms: Sequence[Term]) -> list[str]:
    """The names of the residuals that windows after the first would add."""
    if not is_initial_value(problem, terms):
        return []
    later = [term for term in terms if term.ranges[TIME][1] > problem.domain.ranges[TIME][0]]
    return labels_for(_CONTINUITY, sum(time_orders(problem, later)))


def _clipped(term: Term, times: Range) -> Term:
    parts = []
    for part in term.parts:
        own = part.ranges[TIME]
        first, last = max(own[0], times[0]), min(own[1], times[1])
        if first < last or own == (first, last):
            parts.append(part.over(t=(first, last)))
    return replace(term, parts=tuple(parts))


def _continuity(problem: Problem, terms: Sequence[Term], previous: FieldNetwork) -> Term:
    time, start = problem.names.coordinates.index(TIME), terms[0].ranges[TIME][0]
    orders = time_orders(problem, terms)
    channels = tuple(
        (field, (time,) * n) for field, order in enumerate(orders) for n in range(order)
    )
    wrt = [(time,) * n for n in range(max(orders))]

    @torch.no_grad()
    def state(x: Tensor) -> dict[str, Tensor]:
        fetch = reader(dict(zip(wrt, derivatives(previous, x, wrt), strict=True)))
        return {problem.names.of(channel): fetch(channel) for channel in channels}

    uses = tuple(frozenset([channel]) for channel in channels)
    return Term(
        _CONTINUITY,
        problem.names,
        _misfits,
        tuple(part.over(t=(start, start)) for part in terms[0].parts),
        annotate=state,
        uses=uses,
        channels=channels,
    )


def _misfits(p: Point) -> list[Tensor]:
    """How far each channel is from the value given for it."""
    return [getattr(p, name) - values for name, values in p._given.items()]

"""Turns a problem into terms, and finds the mistakes in it before training starts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import log2, prod

import torch
from torch import Tensor

from kan_fast.pinn.domain import Box
from kan_fast.pinn.names import TIME, Channel
from kan_fast.pinn.point import NOT_TORCH, Fetch, NeedsGraphError, Point
from kan_fast.pinn.problem import Condition, Observations, Periodic, Problem
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.terms import Points, Term, points_at

_PROBES = 211
_NUDGE = 1e-6  # of a range, for finite differences


def terms_of(problem: Problem, device: torch.device) -> list[Term]:
    """The equations, then the conditions."""
    terms = [Term("equation", problem.names, problem.equations, (problem.domain.ranges,))]
    for number, condition in enumerate(problem.conditions):
        if isinstance(condition, Condition):
            terms.append(_condition_term(problem, condition, number))
        elif not isinstance(condition, Periodic):
            terms.append(_observation_term(problem, condition, number))
    sampler = Sampler(0, (), device)
    terms = [_traced(term, problem.domain, sampler) for term in terms]
    _check_determined(problem, terms)
    return terms


def time_orders(problem: Problem, terms: Iterable[Term]) -> list[int]:
    """The highest time derivative of each field in these terms."""
    column = problem.names.coordinates.index(TIME)
    used = [channel for term in terms for uses in term.uses for channel in uses]
    return [
        max([partial.count(column) for owner, partial in used if owner == field], default=0)
        for field in range(len(problem.fields))
    ]


def _condition_term(problem: Problem, condition: Condition, number: int) -> Term:
    region = condition.region.interior if isinstance(condition.region, Box) else condition.region
    name, parts = f"condition {number} ({region.label})", region.parts_given(problem.periodic)
    if not parts:
        raise ValueError(
            f"{name} holds no point: the boundary is that of space, less its periodic coordinates, "
            "and here there is none. Use domain.initial or domain.at(...)"
        )
    normals = [normal for part in parts if (normal := problem.domain.normal(part))]
    on_faces = tuple(normals) if len(normals) == len(parts) else ()
    return Term(name, problem.names, condition.function, parts, on_faces)


def _observation_term(problem: Problem, observations: Observations, number: int) -> Term:
    name, ranges = f"condition {number} (observations)", problem.domain.ranges
    columns = observations.columns
    values = {key: column for key, column in columns.items() if key not in ranges}
    if not values or not columns.keys() >= ranges.keys():
        raise ValueError(
            f"{name} needs each of {', '.join(ranges)} and at least one of "
            f"{', '.join(problem.fields)}, but has {', '.join(columns) or 'none'}"
        )
    problem.check_inside(columns, f"{name} has a point at")
    x = torch.stack([columns[key] for key in ranges], 1)
    return Term(name, problem.names, misfits, (ranges,), observed=points_at(x, values))


def misfits(p: Point) -> list[Tensor]:
    """How far each channel is from the value given for it."""
    return [getattr(p, name) - values for name, values in p._given.items()]


def _traced(term: Term, domain: Box, sampler: Sampler) -> Term:
    """Calls the function on made-up fields, to learn what it reads and to check what it returns."""
    points = sampler.draw(term, _PROBES)
    points = points.take(torch.arange(_PROBES, device=points.x.device) % len(points.x))
    lengths = [high - low for low, high in domain.ranges.values()]
    drawn: dict[Channel, Tensor] = {}

    def fetch(channel: Channel) -> Tensor:
        if channel not in drawn:
            values = (sampler.uniform(_PROBES) + 1) / 4 / prod(lengths[c] for c in channel[1])
            drawn[channel] = values.to(sampler.device).requires_grad_()
        return drawn[channel]

    try:
        try:
            residuals = term.residuals(points, fetch)
        except NeedsGraphError:
            term = replace(term, differentiable=True)
            residuals = term.residuals(points, fetch)
    except RuntimeError as error:
        if "numpy()" not in str(error):
            raise
        raise ValueError(
            f"{term.name} hands NumPy something that has to be differentiated: a field, or a "
            f"coordinate in a function that uses p.diff. {NOT_TORCH}. An array computed from the "
            "coordinates alone needs torch.as_tensor(array) around it"
        ) from error
    uses = tuple(_dependence(residual, drawn) for residual in residuals)
    term = replace(term, channels=tuple(drawn), uses=uses)
    for label, used in zip(term.labels, uses, strict=True):
        if not used:
            raise ValueError(
                f"{label} depends on no field, so training cannot change it; use "
                f"p.{term.names.fields[0]} in it, through torch functions"
            )
    few = term.residuals(points.take(slice(7)), lambda channel: fetch(channel)[:7])
    slack = 1e-6 * residuals.detach().nan_to_num(0, 0, 0).abs().amax(1, keepdim=True)
    if ((few - residuals[:, :7]).abs() > slack).any():
        raise ValueError(
            f"{term.name} gives a point a value that depends on the other points, or on chance; "
            "use no sum, mean, indexing or random numbers in it"
        )
    if term.differentiable:
        inside = sampler.draw(replace(term, parts=(domain.ranges,), normals=()), _PROBES)
        _check_diffs(term, points._replace(x=inside.x), fetch, lengths)
    return term


def _dependence(residual: Tensor, leaves: dict[Channel, Tensor]) -> frozenset[Channel]:
    if not residual.requires_grad or not leaves:
        return frozenset()
    slopes = torch.autograd.grad(
        residual.sum(), list(leaves.values()), retain_graph=True, allow_unused=True
    )
    # Residuals share one stacked tensor, through which the others' channels get zeros.
    return frozenset(c for c, s in zip(leaves, slopes, strict=True) if s is not None and s.any())


def _check_diffs(term: Term, points: Points, fetch: Fetch, lengths: Sequence[float]) -> None:
    """Autograd would pass over a detached coefficient, which finite differences notice."""

    def diffs(column: int, step: float) -> list[tuple[Tensor, int, Tensor]]:
        def moved(channel: Channel) -> Tensor:
            field, partial = channel
            return fetch(channel) + step * fetch((field, tuple(sorted((*partial, column)))))

        x = points.x.clone()
        x[:, column] += step
        point = term.point(points._replace(x=x), moved)
        term.function(point)
        return point._diffs

    for number, (expression, column, derivative) in enumerate(diffs(0, 0)):
        step = 2.0 ** round(log2(_NUDGE * lengths[column]))  # which adds to x with no rounding
        after, before = (diffs(column, nudge)[number][0] for nudge in (step, -step))
        slack = 1e-5 * derivative.abs() + 1e-13 * expression.abs() / step
        if (((after - before) / (2 * step) - derivative).abs() > slack).float().mean() > 0.02:
            raise ValueError(
                f"in {term.name}, p.diff along {term.names.coordinates[column]} would lose a term: "
                f"part of its expression is detached or computed outside torch. {NOT_TORCH}"
            )


def _check_determined(problem: Problem, terms: Sequence[Term]) -> None:
    equations, *conditions = terms
    used = {channel for uses in equations.uses for channel in uses}
    for field, name in enumerate(problem.fields):
        if all(field != owner for owner, _ in used):
            raise ValueError(f"no equation uses the field {name}; use it, or take it out of fields")
    inside = sum(len(term.uses) for term in terms if term.parts == equations.parts)
    if inside < len(problem.fields):
        raise ValueError(
            f"{len(problem.fields)} fields need as many equations, and there are {inside}; return "
            "a list with one residual for each"
        )
    if not all(any(partial for _, partial in uses) for uses in equations.uses):
        return  # an algebraic equation can stand in for conditions
    if not problem.conditions:
        raise ValueError("a differential equation has many solutions; add conditions to pick one")
    if TIME not in problem.domain.ranges or TIME in problem.periodic:
        return
    by_field = sum(time_orders(problem, [equations]))
    by_equation = sum(
        max(time_orders(problem, [replace(equations, uses=(uses,))])) for uses in equations.uses
    )
    instants = sum(
        len(term.uses) * len({part[TIME] for part in term.parts} - {problem.domain.ranges[TIME]})
        for term in conditions
    )
    needed = min(by_field, by_equation)
    if instants < needed and all(term.observed is None for term in conditions):
        raise ValueError(
            f"the equations are of order {needed} in time, so they need {needed} initial "
            f"condition{'s' * (needed > 1)}, and there are {instants}; add "
            "Condition(domain.initial, ...), with the rate too for a second derivative"
        )

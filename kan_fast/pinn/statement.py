"""Turns a problem into terms, and finds the mistakes in it before training starts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import torch
from torch import Tensor

from kan_fast.pinn.conditions import Condition, Integral, Observations
from kan_fast.pinn.names import TIME
from kan_fast.pinn.point import Point
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.regions import disjoint
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.subdomains import subdomain_terms
from kan_fast.pinn.terms import NOISE, Summed, Term, points_at
from kan_fast.pinn.tracing import traced


def terms_of(problem: Problem, device: torch.device) -> list[Term]:
    """The equations, then the conditions, then any interfaces."""
    sampler, domain = Sampler(0, (), device), problem.domain
    if problem.subdomains:
        equations, *interfaces = subdomain_terms(problem, sampler)
    else:
        equations = Term("equation", problem.names, problem.equations, (domain.whole,))
        equations, interfaces = traced(equations, domain, sampler), []
    terms = [equations]
    for number, condition in enumerate(problem.conditions):
        if isinstance(condition, Condition):
            terms.append(_condition_term(problem, condition, number, sampler))
        elif isinstance(condition, Observations):
            found = _observation_terms(problem, condition, number)
            terms += [traced(term, domain, sampler) for term in found]
    _check_determined(problem, terms + interfaces)
    _check_guesses(problem, terms, sampler)
    terms[0] = replace(equations, is_pulled=any(term.observed is not None for term in terms))
    return terms + interfaces


def signature(problem: Problem) -> Iterator[Tensor]:
    """Numbers that tell it from another problem: each term's points, and its residuals there."""
    sampler = Sampler(0, (), torch.device("cpu"))
    for term in terms_of(problem, sampler.device):
        points = sampler.draw(term, 8)
        made_up = {channel: sampler.uniform(len(points.x)) for channel in term.channels}
        yield from (points.x, term.residuals(points, made_up.__getitem__).detach().nan_to_num())


def time_orders(problem: Problem, terms: Iterable[Term]) -> list[int]:
    """The highest time derivative of each field in these terms."""
    column = problem.names.coordinates.index(TIME)
    used = [channel for term in terms for uses in term.uses for channel in uses]
    return [
        max([partial.count(column) for owner, partial in used if owner == field], default=0)
        for field in range(len(problem.fields))
    ]


def _condition_term(problem: Problem, condition: Condition, number: int, sampler: Sampler) -> Term:
    domain, name = problem.domain, f"condition {number} ({condition.where.label})"
    held = domain.holding(condition.where)
    parts = tuple(filter(None, (part.without_ends(problem.periodic) for part in held)))
    if not parts:
        raise ValueError(
            f"{name} holds no point: the boundary is that of space, less its periodic coordinates, "
            "and here there is none. Use domain.initial or domain.at(...)"
        )
    term = traced(Term(name, problem.names, condition.function, parts), domain, sampler)
    if not isinstance(condition, Integral):
        return term
    along = [[n for n in part.free if n in domain.space] for part in parts]
    summed = domain.space if any(along) else (TIME,)
    others = {tuple(item for item in p.ranges.items() if item[0] not in summed) for p in parts}
    if not set(summed) & {n for part in parts for n in part.free} or len(others) > 1:
        raise ValueError(
            f"{name} is an integral, so its region needs a length in space or time, and the same "
            "times throughout; for a value at a point, use a Condition"
        )
    return Summed(
        **vars(replace(term, parts=disjoint(parts))), summed=summed, total=float(condition.value)
    )


def _observation_terms(problem: Problem, observations: Observations, number: int) -> Iterator[Term]:
    """One for each quantity, at the points where it was measured."""
    label, ranges = f"condition {number} (observations)", problem.domain.ranges
    columns = observations.columns
    measured = [name for name in columns if name not in ranges]
    if not measured or not columns.keys() >= ranges.keys():
        raise ValueError(
            f"{label} needs each of {', '.join(ranges)} and at least one of "
            f"{', '.join(problem.fields)}, but has {', '.join(columns) or 'none'}"
        )
    if placed := observations.noisy_names & ranges.keys():
        raise ValueError(f"{label} gives noise for {min(placed)}, but coordinates count as exact")
    for place, name in enumerate(measured):
        values, shapes = columns[name], observations.shapes
        if prod(shapes[name]) not in (1, values.numel()):
            raise ValueError(
                f"{label} would repeat each value of {name} at several points, since its shapes "
                f"are {shapes}; give all one shape, or {name} that of the grid"
            )
        present = ~values.isnan()
        x = problem.wrapped(torch.stack([columns[key][present] for key in ranges], 1))
        if x.isnan().any():
            lacking = list(ranges)[int(x.isnan().any(0).nonzero()[0])]
            raise ValueError(f"{label} has a value of {name} with no {lacking}; drop that row")
        problem.check_inside(x, f"{label} has a point at")
        given = {"value": values[present]}
        if (noise := observations.noise_of(name)) is not None:
            given[NOISE] = noise[present]
        yield Term(
            label if len(measured) == 1 else f"{label} [{place}]",
            problem.names,
            partial(_misfit, name),
            (problem.domain.whole,),
            observed=points_at(x, given),
        )


def _misfit(name: str, p: Point) -> Tensor:
    return getattr(p, name) - p._given["value"]


def _check_guesses(problem: Problem, terms: Sequence[Term], sampler: Sampler) -> None:
    zeros = [name for name, unknown in problem.unknowns.items() if not unknown.guess]
    for term in terms if zeros else ():
        points = sampler.draw(term, 8)
        fetch = term.constant(points.x.new_full([len(problem.fields)], 0.618), len(points.x))
        if not term.residuals(points, fetch).isfinite().any(1).all():
            raise ValueError(
                f"{term.name} is NaN or infinite at the guess of 0 for {', '.join(zeros)}; guess "
                "a value of about the right size"
            )


def _check_determined(problem: Problem, terms: Sequence[Term]) -> None:
    equations, *conditions = terms
    used = {channel for uses in equations.uses for channel in uses}
    for field, name in enumerate(problem.fields):
        if all(field != owner for owner, _ in used):
            raise ValueError(f"no equation uses the field {name}; use it, or take it out of fields")
    read = {
        field for term in terms if term.observed is None for field, _ in set().union(*term.uses)
    }
    for field, name in enumerate(problem.unknowns, len(problem.fields)):
        if field not in read:
            raise ValueError(
                f"no equation or condition uses the unknown {name}; use p.{name}, or take it out "
                "of unknowns"
            )
    whole = len(problem.domain.ranges)
    inside = sum(len(t.uses) for t in terms if all(len(part.free) == whole for part in t.parts))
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
    needed = min(by_field, by_equation)
    instants = _given_at_instants(problem, conditions) + _given_by_integrals(problem, terms)
    if instants < needed and all(term.observed is None for term in conditions):
        raise ValueError(
            f"the equations are of order {needed} in time, so they need {needed} initial "
            f"condition{'s' * (needed > 1)}, and there are {instants}; add "
            "Condition(domain.initial, ...), with the rate too for a second derivative"
        )


def _given_at_instants(problem: Problem, conditions: Sequence[Term]) -> int:
    """Residuals at one instant fix no more quantities than they read, in however many pieces."""
    counts = Counter(
        (times, frozenset(channel for channel in uses if channel[0] < len(problem.fields)))
        for term in conditions
        if term.is_local
        for times in {part.ranges[TIME] for part in term.parts} - {problem.domain.ranges[TIME]}
        for uses in term.uses
    )
    return sum(min(count, len(read)) for (_, read), count in counts.items())


def _given_by_integrals(problem: Problem, terms: Sequence[Term]) -> int:
    """An integral fixes a number and no shape in space, so it serves as an initial condition only
    with no space, or where an equation with no time derivative may fix the shape."""
    integrals = [term for term in terms if isinstance(term, Summed)]
    if not problem.domain.space:
        return sum(len(term.uses) for term in integrals)
    whole, orders = len(problem.domain.ranges), time_orders(problem, terms[:1])
    fixes_shape = any(
        not any(time_orders(problem, [replace(term, uses=(uses,))]))
        for term in terms
        if term.is_local and all(len(part.free) == whole for part in term.parts)
        for uses in term.uses
    )
    return fixes_shape * sum(
        max([orders[field] for field, _ in uses if field < len(orders)], default=0)
        for term in integrals
        for uses in term.uses
    )

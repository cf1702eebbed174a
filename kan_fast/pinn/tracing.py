"""Calls a term's function on made-up fields, to learn what it reads and check what it returns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from math import log2, prod

import torch
from torch import Tensor

from kan_fast.pinn.domain import Domain
from kan_fast.pinn.names import Channel
from kan_fast.pinn.point import NOT_TORCH, Fetch, NeedsGraphError
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.scaling import linearized
from kan_fast.pinn.terms import Points, Term

_PROBES = 211
_WIDE_PROBES, _DECADES = 4096, 12  # either side of one
_NUDGE = 1e-6  # of a range, for finite differences
_MISTAKES = {  # by the words of torch's error
    "numpy()": (
        "hands NumPy something that has to be differentiated: a field, or a coordinate in a "
        f"function that uses p.diff. {NOT_TORCH}. An array computed from the coordinates alone "
        "needs torch.as_tensor(array) around it"
    ),
    "converted to Python scalars": (
        "takes something in p for one number, but each holds many points; use torch's functions, "
        "such as torch.sin in place of math.sin"
    ),
    "Boolean value of Tensor": (
        "tests something in p with Python's if, and, or, min or max, but each holds many points; "
        "use torch.where(condition, a, b), & and |, or clamp"
    ),
}


def traced(term: Term, domain: Domain, sampler: Sampler) -> Term:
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
    except (RuntimeError, ValueError) as error:
        for words, mistake in _MISTAKES.items():
            if words in str(error):
                raise ValueError(f"{term.name} {mistake}") from error
        raise
    uses = tuple(_dependence(residual, drawn) for residual in residuals)
    term = replace(term, channels=tuple(drawn), uses=uses)
    if residuals.requires_grad and not (all(uses) and set(drawn) == set().union(*uses)):
        term = _with_wider_uses(term, points)
    for label, used in zip(term.labels, term.uses, strict=True):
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
        inside = sampler.draw(replace(term, parts=(domain.whole,)), _PROBES)
        _check_diffs(term, points._replace(x=inside.x), fetch, lengths)
    return term


def is_never_finite(term: Term, point: Points) -> bool:
    """Whether it is NaN or infinite at this point, for fields of any sign and size."""
    with torch.no_grad():
        return not term.residuals(*_wide_probes(term, point)).isfinite().all(0).any()


def _wide_probes(term: Term, points: Points) -> tuple[Points, Fetch]:
    """These points over and over, with channels of both signs and many decades."""
    sampler, device = Sampler(0, (), points.x.device), points.x.device
    signs, powers = (2 * sampler.uniform(2, len(term.channels), _WIDE_PROBES) - 1).to(device)
    values = dict(zip(term.channels, signs.sign() * 10 ** (_DECADES * powers), strict=True))
    rows = torch.arange(_WIDE_PROBES, device=device) % len(points.x)
    return points.take(rows), values.__getitem__


def _with_wider_uses(term: Term, points: Points) -> Term:
    """A function such as exp(-5000 / T) or relu(T - 300) is flat where the fields are near one."""
    slopes = linearized(term, *_wide_probes(term, points))[1].nan_to_num(0)
    pairs = zip(term.uses, slopes.any(2).tolist(), strict=True)
    return replace(
        term, uses=tuple(used.union(compress(term.channels, row)) for used, row in pairs)
    )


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
            slope = term.names.differentiated(channel, column)
            return fetch(channel) + (0 if slope is None else step * fetch(slope))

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

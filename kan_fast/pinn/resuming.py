"""Going on from an earlier solution."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch

from kan_fast.pinn.names import TIME
from kan_fast.pinn.parts import Part
from kan_fast.pinn.problem import Problem
from kan_fast.pinn.quadrature import measure
from kan_fast.pinn.run import Run
from kan_fast.pinn.solution import Solution, Stretch
from kan_fast.pinn.window import LOST, Window


def checked_start(problem: Problem, start: Solution, options: dict[str, Any]) -> Solution:
    if not isinstance(start, Solution):
        raise TypeError(f"start must be a Solution from an earlier solve, not {start!r}")
    earlier, model = start.problem, start.design.model
    outlines = [
        (
            list(p.domain.ranges.items()),
            p.fields,
            p.periodic,
            [(n, u[1:]) for n, u in p.unknowns.items()],
            list(map(_outline, pieces)),
        )
        for p, pieces in ((problem, problem.pieces), (earlier, start.design.layout.pieces))
    ]
    if outlines[0] != outlines[1] or options.get("model", model) != model:
        raise ValueError(
            "start must have the same domain, subdomains in turn, fields, unknowns, periodic "
            f"coordinates and model; it has {earlier.domain!r}, "
            f"{len(start.design.layout.pieces)} subdomains, {earlier.fields}, "
            f"{tuple(earlier.unknowns)}, {earlier.periodic} and {model!r}"
        )
    return start


def _outline(part: Part) -> list[str]:
    """Tells it from a part of another shape, size or place."""
    unit = torch.linspace(0.01, 0.98, 16, dtype=torch.float64, device="cpu")[:, None]
    points = part.place(unit.expand(-1, len(part.free)))[0]
    return [f"{value:.9g}" for value in (measure(part), *points.flatten().tolist())]


def resumed(run: Run, start: Solution, marches: bool) -> list[Window]:
    if not marches and start.stretches[0].network.ranges != run.problem.domain.ranges:
        raise ValueError(
            "start is cut into windows of time, which only the default optimiser can go on with, "
            "on an initial-value problem; make it with windows=1"
        )
    growth = run.rough_scale / start.design.rough_scale.to(run.rough_scale)  # the data may differ
    windows: list[Window] = []
    for stretch in start.stretches:
        if marches and stretch.residual > LOST:
            break  # the march takes over from here
        if marches and not _has_wanted_length(run, stretch):
            if windows:
                break  # the rest of a march that was cut short
            raise ValueError(
                f"windows={run.settings.windows}, but start keeps its own windows of time, which "
                "have other lengths; leave out one of the two"
            )
        network = copy.deepcopy(stretch.network).to(growth.device)
        network.unit *= growth
        terms = [replace(run.terms[0], layered=stretch.layered), *run.terms[1:]]
        if marches:
            previous = windows[-1].best.survey.network if windows else None
            terms = run.terms_over(network.ranges[TIME], previous)
        ceiling = growth * stretch.ceiling.to(growth)
        windows.append(Window(run, terms, network, stretch.rung, ceiling))
    return windows


def _has_wanted_length(run: Run, stretch: Stretch) -> bool:
    (first, last), (start, end) = stretch.network.ranges[TIME], run.problem.domain.ranges[TIME]
    count = run.settings.windows
    return count is None or math.isclose((last - first) * count, end - start, rel_tol=1e-3)

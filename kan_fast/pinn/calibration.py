"""Finds each field's offset and scale, by short trial runs of a small network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kan_fast.pinn.collocation import Collocation, interior_count, point_counts
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.rows import in_blocks
from kan_fast.pinn.run import Run
from kan_fast.pinn.scaling import first_guess
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import Term
from kan_fast.training.knobs import K
from kan_fast.training.levenberg_marquardt import LevenbergMarquardt

HEADROOM = 10  # how many times larger than its data suggest a field may count as
_TRIALS, _STEPS = 3, K("pilot", 8)
_CLOSE = 5  # a scale within this factor serves
_MOST_SHRINK = 30


def calibrated(run: Run, terms: Sequence[Term]) -> Survey:
    """The survey of a trial network whose offset and scale suit the terms.

    The first guess takes each field to vary once across the domain, so for a wavy one it is high.
    """
    offset, scale = first_guess(terms, len(run.problem.fields), run.sampler)
    ceiling = HEADROOM * scale
    chosen = [run.settings.scales.get(field) for field in run.problem.fields]
    free = torch.tensor([pair is None for pair in chosen], device=run.device)
    given = offset.new_tensor([pair or (0, 1) for pair in chosen]).T
    for _ in range(_TRIALS):
        offset, scale = offset.where(free, given[0]), scale.where(free, given[1])
        survey = _trial(run, terms, offset, scale, ceiling.where(free, HEADROOM * scale))
        if not survey.score < torch.inf:  # a root or a logarithm may need a positive field
            offset, scale = offset + scale * (offset == 0), scale / 3
            continue
        ratio = survey.spread / scale
        settled = (ratio * _CLOSE > 1) & (ratio < _CLOSE) & ((survey.mean - offset).abs() < _CLOSE * scale)
        if (settled | ~free | survey.vanishing).all() or run.budget.spent > 0.2:
            break
        offset, scale = survey.mean, survey.spread.clamp(min=scale / _MOST_SHRINK)
    return survey


def _trial(run: Run, terms: Sequence[Term], offset: Tensor, scale: Tensor, ceiling: Tensor) -> Survey:
    ladder = run.ladder_of("chebyshev")
    body = run.build(ladder, 0).to(run.device)
    network = FieldNetwork(body, terms[0].parts[0], run.problem.periodic, offset, scale)
    counts = point_counts(terms, interior_count(terms[0], network.size) // 2)

    collocation = Collocation(run.sampler, {})

    def surveyed() -> Survey:
        return Survey(network, terms, collocation.pools(terms, [2 * n for n in counts]), ceiling)

    optimiser = LevenbergMarquardt(network.weights(), ladder.metric(body), run.workspace)
    for _ in range(2):
        blocks = in_blocks(network, collocation.renewed(surveyed(), counts, True))
        for _ in range(_STEPS // 2):
            optimiser.step(blocks)
    return surveyed()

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
_TRIALS, _ROUNDS, _STEPS = 3, 8, 4
_CLOSE = 5  # a scale within this factor serves
_MOST_SHRINK = 30
_TRUSTED = 0.05  # the residual below which a trial tells the fields' scales apart


def calibrated(run: Run, terms: Sequence[Term]) -> Survey:
    """The survey of a trial network whose offset and scale suit the terms.

    The first guess takes each field to vary once across the domain, so for a wavy one it is high.
    """
    offset, scale, least = first_guess(terms, len(run.problem.fields), run.sampler)
    scale = scale.where(scale > 0, run.rough_scale)
    ceiling = HEADROOM * scale
    chosen = [run.settings.scales.get(field) for field in run.problem.fields]
    free = torch.tensor([pair is None for pair in chosen], device=run.device)
    given = offset.new_tensor([pair or (0, 1) for pair in chosen]).T
    for _ in range(_TRIALS):
        offset, scale = offset.where(free, given[0]), scale.where(free, given[1])
        survey = _trial(run, terms, offset, scale, ceiling.where(free, HEADROOM * scale))
        if K('v', 0): print('trial', scale.numpy(), survey.spread.numpy(), survey.score, run.budget.elapsed)
        if not survey.score < torch.inf:  # a root or a logarithm may need a positive field
            offset, scale = offset + scale * (offset == 0), scale / 3
            continue
        ratio = torch.maximum(survey.spread, least / 2) / scale
        if survey.score > _TRUSTED:  # a field that has yet to stir would be pinned by a small scale
            ratio = ratio.max().expand_as(ratio)
        settled = (ratio * _CLOSE > 1) & (ratio < _CLOSE) & ((survey.mean - offset).abs() < _CLOSE * scale)
        if (settled | ~free | survey.vanishing).all() or survey.score > K('clueless', 0.5) or run.budget.spent > 0.2:
            break
        offset, scale = survey.mean, scale * ratio.clamp(min=1 / _MOST_SHRINK)
    return survey


def _trial(run: Run, terms: Sequence[Term], offset: Tensor, scale: Tensor, ceiling: Tensor) -> Survey:
    ladder = run.ladder_of("chebyshev")
    body = run.build(ladder, 0).to(run.device)
    network = FieldNetwork(body, terms[0].parts[0], run.layout, offset, scale)
    counts = point_counts(terms, interior_count(terms[0], network.size) // 2)

    collocation = Collocation(run.sampler, {})

    def surveyed() -> Survey:
        return Survey(network, terms, collocation.pools(terms, [2 * n for n in counts]), ceiling)

    optimiser = LevenbergMarquardt(network.weights(), ladder.metric(body), run.workspace)
    survey = surveyed()
    for _ in range(_ROUNDS):
        blocks = in_blocks(network, collocation.renewed(survey, counts, True))
        for _ in range(_STEPS):
            optimiser.step(blocks)
        before, survey = survey, surveyed()
        if survey.score < _TRUSTED or (survey.score < 0.5 and (survey.spread / before.spread).log().abs().max() < 0.4) or run.budget.spent > 0.2:
            break
    return survey

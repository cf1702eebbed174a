"""Finds each field's offset and scale, by short trial runs of a small network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kan_fast.pinn.collocation import Collocation, interior_count, point_counts
from kan_fast.pinn.ladders import DEFAULT_MODEL, ladder_for
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.rows import in_blocks
from kan_fast.pinn.run import Run
from kan_fast.pinn.scaling import first_guess
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import Term
from kan_fast.pinn.tracing import is_never_finite
from kan_fast.pinn.unknowns import Unknowns
from kan_fast.pinn.window import ROUND, Window
from kan_fast.training.levenberg_marquardt import LevenbergMarquardt

HEADROOM = 10  # how many times larger than its data suggest a field may count as
TRUSTED = 0.05  # the residual below which a network tells the fields' scales apart
_CLUELESS = 0.5  # and that above which it tells nothing
_TRIALS, _ROUNDS, _SHARE = 3, 8, 0.2  # at most, and of the time left
_CLOSE = 5  # a scale within this factor serves
_MOST_SHRINK = 30


def first_window(run: Run, terms: Sequence[Term]) -> Window:
    """A window that has no earlier one to take its scales from."""
    trial = _calibrated(run, terms)
    _check_defined(trial)
    network = trial.network.requires_grad_()
    if run.design.model != DEFAULT_MODEL or run.design.task.is_fixed:
        network.body = run.build(0)
    return Window(run, terms, network, 0, trial.ceiling)


def _check_defined(survey: Survey) -> None:
    """Training would spend its budget on the rest of a region, and never mend such a part."""
    for term, points, fault in survey.undefined():
        is_part = len(points.x) < len(survey.pools[survey.terms.index(term)].x)
        if is_part and term.is_local and is_never_finite(term, points.take(slice(1))):
            raise ValueError(
                f"{fault}, whatever the fields are; look for a root, logarithm or division that "
                "is undefined there, and guard it with torch.where or narrow the domain"
            )


def _calibrated(run: Run, terms: Sequence[Term]) -> Survey:
    """The first guess takes each field to vary once across the domain, so it can be far too big."""
    offset, scale, least = first_guess(terms, len(run.problem.fields), run.sampler)
    chosen = [run.settings.scales.get(field) for field in run.problem.fields]
    free = offset.new_tensor([pair is None for pair in chosen]).bool()
    given_offset, given_scale = offset.new_tensor([pair or (0, 1) for pair in chosen]).T
    scale = scale.where(scale > 0, run.rough_scale)
    ceiling = HEADROOM * scale.where(free, given_scale)
    deadline = run.budget.elapsed * (1 - _SHARE) + _SHARE * run.budget.seconds
    if run.stopped:
        deadline = 0
    for _ in range(_TRIALS):
        offset, scale = offset.where(free, given_offset), scale.where(free, given_scale)
        survey = _trial(run, terms, offset, scale, ceiling, deadline)
        if survey.score == torch.inf:  # a root or a logarithm may need a positive field
            offset, scale = offset + scale * (offset == 0), scale / 3
            continue
        ratio = torch.maximum(survey.spread, least / 2) / scale
        if survey.score > TRUSTED:  # a field that has yet to stir would be pinned by a small scale
            ratio = ratio.max().expand_as(ratio)
        drift = (survey.mean - offset).abs() / scale
        close = torch.maximum(ratio, 1 / ratio).maximum(drift) < _CLOSE
        if (
            (close | survey.vanishing | ~free).all()
            or survey.score > _CLUELESS
            or run.budget.elapsed > deadline
        ):
            break
        offset, scale = survey.mean, scale * ratio.clamp(min=1 / _MOST_SHRINK)
    return survey


def _trial(
    run: Run, terms: Sequence[Term], offset: Tensor, scale: Tensor, ceiling: Tensor, deadline: float
) -> Survey:
    ladder = ladder_for(DEFAULT_MODEL, run.design.task._replace(is_fixed=False))
    body, ranges, unknowns = run.build(0, ladder), terms[0].ranges, None
    if run.problem.unknowns:
        unknowns = Unknowns(run.problem.unknowns, list(ranges))
        # Held at its guess, an eigenvalue draws the network to the nearest mode.
        unknowns.requires_grad_(any(term.observed is not None for term in terms))
    network = FieldNetwork(body, ranges, run.design.layout, offset, scale, unknowns)
    counts = point_counts(terms, interior_count(terms[0], network.size) // 2)
    collocation = Collocation(run.sampler, {}, {})
    metric = network.metric(ladder.metric(network.body))
    optimiser = LevenbergMarquardt(network.weights(), metric, run.workspace)

    def surveyed() -> Survey:
        return Survey(network, terms, collocation.pools(terms, [2 * n for n in counts]), ceiling)

    survey = surveyed()
    if unknowns is not None:
        _scale_unguessed(unknowns, survey)
    for _ in range(_ROUNDS):
        if run.budget.elapsed > deadline:
            break
        blocks = in_blocks(network, collocation.renewed(survey, counts, whole=True))
        for _ in range(ROUND):
            optimiser.step(blocks)
        before, survey = survey, surveyed()
        steady = (survey.spread / before.spread).log().abs().max() < 0.4
        if survey.score < (_CLUELESS if steady else TRUSTED):
            break
    return survey


def _scale_unguessed(unknowns: Unknowns, survey: Survey) -> None:
    """A guess of zero says nothing of the size: take one that balances an equation."""
    channels = survey.terms[0].channels
    parts = survey.slopes.abs() @ torch.stack([survey.typical[p][n] for n, p in channels])
    for number, guess in enumerate(unknowns.guesses):
        if not guess and (channel := (len(survey.mean) + number, ())) in channels:
            sizes = parts / survey.slopes[:, channels.index(channel)].abs()
            if (usable := sizes.isfinite() & (sizes > 0)).any():
                unknowns.scales[number] = sizes[usable].min()

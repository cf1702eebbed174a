"""Standard errors of the unknowns, and which of them nothing determines."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.pinn.collocation import Collocation, interior_count, point_counts
from kan_fast.pinn.layout import shares
from kan_fast.pinn.network import FieldNetwork
from kan_fast.pinn.noise import Misfit, misfits
from kan_fast.pinn.reduction import Reduction, reduced
from kan_fast.pinn.rows import Piece
from kan_fast.pinn.run import Run
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.survey import Survey

_MARGIN = 10  # times the equations' residual: an unknown must have more effect than that
_LEAST_EFFECT = 1e-6  # below this, the normal equations' rounding could be all of it
_MOST_EFFECT = 1e-2  # above this it is real, however poor the solution


class Estimate(NamedTuple):
    root: Tensor  # (*, modes): times its own transpose, the covariance of the modes
    undetermined: tuple[str, ...]

    def standard_errors(self, network: FieldNetwork, x: Tensor) -> Tensor:
        """(N, unknowns)."""
        unknowns: Any = network.unknowns
        modes = unknowns.modes(shares(network.ranges, x) * 2 - 1)
        errors = [
            ((modes * column) @ self.root.T).norm(dim=1)
            + (math.inf if name in self.undetermined else 0)
            for name, column in zip(unknowns.fields, unknowns.spreading.T, strict=True)
        ]
        return torch.stack(errors, 1)


def weighted_pieces(survey: Survey, sampler: Sampler, weights: Mapping[str, float]) -> list[Piece]:
    """New points for the survey's terms, as many and as weighted as in training."""
    network, terms, collocation = survey.network, survey.terms, Collocation(sampler, weights, {})
    counts = point_counts(terms, interior_count(terms[0], network.size))
    pools = collocation.pools(terms, [3 * count for count in counts])
    return collocation.renewed(Survey(network, terms, pools, survey.ceiling), counts)


def estimated(run: Run, survey: Survey) -> Estimate | None:
    """None with no unknowns, or with too many weights for the Gauss-Newton matrix."""
    network, unknowns = survey.network, survey.network.unknowns
    if unknowns is None:
        return None
    pieces, measured = weighted_pieces(survey, run.sampler, run.settings.weights), misfits(survey)
    metric = network.metric(run.ladder.metric(network.body))
    fitted = plain = reduced(network, pieces, metric, run.workspace)
    if any(piece.term.is_noisy for piece in pieces):  # as if the measurements were exact
        weights = {term: m.points.mass.sqrt()[None] / m.size for term, m in measured.items()}
        exact = [piece._replace(weight=weights.get(piece.term, piece.weight)) for piece in pieces]
        plain = reduced(network, exact, metric, run.workspace)
    if fitted is None or plain is None:
        return None
    noises = [
        piece.weight[0] * _scatter(measured[piece.term])
        if piece.term in measured
        else metric.new_zeros(rows)
        for piece, rows in zip(pieces, fitted.counts, strict=True)
    ]
    noise = torch.cat(noises)  # of each weighted residual
    physics = float(fitted.residuals[noise == 0].norm())
    # Each measurement's noise, and the prior's, is carried through the Gauss-Newton step.
    half = _inverse_root(fitted, unknowns.stiffness)
    sources = torch.cat(
        [fitted.slopes * noise[:, None], torch.diag(unknowns.stiffness * noise.max())]
    )
    from_noise = torch.linalg.qr(sources, "r").R @ (half.T @ half)
    half = _inverse_root(plain, unknowns.stiffness)
    # What is left of an unknown's effect on the residuals, once all else has made up for it.
    sizes = (1 + unknowns.amplitudes.detach().abs()).minimum(1 / plain.direct)
    is_idle = sizes / half.norm(dim=0) < min(max(_MARGIN * physics, _LEAST_EFFECT), _MOST_EFFECT)
    idle = set(unknowns.owners[is_idle & (unknowns.degrees == 0)].tolist())
    undetermined = tuple(name for n, name in enumerate(unknowns.fields) if n in idle)
    return Estimate(torch.cat([from_noise, half * physics]), undetermined)


def _scatter(misfit: Misfit) -> Tensor:
    """The noise, unless the misfit belies what was stated."""
    return misfit.noise * (misfit.chi_square**0.5 if misfit.is_stated and misfit.unexplained else 1)


def _inverse_root(found: Reduction, stiffness: Tensor) -> Tensor:
    """A root, as in `Estimate`, of the inverse of the modes' Gauss-Newton matrix."""
    least = (1e-12 * found.direct).clamp(min=1e-60)  # which keeps it definite
    upper = torch.linalg.qr(torch.cat([found.slopes, torch.diag(stiffness.maximum(least))]), "r").R
    return torch.linalg.solve_triangular(upper, torch.eye(len(upper)).to(upper), upper=True).T

"""The points that a network trains on, which follow its errors."""

from collections import deque
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from kan_fast.pinn.geometry.patches import Curve
from kan_fast.pinn.parts import Part
from kan_fast.pinn.rows import Piece
from kan_fast.pinn.sampling import Density, Sampler, is_finite_set
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import LEAST_SIZE, Points, Term, joined
from kan_fast.training.normal_equations import most_rows

_GENERATIONS = 6  # replacing all the points at once makes the error jump
_INSISTENCE = 10  # the weight of a condition that is wholly missed
_LEAST_POINTS = 200


def interior_count(equations: Term, weights: int) -> int:
    """A few residuals for each weight."""
    residuals = len(equations.uses)
    count = min(int(3 * weights / residuals**0.7), most_rows(weights) // (2 * residuals))
    is_cheap = equations.is_pulled and len(equations.names.coordinates) == 1
    return max(count * (3 if is_cheap else 1), _LEAST_POINTS)


def point_counts(terms: Sequence[Term], interior: int) -> list[int]:
    """For each term. A face gets points rather closer together than the interior's."""
    whole = len(terms[0].names.coordinates)
    counts = [interior]
    for term in terms[1:]:
        count = sum(6 * _faces(part) * interior ** (len(part.free) / whole) for part in term.parts)
        fills = term.is_local and any(len(part.free) == whole for part in term.parts)
        counts.append(max(int(min(count, interior if fills else interior / 3)), 1))
    return counts


def _faces(part: Part) -> float:
    """How many of a box's it is worth."""
    return (4 * part.patch.edges.size) ** 0.5 if isinstance(part.patch, Curve) else 1


class Collocation:
    """Each term's points, in generations: a new one replaces the oldest."""

    def __init__(
        self, sampler: Sampler, weights: Mapping[str, float], missed: Mapping[str, Points]
    ) -> None:
        self._sampler, self._weights, self._missed = sampler, weights, missed
        self._generations: dict[Term, deque[Points]] = {}
        self._densities: dict[str, Density] = {}  # by name, so that they outlast a change of terms

    def pools(self, terms: Sequence[Term], counts: Sequence[int]) -> list[Points]:
        """Fresh points for each term, and any that training has missed before."""
        return [
            self._with_missed(term, self._sampler.draw(term, count, self._densities.get(term.name)))
            for term, count in zip(terms, counts, strict=True)
        ]

    def renewed(self, survey: Survey, counts: Sequence[int], whole: bool = False) -> list[Piece]:
        """Takes some of the survey's points in, and weighs each residual by its size."""
        if whole:
            self._generations.clear()
        pieces, misses = [], iter(survey.residuals)
        for number, (term, points) in enumerate(zip(survey.terms, survey.pools, strict=True)):
            if not is_finite_set(term):
                share = _shares(points.mass, survey.relative[number], survey.bulk[number])
                density = self._densities.setdefault(term.name, Density(points.x.shape[1]))
                density.follow(points.unit, share)
                points = self._renewed(term, points, share, counts[number])
            weight = points.mass.sqrt() / survey.sizes_at(term, points)
            for row, label in zip(weight, term.labels, strict=True):
                # Or training would give a condition up, for a solution that is easier to fit.
                insistence = _INSISTENCE * min(1, next(misses)) ** 0.5
                insists = number and LEAST_SIZE not in points.given
                row *= self._weights.get(label, 1) * (max(insistence, 1) if insists else 1)
            pieces.append(Piece(term, points, weight))
        return pieces

    def _with_missed(self, term: Term, pool: Points) -> Points:
        if (missed := self._missed.get(term.name)) is None:
            return pool
        inside = torch.stack([part.covers(missed.x, 0) for part in term.parts]).any(0)
        missed = missed.take(inside)
        pool = joined([pool, missed._replace(mass=pool.mass.median().expand(len(missed.x)))])
        return pool._replace(mass=pool.mass / pool.mass.sum())

    def _renewed(self, term: Term, pool: Points, share: Tensor, count: int) -> Points:
        if generations := self._generations.get(term):
            new = self._sampler.among(pool, share, -(-count // _GENERATIONS))
            generations.append(new._replace(mass=new.mass / _GENERATIONS))
            return joined(generations)
        points = self._sampler.among(pool, share, count)
        pieces = self._sampler.uniform(len(points.x)).argsort().tensor_split(_GENERATIONS)
        self._generations[term] = deque(map(points.take, pieces), _GENERATIONS)
        return points


def _shares(mass: Tensor, relative: Tensor, bulk: Tensor) -> Tensor:
    """How much of the training each point deserves: part by its mass, part by its residual, and
    part by the size of its derivatives, which marks a front before the residual there does."""
    shares = mass
    for need, part in ((relative.square(), 1), (bulk, 0.5)):
        need = mass * need.sum(0).nan_to_num(0, 0)
        shares = shares + part * need / need.sum().clamp(min=1e-300)
    defined = relative.isfinite().all(0)  # a point where the residual is NaN would block every step
    shares = shares * defined if defined.any() else shares
    return shares / shares.sum()

"""How much measurements count beside the equations.

At first they count alike, which leads the network to the data from any guess. But it can then
follow their noise by bending the equations, which biases the unknowns. So once the data are fitted
their weight falls, until the equations hold as if exact and the fit is that of greatest likelihood.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from kan_fast.pinn.priors import choose_priors
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import LEAST_SIZE, NOISE, Points, Term
from kan_fast.pinn.window import Window
from kan_fast.training.least_squares import root_mean_square

_LEAST_TRUST = 1e-3
_FITTED = 3.0  # the mean square misfit over the stated noise's, below which data count as fitted
_SIGMAS = 4.0  # by which chance may raise that mean square
_EXACT = 1e-10  # of a field's size: the least noise


class Misfit(NamedTuple):
    """Of one measured quantity, (N,) each and in its units."""

    values: Tensor
    noise: Tensor  # as stated; or else estimated from the values
    size: Tensor  # that would make the values free of units
    points: Points

    @property
    def chi_square(self) -> float:
        return float((self.values / self.noise).square().mean())

    @property
    def is_stated(self) -> bool:
        return NOISE in self.points.given

    @property
    def unexplained(self) -> float:
        ninth = 2 / (9 * len(self.values))  # Wilson and Hilferty's quantile
        chance = (1 - ninth + _SIGMAS * ninth**0.5) ** 3 * self.is_stated
        share = 1 - chance / max(self.chi_square, 1e-300)
        return root_mean_square(self.values / self.size) * max(share, 0) ** 0.5

    @property
    def level(self) -> float:
        """The noise of a value that is weighted like an exact one."""
        return float((self.noise * self.points.mass.sqrt() / self.size).median())


def misfits(survey: Survey) -> dict[Term, Misfit]:
    found = {}
    for term, pool, relative in zip(survey.terms, survey.pools, survey.relative, strict=True):
        if term.observed is not None:
            values = relative[0] * survey.sizes_at(term, pool)[0]
            plain = pool._replace(given={k: v for k, v in pool.given.items() if k != LEAST_SIZE})
            size = survey.sizes_at(term, plain)[0]
            free = max(len(values) - len(term.names.unknowns), 1)
            estimated = (values.square().sum() / free).sqrt().maximum(_EXACT * size)
            found[term] = Misfit(values, plain.given.get(NOISE, estimated), size, plain)
    return found


def unexplained(survey: Survey) -> dict[str, float]:
    """For each measured quantity, the misfit that its stated noise leaves over, free of units."""
    return {term.name: misfit.unexplained for term, misfit in misfits(survey).items()}


def doubts(survey: Survey, tolerance: float) -> Iterator[str]:
    """What the measurements say against the fit."""
    for term, misfit in misfits(survey).items():
        if misfit.is_stated and misfit.unexplained:
            yield f"{term.name} is missed by {misfit.chi_square**0.5:.3g} times its stated noise"
        elif misfit.unexplained >= tolerance:
            yield f"{term.name} is missed, and counts as exact; if it is not, give its noise="


class Weighing:
    """Sets the weights of a window's measurements, and the priors that go with them.

    Each misfit is multiplied by `level` over its noise, though never by more than an exact value's.
    """

    def __init__(self, window: Window) -> None:
        self._window, self._trust, self._level = window, 1.0, math.inf
        self._score_before_growth = self._pull = math.inf
        found = misfits(window.best.survey)
        unknowns = window.run.problem.unknowns.values()
        self._has_priors = bool(found) and any(unknown.coordinates for unknown in unknowns)
        self._is_stated = bool(found) and all(misfit.is_stated for misfit in found.values())
        if self._has_priors or any(misfit.is_stated for misfit in found.values()):
            self._apply(found)

    @property
    def is_lowered(self) -> bool:
        return self._trust < 1

    @property
    def is_settled(self) -> bool:
        """Whether the noise so outweighs the other residuals that a better network is no use."""
        if not self.is_lowered or self._window.run.settings.tolerance:
            return False
        found = misfits(self._window.best.survey).values()
        noise = max(root_mean_square(misfit.noise / misfit.size) for misfit in found)
        return self._trust < 3 * _LEAST_TRUST and self._window.residual < 1e-3 * noise

    def adjust(self) -> bool:
        """After a stall. Whether anything has changed."""
        window = self._window
        if not (found := misfits(survey := window.best.survey)):
            return False
        pairs = zip((t for t in survey.terms for _ in t.uses), survey.residuals, strict=True)
        physics = math.hypot(*(residual for term, residual in pairs if term.observed is None))
        noise = max(root_mean_square(misfit.noise / misfit.size) for misfit in found.values())
        # The equations' slack biases by trust^2, and their error by (physics / trust)^2.
        is_pulled = physics < 3 * self._pull * self._trust**2  # and not at the network's limit
        wanted = max(physics**0.5 / (6 if is_pulled else 1), _LEAST_TRUST)
        if not self._is_stated:  # exact data must not lose their hold
            wanted = max(wanted, physics / noise)
        if wanted < self._trust / 2 and (self.is_lowered or self._is_fitted(found, survey.score)):
            self._pull, self._trust = physics / self._trust**2, max(wanted, self._trust / 30)
        elif not self._has_priors or 1 / 3 < self._level_for(found) / self._level < 3:
            self._score_before_growth = survey.score
            return False
        self._apply(found)
        return True

    def _is_fitted(self, found: dict[Term, Misfit], score: float) -> bool:
        """Whether what is left of the misfits is noise, and not the fault of a small network."""
        if self._is_stated and all(misfit.chi_square < _FITTED for misfit in found.values()):
            return True
        return score > 0.7 * self._score_before_growth or self._window.run.budget.spent > 0.5

    def _level_for(self, found: dict[Term, Misfit]) -> float:
        return self._trust * max(misfit.level for misfit in found.values())

    def _apply(self, found: dict[Term, Misfit]) -> None:
        window, self._level = self._window, self._level_for(found)
        terms = list(window.terms)
        for number, term in enumerate(terms):
            if term in found:
                _, noise, _, points = found[term]
                given = points.given | {LEAST_SIZE: noise * points.mass.sqrt() / self._level}
                observed = points._replace(given=given)
                terms[number] = replace(term, observed=observed, is_noisy=self.is_lowered)
        window.retarget(terms)
        if self._has_priors:
            choose_priors(window, self._level)

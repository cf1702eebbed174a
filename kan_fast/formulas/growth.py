"""Ways to grow a formula, ranked by how much of its residual each could remove."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from kan_fast.formulas.numbers import ONE, Exact
from kan_fast.formulas.parts import Catalogue
from kan_fast.formulas.polish import Target
from kan_fast.formulas.program import Program, Site
from kan_fast.formulas.tree import (
    PLAIN,
    Factor,
    Sum,
    Term,
    applied,
    column,
    replaced,
    spliced,
    sums,
)

_PER_SITE = 3
_MOST_SIGNED = 6


class Growth(NamedTuple):
    share: float  # of the squared residual that is left, by the linear model
    base: Sum
    site: Site
    part: Term  # whose largest value is one
    amount: float  # a cautious guess at its coefficient

    def formulas(self) -> Iterator[Sum]:
        """Those that agree with the linear model to first order, and the bare product."""
        path, number, _ = self.site
        terms = dict(sums(self.base))[path]
        if number is None:
            yield replaced(self.base, path, (*terms, Term(self.amount).times(self.part)))
            return
        amount = min(max(self.amount, -0.3), 0.3)
        powers = (1, -1) if self.part.factors else (1, -1, 0.5)
        factors = [
            Factor(PLAIN, (Term(ONE), Term(amount / power).times(self.part)), Exact(power))
            for power in powers
        ]
        factors.append(Factor("exp", (Term(amount).times(self.part),)))
        bare = Term(float(np.sign(amount))).times(self.part)
        for new in (bare, *(Term(ONE, (), (factor,)) for factor in factors)):
            yield replaced(self.base, path, spliced(terms, number, terms[number].times(new)))


def growths(formula: Sum, target: Target, catalogues: Sequence[Catalogue]) -> Iterator[Growth]:
    """A part counts only for what the formula's own free numbers could not do."""
    if len(formula) > 1:  # so that the whole can be multiplied
        formula = (applied(PLAIN, formula),)
    program, sites = Program(formula, target.inputs), list[Site]()
    residuals = (target.y - program.values(program.start)) * target.weight
    slopes = _finite(program.jacobian(target.weight, sites)[program.free])
    _, sizes, axes = np.linalg.svd(_finite(_unit(slopes)), full_matrices=False)
    own = axes[sizes > 1e-7]
    residuals -= own.T @ (own @ residuals)
    loss = residuals @ residuals + 1e-300
    places = [(site, Term(ONE)) for site in sites]
    # Beside an input of both signs, its cofactor has no effect of its own to be found by.
    for number in np.flatnonzero(~target.inputs.is_positive)[:_MOST_SIGNED]:
        site = Site((), None, target.weight * target.inputs.columns[number])
        places.append((site, column(int(number))))
    for site, cofactor in places:
        slope = _finite(site.slope)
        for catalogue in catalogues:
            products = catalogue.values @ (np.vstack([residuals, own]) * slope).T
            whole = catalogue.squares @ slope**2 + 1e-300
            new = (whole - (products[:, 1:] ** 2).sum(1)).clip(1e-9 * whole)
            gains = _finite(products[:, 0] ** 2 / new)
            for best in catalogue.leaders(gains, _PER_SITE):
                amount = np.sign(products[best, 0]) * np.sqrt(gains[best] / whole[best])
                part = cofactor.times(catalogue.part(best))
                yield Growth(max(1 - gains[best] / loss, 1e-12), formula, site, part, float(amount))


def _finite(values: ndarray) -> ndarray:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _unit(rows: ndarray) -> ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)

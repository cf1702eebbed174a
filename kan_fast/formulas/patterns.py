"""Whether what a formula leaves is noise: the signs of neighbouring rows agree only by chance."""

import math
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy import ndarray

from kan_fast.extras import require
from kan_fast.formulas.polish import Target
from kan_fast.formulas.program import evaluate
from kan_fast.formulas.tree import Sum, free_count, sums

_CHANCE = 5.5  # over the root of the pairs; many views are tried, and pairs often count twice


class Patterns:
    def __init__(self, target: Target, columns: list[int], random: np.random.Generator) -> None:
        self._target, self._columns, self._random = target, columns, random

    def none_left(self, formula: Sum) -> bool:
        target, residuals = self._target, self._target.residuals(formula)
        if not np.isfinite(residuals).all() or 3 * free_count(formula) > len(residuals):
            return False
        if residuals @ residuals <= 4 * len(residuals) * target.floor**2:
            return True
        rows, neighbours = self._neighbours
        signs = np.sign(residuals[rows] - np.median(residuals))
        agreements = list((signs[:, None] * signs[neighbours]).sum((1, 2)))
        # An approximation may err quickly along its own inner quantities, and along no column.
        for term in (term for _, terms in sums(formula) for term in terms if not term.is_constant):
            line = signs[evaluate((term,), target.inputs)[rows].argsort()]
            agreements.append(2 * sum(line[n:] @ line[:-n] for n in (1, 2)))
        return bool(max(agreements) < _CHANCE * math.sqrt(neighbours[0].size))

    @cached_property
    def _neighbours(self) -> tuple[ndarray, ndarray]:
        """The distinct rows, and the four nearest to each: by all columns, by one, and by two."""
        x, rows = np.unique(self._target.inputs.columns.T, axis=0, return_index=True)
        ranks = require("scipy.stats", "fit").rankdata(x, axis=0)
        ranks += self._random.uniform(-0.1, 0.1, ranks.shape)  # ties must not share neighbours
        columns, tree = self._columns or [0], require("scipy.spatial", "fit").KDTree
        views = [columns, *combinations(columns, 1), *combinations(columns[:8], 2)]
        nearest = range(1, min(len(rows), 5) + 1)
        found = [tree(ranks[:, view]).query(ranks[:, view], nearest)[1] for view in views]
        return rows, np.array(found)[..., 1:]

"""A best-first search for the shortest formula that matches a table."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from kan_fast.formulas.growth import growths
from kan_fast.formulas.numbers import Exact
from kan_fast.formulas.parts import Catalogue, own_catalogues, standing_catalogues
from kan_fast.formulas.patterns import Patterns
from kan_fast.formulas.polish import Candidate, Target
from kan_fast.formulas.rereading import rereadings
from kan_fast.formulas.simplify import shortened, simplest, snapped
from kan_fast.formulas.tidy import tidied
from kan_fast.formulas.tree import Sum, Term, column, free_count, length

LONGEST = 130  # nats: about twenty terms and factors
ROUGH_EVIDENCE = 30  # what an error stands for when it is misfit and not noise
_ROWS = 320  # that the search works on
_EVIDENCES = 5, 12, 30  # parents are chosen by each in turn: from short ones to close ones
_GROWTHS, _THAWED, _WIDENED, _SNAPPED = 12, 10, 3, 5  # the children that reach each stage


class Search:
    def __init__(
        self, whole: Target, columns: list[int], seed: int, is_late: Callable[[], bool]
    ) -> None:
        self._whole, self._target, self._is_late = whole, whole.part(_ROWS), is_late
        self._columns, self._random = columns, np.random.default_rng(seed)
        self.patterns = Patterns(whole, columns, self._random)
        self._pool: dict[int, Candidate] = {}  # by error, which equal formulas share
        self._expanded: set[int] = set()
        self._reread: set[tuple] = set()
        self._evidences = cycle(_EVIDENCES)
        self._idle = 0  # expansions since the leader last changed
        for start in self._starts():
            self.offer(start)

    @property
    def leader(self) -> Candidate:
        return min(self._pool.values(), key=lambda found: found.score(self._target.inputs.rows))

    def offer(self, formula: Sum) -> None:
        if (candidate := self._target.polished(formula)).error < math.inf:
            self._keep(self._target.tidied(candidate))
            self._keep(snapped(candidate, self._target, ROUGH_EVIDENCE))

    def advance(self) -> bool:
        """Expand one formula; false once there is no more to find."""
        leader, evidence = self.leader, next(self._evidences)
        is_exact = leader.error <= self._target.floor
        constants = free_count(leader.formula)  # each may stand in for a missing part
        patience = 2 * constants if is_exact else 6 + 5 * constants
        if self._idle >= patience and (is_exact or self.patterns.none_left(leader.formula)):
            return False
        waiting = self._pool.keys() - self._expanded
        if not waiting:
            return False
        key = min(sorted(waiting), key=lambda key: self._pool[key].score(evidence))
        self._expanded.add(key)
        self._expand(self._pool[key])
        rows = self._target.inputs.rows
        self._idle = 0 if self.leader.score(rows) < leader.score(rows) - 2 else self._idle + 1
        return True

    def finalists(self) -> list[Candidate]:
        """The best for each weight of evidence, fitted to all the rows and shortened."""
        whole, pool, rows = self._whole, self._pool.values(), self._target.inputs.rows
        found = []
        chosen = [min(pool, key=lambda c: c.score(e)) for e in (rows, rows / 4, *_EVIDENCES)]
        for candidate in dict.fromkeys(chosen):
            fitted = whole.polished(whole.thawed(candidate.formula))
            if self.patterns.none_left(fitted.formula):
                is_exact = fitted.error <= whole.floor
                shorter = self._target.polished(fitted.formula) if is_exact else fitted
                on = self._target if is_exact else whole
                found.append(whole.polished(simplest(shorter, on, on.inputs.rows).formula))
            found.append(whole.polished(candidate.formula))
        return found

    @cached_property
    def _catalogues(self) -> list[Catalogue]:
        return standing_catalogues(self._target.inputs, self._columns, self._random)

    def _starts(self) -> list[Sum]:
        """A constant, a plane, and the power law that fits the logarithms."""
        inputs, y = self._target.inputs, self._target.y
        constant = Term(float(y.mean()) or 1.0)
        plane = (constant, *(Term(1e-9).times(column(n)) for n in self._columns))
        logs = np.vstack([np.ones_like(y), inputs.logs[self._columns]]).T
        rows = (y != 0) & (logs > -300).all(1)
        _, *exponents = np.linalg.lstsq(logs[rows], np.log(np.abs(y[rows])), rcond=None)[0].tolist()
        pairs = zip(self._columns, exponents, strict=True)
        powers = tuple((n, p if inputs.is_positive[n] else Exact(round(p))) for n, p in pairs)
        shape = self._target.residuals((Term(1.0, powers),)) + y * self._target.weight
        size = shape @ (y * self._target.weight) / (shape @ shape)
        return [(constant,), plane, (Term(float(size), powers),)]

    def _expand(self, parent: Candidate) -> None:
        """Try it with less, with one dependence read afresh, and with more."""
        target = self._target
        smaller = [target.thawed(tidied(less)) for less in shortened(parent.formula)]
        bases = sorted((target.polished(less, 15) for less in smaller), key=lambda c: c.score(12))
        self._admit(bases[:2])
        for fresh in islice(rereadings(parent.formula, target.inputs, self._reread), 2):
            tried = [target.polished(target.thawed(f), 12) for f in fresh if not self._is_late()]
            tried = sorted(_distinct(tried), key=lambda child: child.error)[:3]
            self._admit([target.polished(child.formula) for child in tried])
        self._grow(parent, [*bases[:2], *bases[2:][-1:]])

    def _grow(self, parent: Candidate, smaller: list[Candidate]) -> None:
        """Children are fitted with their new part held, then free, then on every input."""
        target = self._target
        whole = target.polished(target.thawed(parent.formula), 5)
        bases = [whole, *smaller]
        own = own_catalogues(parent.formula, target.inputs)
        options = []
        for base in (base for base in bases if base.error < math.inf and not self._is_late()):
            ranked = [
                (6 * math.log(growth.share) + length((growth.part,)) / 2, growth)
                for growth in growths(base.formula, target, self._catalogues + own)
            ]
            ranked.sort(key=lambda option: option[0])
            options += ranked[: _GROWTHS if base is whole else _GROWTHS // 4]
        if own:  # perhaps the whole is a function of something in it
            constant = (Term(float(target.y.mean()) or 1.0),)
            wrapped = [g for g in growths(constant, target, own) if g.site.term is None]
            options += [(0, growth) for growth in wrapped]
        formulas = [formula for _, growth in options for formula in growth.formulas()]
        held = [target.polished(formula, 6) for formula in formulas if not self._is_late()]
        best = sorted(_distinct(held), key=lambda child: child.score(ROUGH_EVIDENCE))[:_THAWED]
        thawed = [target.polished(target.thawed(tidied(child.formula))) for child in best]
        self._admit(thawed)
        closest = sorted(thawed, key=lambda child: child.error)[:_WIDENED]
        wide = [target.thawed(child.formula, self._columns) for child in (*closest, parent)]
        self._admit([target.polished(each) for each in wide if free_count(each) <= 50])

    def _admit(self, children: list[Candidate]) -> None:
        ranked = sorted(_distinct(children), key=lambda child: child.score(ROUGH_EVIDENCE))
        for child in ranked[:_SNAPPED]:
            if _key(child) not in self._pool and not self._is_late():
                self._keep(self._target.tidied(child))
                self._keep(snapped(child, self._target, ROUGH_EVIDENCE, trials=6))

    def _keep(self, candidate: Candidate) -> None:
        if candidate.error <= self._target.floor:
            candidate = simplest(candidate, self._target, ROUGH_EVIDENCE)
        if candidate.error < math.inf and candidate.length <= LONGEST:
            rival = self._pool.get(key := _key(candidate), candidate)
            self._pool[key] = min(candidate, rival, key=lambda found: found.length)


def _key(candidate: Candidate) -> int:
    return round(300 * math.log(candidate.error))


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    """The shortest of each error."""
    defined = [candidate for candidate in candidates if candidate.error < math.inf]
    return list({_key(c): c for c in sorted(defined, key=lambda c: -c.length)}.values())

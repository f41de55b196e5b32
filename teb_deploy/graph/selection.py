"""Choosing the terms that forecast one outcome: forward by their tests, and then backward."""

import math
from bisect import insort
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.graph.channels import Outcome
from teb_deploy.graph.regression import Regression
from teb_deploy.graph.screening import Screen
from teb_deploy.graph.terms import Term, Terms

FEWEST_ROWS = 40
"""In a regression. With fewer, not even a perfect link could pass its test."""
_ENTRY_LEVEL = 0.05
"""The chance that an idle column gets a term. It is generous, since a needless term costs little,
while a missing one lets other columns stand in for it."""
_SCREENING_MARGIN = 3.0
"""The rough score of a term may fall short of its exact one by this, as a logarithm."""
_MOST_SCREENINGS = 6
"""Each finds what the last one's terms have laid bare. Two or three usually find all."""
_ROWS_PER_COLUMN, _MOST_COLUMNS = 3, 240
"""A regression stops growing at either. In a long real record, there is always one more detail."""
_FAILS = -math.inf
"""The merit of a term that fails its test."""


@dataclass(frozen=True)
class Search:
    """The search for one outcome's terms."""

    screen: Screen
    outcome: Outcome
    background: Array
    """(rows, any): the columns that every regression has."""
    blocks: Array
    """See `Regression`."""
    _columns: dict[Term, Array] = field(default_factory=dict, init=False)
    _rivals: dict[Hashable, list[Term]] = field(default_factory=dict, init=False)
    """These two remember what has been worked out."""

    @property
    def terms(self) -> Terms:
        return self.screen.terms

    def rows_for(self, terms: Sequence[Term]) -> Array:
        """Those on which the outcome and all these terms are known.

        Where a cause is blank, its echoes and its own causes do inform, and that is no direct link.
        """
        channels = self.terms.channels
        has_past = np.arange(len(channels)) > channels.first_row
        masks = [has_past, np.isfinite(self.outcome.values), *map(self.terms.is_known, terms)]
        return np.flatnonzero(np.all(masks, axis=0))

    def fit(self, terms: Sequence[Term], *more: Array, rows: Array | None = None) -> Regression:
        """On the background, these terms and any more columns."""
        return Regression.fit(
            np.hstack([self.background, self._design(terms), *more]),
            self.outcome.values,
            self.rows_for(terms) if rows is None else rows,
            self.blocks,
            is_bounded=self.outcome.is_binary,
        )

    def choose(self, sources: Sequence[str]) -> list[Term]:
        """The terms that forecast the outcome.

        An early choice can block better ones: a column that sums up several causes is chosen before
        any of them, and none of them alone then adds much. So each source is chosen once more.
        """
        chosen = self._grown([])
        chosen = self._pruned(chosen, chosen)
        for source in sources:
            if not (own := self.terms.reading(source, chosen)):
                continue
            offers = self.without(source, chosen)
            if len(own) > 1:  # Several of its delays may be standing in for one other.
                offers = [*offers, *self._grown([term for term in chosen if term not in own])]
            if new := [term for term in dict.fromkeys(offers) if term not in chosen]:
                chosen = self._pruned(self._pruned([*chosen, *new], own), new)
        return chosen

    def without(self, column: str, chosen: Sequence[Term]) -> list[Term]:
        """The terms that the other columns offer in place of this one's."""
        own = self.terms.reading(column, chosen)
        # The other half of a product stays, since it may act by itself as well.
        lags = [lag for term in own for lag in term.lags]
        partners = [lag for lag in lags if self.terms.channels.columns[lag.channel] != column]
        kept = [term for term in chosen if term not in own]
        rest = tuple(dict.fromkeys([*kept, *(Term("curve", (lag,)) for lag in partners)]))
        if (column, rest) not in self._rivals:
            self._rivals[column, rest] = self._grown(rest, without=column)
        return self._rivals[column, rest]

    def strongest(self, candidates: Sequence[Term], beside: Sequence[Term]) -> Term:
        """The one that would add most to a forecast from the terms `beside`."""
        fit, terms = self.fit(beside), self.terms
        return min(
            candidates,
            key=lambda term: fit.score(terms.tested(term)).plain_log_p - terms.log_share(term),
        )

    def _grown(self, start: Sequence[Term], without: str | None = None) -> list[Term]:
        """`start`, and then the best term in turn. None of those reads the column `without`."""
        chosen, least = list(start), -self._log_entry_level - _SCREENING_MARGIN
        for _ in range(_MOST_SCREENINGS):
            fit = self.fit(chosen)
            shortlist = self.screen.shortlist(fit, chosen, without, least)
            larger = self._with_best(chosen, fit, shortlist)
            if larger == chosen:
                break
            chosen = larger
        return chosen

    def _with_best(self, chosen: list[Term], fit: Regression, shortlist: list[Term]) -> list[Term]:
        """A term mostly loses merit as others join, so only the leader is tested anew."""
        waiting = sorted((self._merit(term, fit), term) for term in shortlist)
        while waiting and waiting[-1][0] > _FAILS:
            _, term = waiting.pop()
            merit = self._merit(term, fit)
            if waiting and merit < waiting[-1][0]:
                insort(waiting, (merit, term))
                continue
            new = [part for part in term.parts if part not in chosen]
            rows = self.rows_for([*chosen, *new])
            if merit == _FAILS or not new or not _has_room(len(rows), fit):
                continue
            chosen = [*chosen, *new]
            has_same_rows = len(rows) == len(fit.rows)
            fit = fit.extended(self._design(new)) if has_same_rows else self.fit(chosen)
        return chosen

    def _pruned(self, chosen: list[Term], doubted: Sequence[Term]) -> list[Term]:
        """Less each `doubted` term that the others make needless, as a cause makes its echo."""
        # A product's fit holds its halves, which would seem needless for as long as it stays.
        for term in sorted(doubted, key=lambda term: term.shape != "product"):
            others, rows = [each for each in chosen if each != term], self.rows_for(chosen)
            if len(rows) < FEWEST_ROWS or self._merit(term, self.fit(others, rows=rows)) == _FAILS:
                chosen = others
        return chosen

    def _merit(self, term: Term, fit: Regression) -> float:
        """Higher for a term that would improve the fit more."""
        score, log_share = fit.score(self.terms.tested(term)), self.terms.log_share(term)
        passes = score.log_p - log_share < self._log_entry_level
        return log_share - score.plain_log_p if passes else _FAILS

    def _design(self, terms: Sequence[Term]) -> Array:
        for term in set(terms) - self._columns.keys():
            self._columns[term] = self.terms.fitted(term)
        return np.hstack([self.background[:, :0], *(self._columns[term] for term in terms)])

    @property
    def _log_entry_level(self) -> float:
        """In a wide table it is lower, so that at most about one idle column gets a term."""
        return math.log(min(_ENTRY_LEVEL, 1 / len(self.terms.channels.outcomes)))


def _has_room(rows: int, fit: Regression) -> bool:
    """Whether a regression may grow, if that leaves it so many rows."""
    return rows >= FEWEST_ROWS and fit.span.shape[1] < min(rows / _ROWS_PER_COLUMN, _MOST_COLUMNS)

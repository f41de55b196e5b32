"""Whether a source still informs a target, given the best that all the other columns can do."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array
from teb_deploy.graph.background import Background
from teb_deploy.graph.channels import Outcome
from teb_deploy.graph.regression import ROUNDING, Regression
from teb_deploy.graph.screening import Screen
from teb_deploy.graph.selection import FEWEST_ROWS, Search
from teb_deploy.graph.terms import Term

Aspect = Literal["mean", "spread"]
_SHARES: dict[Aspect, float] = {"mean": 0.9, "spread": 0.1}
"""Of the chance of a false link. Few sources change nothing but the spread."""
_LEAST_CHANCE, _LEAST_SIZE = 0.005, 0.2
"""A straight line may forecast a chance, or an error's size over its mean, below zero."""


class Effect(NamedTuple):
    """What one source does to one aspect of one outcome."""

    source: str
    aspect: Aspect
    log_p: float
    """Corrected for every term, aspect and outcome by which this pair could have been linked."""
    nats: float
    term: Term
    """The strongest."""


def findings(
    target: str, sources: Sequence[str], screen: Screen, background: Background
) -> Iterator[Effect]:
    """For those of the sources that have a term in some forecast of the target."""
    for number, outcome in enumerate(screen.terms.channels.outcomes[target]):
        search = Search(screen, outcome, background.for_mean(target), background.blocks)
        if len(search.rows_for([])) < FEWEST_ROWS:
            if number == 0:  # The later outcomes only tell rarer classes apart.
                note(f"{target!r} has under {FEWEST_ROWS} rows to find a direct link in.")
            return
        mean = _Forecast(target, "mean", search, search.choose(sources), background)
        yield from mean.findings(sources)
        if not outcome.is_binary:  # A chance says all that there is to say about a class.
            yield from mean.of_spread(sources).findings(sources)


@dataclass(frozen=True)
class _Forecast:
    target: str
    aspect: Aspect
    search: Search
    chosen: list[Term]
    background: Background

    def findings(self, sources: Sequence[str]) -> Iterator[Effect]:
        for source in sources:
            if own := self.search.terms.reading(source, self.chosen):
                yield self._test(source, own)

    def of_spread(self, sources: Sequence[str]) -> "_Forecast":
        """The forecast of the size of this one's errors."""
        search, rows = self.search, self.search.rows_for(self.chosen)
        fit = search.fit(self.chosen, self._safeguards(self.chosen, rows))
        sizes = np.full(len(search.outcome.values), np.nan)
        sizes[rows] = np.abs(fit.errors) / max(np.abs(fit.errors).mean(), ROUNDING)
        # The spread of a count or a flow follows its mean, whichever columns have set that.
        known = np.hstack([self.background.for_spread(self.target, sizes), self._bent(fit)])
        spread = Search(search.screen, Outcome(sizes, search.outcome.weight), known, search.blocks)
        return _Forecast(self.target, "spread", spread, spread.choose(sources), self.background)

    def _test(self, source: str, own: list[Term]) -> Effect:
        """Against a forecast in which the other columns have had the chance to replace it."""
        search, terms = self.search, self.search.terms
        rivals = search.without(source, self.chosen)
        rows = search.rows_for([*rivals, *own])
        tried = terms.in_every_shape(source, own)
        strongest = search.strongest(tried, [term for term in self.chosen if term not in own])
        if len(rows) < FEWEST_ROWS:
            return Effect(source, self.aspect, 0.0, 0.0, strongest)

        safeguards = self._safeguards(rivals, rows)
        blind = search.fit(rivals, safeguards, rows=rows)
        informed = search.fit([*rivals, *own], safeguards, rows=rows)
        nats = search.outcome.weight * (self._entropy(blind) - self._entropy(informed))

        def corrected_log_p(term: Term) -> float:
            columns = terms.tested(term)
            slow_part = self.background.slow_part(columns, terms.is_known(term))
            score = blind.score(columns, beside=slow_part)
            return score.log_p - terms.log_share(term)

        share = _SHARES[self.aspect] / len(terms.channels.outcomes[self.target])
        log_p = min(map(corrected_log_p, tried)) - math.log(share)
        return Effect(source, self.aspect, min(log_p, 0.0), max(nats, 0.0), strongest)

    def _safeguards(self, terms: Sequence[Term], rows: Array) -> Array:
        """Columns for what these terms may have missed of the values that they read."""
        faint = self.background.faint_lags(self.target, terms, len(rows))
        return np.hstack([faint, self._bent(self.search.fit(terms, rows=rows))])

    def _bent(self, fit: Regression) -> Array:
        """Any curve of a forecast. Causes may add up first and saturate then, as in a chance."""
        forecast = self._forecast(fit)
        on_all_rows = np.full(len(self.search.outcome.values), forecast.mean())
        on_all_rows[fit.rows] = forecast
        return self.search.terms.fine_curve(on_all_rows)

    def _forecast(self, fit: Regression) -> Array:
        return self.search.outcome.values[fit.rows] - fit.errors

    def _entropy(self, fit: Regression) -> float:
        """In nats a row, up to a constant. A law that is twice as wide has ln 2 more."""
        # Every column of a regression shrinks its errors a little by luck, which is undone.
        luck = math.sqrt(len(fit.rows) / max(fit.freedom, 1))
        if self.aspect == "spread":
            sizes = self._forecast(fit).clip(min=_LEAST_SIZE)
            return float(np.log(luck * sizes / sizes.mean()).mean())
        errors = luck * fit.errors
        if self.search.outcome.is_binary:
            happened = self.search.outcome.values[fit.rows] == 1
            chance_of_that = 1 - np.where(happened, errors, -errors)
            return -float(np.log(chance_of_that.clip(_LEAST_CHANCE, 1)).mean())
        return math.log(max(np.abs(errors).mean(), ROUNDING))

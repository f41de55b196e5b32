"""Which lags a model reads: the newest few, and those further back that the rows point to.

All the members share this choice, so a lag must both stand out and then help on held-out folds.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri

from teb_deploy.data.cleaning.pauses import DAY, WEEK, YEAR
from teb_deploy.data.dynamics import autocovariance
from teb_deploy.data.least_squares import held_out_errors
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import typical_length
from teb_deploy.data.windows import later_values
from teb_deploy.evidence.leftover import FARTHEST_LAG
from teb_deploy.evidence.means import beats, nats_saved
from teb_deploy.nn.scaling import StoredScaling
from teb_deploy.nn.table.features import BlindFeatures, Lags
from teb_deploy.nn.table.members import compressed, probe_leads
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.series import PERIODS
from teb_deploy.nn.table.standard import Standardiser
from teb_deploy.nn.table.terms import ColumnTerms, SeasonTerms, season_lags
from teb_deploy.schema import Schema
from teb_deploy.train.series.synthetic import ROWS_OF_A_DAY
from teb_deploy.train.table.rows.examples import recall
from teb_deploy.train.table.rows.folds import Folds
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.start.survey import (
    Survey,
    start_blind_features,
    start_column_terms,
    start_memory,
)

_FEWEST_ROWS = 100
_SHORTEST_PERIOD = 4
_TIMES_SEEN = 2.5
"""A series must be this many times as long as any lag that is read from it."""
_RIDGE = 1e-4
_MOST_RECENT_TERMS = 128


@torch.no_grad()
def choose_lags(recording: Recording, schema: Schema, scaling: StoredScaling, newest: int) -> Lags:
    """The `newest` lags, and any others within `schema.history`."""
    recent = tuple(range(newest))
    lags = Lags(target=recent, source=recent if schema.source else ())
    if schema.history <= newest:
        return lags
    search = _Search(recording[-TABLES.search_rows :], schema, scaling, lags)
    if len(search.rows) < _FEWEST_ROWS:
        return lags
    seasons, fit = search.seasons()
    likely = search.likely_periods(seasons)
    # What the baseline may know is searched first, or a source would be credited with its echo.
    roles = [role for role in ("given", "target", "source") if role in schema.signals]
    if schema.target.size == 1:  # A lone target's own distant past is left to its seasons.
        roles.remove("target")
    room = max(min(TABLES.most_lags, TABLES.most_terms // schema.lag_width) - newest, 0)
    older = [*dict.fromkeys(lag for role in roles for lag in search.older_lags(fit, role))][:room]
    target = tuple(sorted({*recent, *older}))
    return Lags(target, target if schema.source else (), seasons, likely)


def history_for(lags: Lags, recording: Recording, horizon: int, longest: int) -> int:
    """The rows that these lags need, with as many past seasons as the series can teach."""
    needs, affordable = [max(lags.target) + 1], typical_length(recording) / _TIMES_SEEN
    for period in lags.seasons:
        first, *others = season_lags(period, longest, horizon)
        needs.append(2 + max([first, *(lag for lag in others if lag <= affordable)]))
    return max(needs)


class _Fit(NamedTuple):
    """Plain regressions of a few targets at a few leads, in recent sizes of a step."""

    terms: Array
    """(targets, leads, rows, terms)."""
    errors: Array
    """(targets, leads, rows): of each row's forecast from the other folds."""

    def gains_over(self, holder: "_Fit") -> Array:
        """By row, less what is not worth a longer history."""
        errors = (each.errors.reshape(-1, each.errors.shape[2]).T for each in (self, holder))
        return nats_saved(*errors) - TABLES.negligible_gain


class _Search:
    def __init__(
        self, recording: Recording, schema: Schema, scaling: StoredScaling, lags: Lags
    ) -> None:
        self.schema, self.lags, self.survey = schema, lags, Survey(recording, schema, scaling)
        self.longest_lag = min(schema.history - 1, int(typical_length(recording) / _TIMES_SEEN))
        self.leads = probe_leads(schema.horizon)
        self.targets = self._searched_targets()
        self.first_gains: dict[int, Array] = {}
        """By candidate period, what it gains on each row as the only season."""
        memory = Memory(schema)
        start_memory(memory, self.survey)
        past, self.turns = recall(memory, recording), memory.turns

        future = later_values(recording, np.arange(len(recording)), schema.horizon, self.leads)
        is_known = np.isfinite(future[..., self.targets]).all((1, 2))
        self.rows = np.flatnonzero(past.is_ready.numpy() & is_known)
        self.future, self.fold = future[self.rows], Folds.of(recording, 1).fold[self.rows]
        self.view = Standardiser(scaling, schema)(past.take(torch.as_tensor(self.rows)))

    def _searched_targets(self) -> slice | Array:
        """The first few. In a wide table, where a source may reach only a few channels, they are
        those whose steps follow an older lag of it most clearly, each at a different lag.
        """
        lags = self._older_range()
        if not (self.schema.is_wide and self.schema.source and len(lags)):
            return slice(TABLES.search_targets)
        terms = ColumnTerms(self.schema.source, self.lags.source, self.schema.horizon)
        start_column_terms(terms, "source", self.survey)
        news = self._news(terms, "source")
        steps = self.survey.steps(self.survey.standard["target"])
        next_steps = _tamed(np.nan_to_num(np.roll(steps, -1, 0)))
        standing = np.array([abs(_standing(each, news, lags)).max(1) for each in next_steps.T])
        clearest_first = np.argsort(-standing.max(1))
        _, first_at_each_lag = np.unique(standing.argmax(1)[clearest_first], return_index=True)
        return clearest_first[np.sort(first_at_each_lag)[: TABLES.search_targets]]

    def _older_range(self) -> Array:
        return np.arange(len(self.lags.target), min(FARTHEST_LAG, self.longest_lag) + 1)

    def seasons(self) -> tuple[tuple[int, ...], _Fit]:
        """The best of the candidate periods in turn, for as long as one clearly helps."""
        found, fit = list[int](), self._first_fit()
        while len(found) < TABLES.most_seasons:
            periods = sorted(self._candidate_periods(fit) - {*found})
            tried = {period: self._with(fit, self._season_terms(period)) for period in periods}
            gains = {period: each.gains_over(fit) for period, each in tried.items()}
            self.first_gains = self.first_gains or gains
            best = max(gains, key=lambda period: gains[period].mean(), default=None)
            if best is None or not beats(gains[best]):
                break
            found.append(best)
            fit = tried[best]
        return tuple(found), fit

    def likely_periods(self, seasons: tuple[int, ...]) -> tuple[int, ...]:
        """The clock's day and week unless the rows speak against them, and whatever they favour."""
        gains, schema = self.first_gains, self.schema
        by_clock = [n for n in self._rows_of(DAY, WEEK) if n not in gains or not beats(-gains[n])]
        best = max(gains, key=lambda period: gains[period].mean(), default=None)
        periods = [*by_clock[:1], *seasons, *([best] if best and gains[best].mean() > 0 else [])]
        # A table without dates may still have a day, and then most likely has a week.
        days_in_week = round(WEEK / DAY)
        weeks = [days_in_week * period for period in periods if period in ROWS_OF_A_DAY]
        periods += [*by_clock, *weeks]
        likely: list[int] = []
        for period in periods:
            is_repeat = any(period % each == 0 and period != days_in_week * each for each in likely)
            if not is_repeat and season_lags(period, schema.history, schema.horizon):
                likely.append(period)
        return tuple(likely[:PERIODS])

    def _rows_of(self, *cycles: float) -> list[int]:
        """Those of these cycles, in seconds, that last several rows."""
        step = self.schema.step_seconds
        periods = (round(seconds / step) for seconds in cycles) if step else ()
        return [period for period in periods if period >= _SHORTEST_PERIOD]

    def older_lags(self, fit: _Fit, role: str) -> list[int]:
        """Those at which a role's column, or its size, correlates with what is unexplained.

        The clearest come first.
        """
        schema, newest, lags = self.schema, len(self.lags.target), self._older_range()
        if not len(lags):
            return []
        terms = ColumnTerms(schema.signals[role], self.lags.target, schema.horizon)
        start_column_terms(terms, role, self.survey)
        # The recent lags are fitted first, or a smooth column's would echo at every older one.
        recent = terms(self.view.roles[role])[:, :_MOST_RECENT_TERMS].numpy()
        fit = self._with(_Fit(fit.terms[:, :1], fit.errors[:, :1]), recent)

        news = self._news(terms, role)
        standing = np.max([abs(_standing(each, news, lags)) for each in self._by_row(fit).T], 0)
        # Nearer lags are likelier, and so get more of the chance of a false find.
        # A wide table's searched targets are the pick of them all, so they all count as tried.
        tried = schema.target.size if schema.is_wide else len(fit.errors)
        shares = 1 / (lags + 1) / (1 / (lags + 1)).sum() / (2 * news.shape[1] * tried)
        excess = standing.max(1) + ndtri(TABLES.false_lag_chance * shares)
        found = np.argsort(-excess)[: min((excess > 0).sum(), TABLES.most_lags - newest)]
        older = news[(self.rows[:, None] - lags[found]).clip(min=0), standing.argmax(1)[found]]
        # They have passed a test already, so it is enough that they are worth the longer history.
        if not len(found) or self._with(fit, older).gains_over(fit).mean() <= 0:
            return []

        # A value that acts on the next row from some lag acts on later rows from nearer ones. A
        # smooth source is read by its steps, which take one more.
        around = (range(lag + 1, lag - schema.horizon, -1) for lag in lags[found].tolist())
        return [lag for each in around for lag in each if newest <= lag <= lags[-1]]

    def _first_fit(self) -> _Fit:
        """From the target's newest lags, its running means, and any calendar."""
        features = BlindFeatures(self.schema, self.lags)
        start_blind_features(features, self.survey)
        blind = features.unnormalised(self.view)
        last = self.view.roles["target"].columns.newest()
        moves = self.turns(torch.as_tensor(self.future) - last) / blind.anchor.spread
        self.size = blind.log_sizes.double().mean(1).exp().numpy().T[self.targets, None]
        self.outcomes = moves.numpy().T[self.targets] / self.size

        shared = np.ones((len(self.rows), 1))
        if features.calendar:
            shared = np.hstack([shared, features.calendar.waves(self.view.time).numpy()])
        nothing = _Fit(np.empty((*self.outcomes.shape, 0)), self.outcomes)
        return self._with(nothing, blind.own.numpy().transpose(2, 0, 1)[self.targets, None], shared)

    def _with(self, fit: _Fit, *more_terms: Array) -> _Fit:
        """Each of `more_terms` broadcasts to (targets, leads, rows, terms)."""
        shape, size = fit.errors.shape, self.size[..., None]
        parts = (np.broadcast_to(each / size, (*shape, each.shape[-1])) for each in more_terms)
        terms = np.concatenate([fit.terms, *parts], 3)
        outcomes = self.outcomes[:, : shape[1], :, None]
        return _Fit(terms, held_out_errors(terms, outcomes, self.fold, _RIDGE)[..., 0])

    def _candidate_periods(self, fit: _Fit) -> set[int]:
        """Where the errors repeat, where the levels do, and the clock's own cycles."""
        schema, periods = self.schema, np.arange(_SHORTEST_PERIOD, self.longest_lag + 1)
        if not len(periods):
            return set()
        of_errors = sum(autocovariance(each) for each in self._by_row(fit).T)
        of_errors = np.pad(of_errors, (0, 3 * self.longest_lag))
        # A season shows at the multiples of its period too, which tells it from a stray peak.
        repeats = of_errors[periods] + of_errors[2 * periods] + of_errors[3 * periods]
        candidates = {periods[of_errors[periods].argmax()], periods[repeats.argmax()]}

        of_levels = autocovariance(np.nan_to_num(self.survey.standard["target"][:, 0]))
        first_trough = int(np.argmax(np.diff(of_levels[: self.longest_lag + 1]) > 0))
        candidates.add(first_trough + of_levels[first_trough : self.longest_lag + 1].argmax())
        candidates.update(self._rows_of(DAY, WEEK, YEAR))
        usable = map(int, candidates.intersection(periods))
        return {period for period in usable if season_lags(period, schema.history, schema.horizon)}

    def _season_terms(self, period: int) -> Array:
        schema = self.schema
        terms = SeasonTerms(schema.target, period, schema.history, schema.horizon, self.leads)
        moves, context, _ = terms(self.view.roles["target"])
        context = context[:, :, None].expand(-1, -1, len(self.leads), -1)
        return torch.cat([moves, context], 1).permute(3, 2, 0, 1)[self.targets].numpy()

    def _news(self, terms: ColumnTerms, role: str) -> Array:
        """For every row, what each channel of that role newly says, and then the size of that."""
        levels = terms.channels(torch.as_tensor(self.survey.standard[role])) - terms.centre
        news = np.where(terms.is_smooth > 0, self.survey.steps(levels.numpy()), levels)
        news = _tamed(np.nan_to_num(news))
        return np.hstack([news, _tamed(abs(news))])

    def _by_row(self, fit: _Fit) -> Array:
        """The first lead's errors: (the recording's rows, targets), with 0 where there is none."""
        by_row = np.zeros((len(self.survey.recording), len(fit.errors)))
        by_row[self.rows] = _tamed(fit.errors[:, 0].T)
        return by_row


def _tamed(values: Array) -> Array:
    """Each column with a mean of 0 and a size of about 1, and with its outliers drawn in."""
    values = values - values.mean(0)
    values = compressed(torch.as_tensor(values / abs(values).mean(0).clip(min=1e-12))).numpy()
    return values - values.mean(0)


def _standing(errors: Array, columns: Array, lags: Array) -> Array:
    """(lags, columns): the correlation of `errors` with earlier values, in standard errors."""
    length = 1 << int(len(errors) + lags[-1]).bit_length()

    def products(first: Array, second: Array) -> Array:
        spectrum = np.fft.rfft(first, length)[:, None] * np.fft.rfft(second, length, 0).conj()
        return np.fft.irfft(spectrum, length, 0)[lags]

    variance = products(np.square(errors), np.square(columns))
    return products(errors, columns) / np.sqrt(variance.clip(min=1e-6))

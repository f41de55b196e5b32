"""The statistic behind the verdict: does the source move the forecast toward what then happens?

This is Clark and West's: the baseline's error times the forecast's move. Mean `gain` is about that
less half the squared move, so a test of it throws most of the evidence away.

A head can also mend a weak baseline, and such a move agrees with its errors though it is no news.
So a move counts only as far as it differs from the one that an idle source gives. A source may in
turn echo the target, so both factors are then cleared of what the target's past, the given columns,
the calendar and the baseline itself say. Where a grid has thinned the target, its past includes the
finer rows that the model does not see.
"""

from typing import NamedTuple

import numpy as np
import torch

from teb_deploy.data.extras import with_extras
from teb_deploy.data.least_squares import residuals, spread
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import first_rows
from teb_deploy.evidence.idle import idle_source
from teb_deploy.evidence.trace import Scorer, Trace, with_source
from teb_deploy.nn.table.calendar import CalendarTerms
from teb_deploy.schema import ModelInfo, Schema

_ROWS_PER_TERM = 8
"""Each term that is cleared costs a row's worth of evidence."""
_MOST_TERMS, _MOST_ROWS = 160, 25_000
"""In one regression. A longer record is cleared a stretch at a time."""
_LAGS, _OTHERS_LAGS, _BENT_LAGS = 16, 3, 3
"""Of the target itself, of the other columns, and of the target for a response that bends."""
_WHOLE_LAGS = 4
"""A source that only echoes the target does tell what a blank of the target was. That helps the
forecast and is still no link, so a row is tested only where so many of those values are there."""
_KNOTS = (0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98)
"""The quantiles at which it may bend. They reach into the tails, where a baseline is weakest."""
_LARGEST_MOVE = 3.0
"""In deviations of the forecast. Past this, one row would outweigh dozens."""
_NEGLIGIBLE_MOVE = 0.02
"""In the same deviations. A member whose moves are this small has learned next to nothing."""
_VARIANCE_OF_A_RANK = 1 / 12
"""That of the uniform distribution. Ties only lessen it."""
_DELAYS = (5, 13, 23, 37)
"""Short, so that slow drift survives them; unrelated to each other, for periodic sources."""


class Agreement(NamedTuple):
    """Frames count as one target."""

    products: Array
    """(rows, leads, targets), whose mean is 0 without a link. Rows that are not tested are NaN."""
    error_share: Array
    """(leads, targets): the most of the products' scatter that luck alone could give.

    Where a source acts on a few rows only, its own effect is most of that scatter, and would hide
    the link. Without one, the outcome's rank is uniform however far the forecast has moved.
    """
    echo_gain: Array
    """(leads, targets): about the nats of those moves that the target's own past explains. A source
    that echoes the target wins them from a weak baseline."""
    idle_gain: float = 0.0
    """The nats that the head gains even with an idle source, by mending its baseline."""
    is_thinned: bool = False
    """Whether the target has finer rows than the model sees, of which the products are cleared."""


def agreement(
    trace: Trace, score: Scorer, info: ModelInfo, recording: Recording, member: Array | None
) -> Agreement:
    """Where several members took turns, `member` says which one forecast each row of the trace."""
    if not info.schema.is_table:
        return Agreement(
            _of_frames(trace, score, info, recording), np.ones((1, 1)), np.zeros((1, 1))
        )
    idle_move, idle_gain = with_source(idle_source(recording, info.schema), trace, score, recording)
    # A head that leans on the source's whole past is thrown far off by an idle one, and mostly one
    # way. The plain difference would then be past the bound on every row, and show nothing. So
    # each is bounded by itself, and the shift that all rows share is taken out.
    news = _bounded(trace.outcomes.move) - _bounded(idle_move)
    agreed = agreement_of(news - news.mean(0), trace, info.schema, recording, member)
    return agreed._replace(idle_gain=max(0.0, float(np.nanmean(idle_gain))))


def agreement_of(
    move: Array, trace: Trace, schema: Schema, recording: Recording, member: Array | None
) -> Agreement:
    """For the part of a table's moves that comes from the source."""
    outcomes, past = trace.outcomes, _Past(recording, schema)
    move = _bounded(move)
    if member is not None:
        move = _evened(move, member)
    products = np.empty(move.shape, np.float32)
    by_luck, explained = np.zeros((2, *move.shape[1:]))
    for rows in np.array_split(np.arange(len(trace.row)), 1 + len(trace.row) // _MOST_ROWS):
        origins = trace.row[rows] - 1
        for target in range(schema.target.size):
            is_fair = past.is_whole(origins, target)
            most = min(is_fair.sum() // _ROWS_PER_TERM, _MOST_TERMS)
            terms = past.terms(origins, target)[:, :most]
            if past.finer is not None:
                terms = np.hstack([terms, _bends(_explained(move[rows, 0, target], terms))])
            shortfalls, moves = _cleared(
                shortfall=np.where(is_fair[:, None], outcomes.shortfall[rows, :, target], np.nan),
                move=move[rows, :, target],
                baseline=outcomes.blind_change[rows, :, target] / past.unit[origins, target, None],
                terms=terms,
            )
            products[rows, :, target] = shortfalls * moves
            variance = np.maximum(
                np.ma.masked_invalid(shortfalls).var(0).filled(0), _VARIANCE_OF_A_RANK
            )
            by_luck[:, target] += variance * np.nansum(moves**2, 0)
            explained[:, target] += np.nansum(move[rows, :, target] ** 2 - moves**2, 0)
    echo_gain = explained / np.isfinite(products).sum(0).clip(min=1) / 2
    scatter = np.nansum(products**2, 0, dtype=float).clip(min=np.finfo(float).tiny)
    error_share = np.sqrt(np.minimum(by_luck, scatter) / scatter)
    return Agreement(products, error_share, echo_gain, is_thinned=past.finer is not None)


def _bounded(move: Array) -> Array:
    return move.clip(-_LARGEST_MOVE, _LARGEST_MOVE)


def _explained(move: Array, terms: Array) -> Array:
    """The part of the moves that is linear in the terms.

    Finer rows can explain nearly all of a move. An outcome's rank then bends along that part, and
    so does a clipped move, so the two would agree even after straight lines were taken out.
    """
    move = np.nan_to_num(move)
    return move - residuals(terms, move[:, None])[:, 0]


def _evened(move: Array, member: Array) -> Array:
    """With each member's moves around zero, and at about the same size.

    The fold in which a weak link shows most is the one whose member saw least of it. That member's
    moves are the smallest, so the best evidence would otherwise count for least. A constant
    part tells nothing, and would be blown up in a member that hardly moves.
    """
    evened, usual = np.empty_like(move), move.std(0) + _NEGLIGIBLE_MOVE
    for number in np.unique(member):
        own = move[member == number]
        evened[member == number] = (own - own.mean(0)) * usual / (own.std(0) + _NEGLIGIBLE_MOVE)
    return evened


def _cleared(shortfall: Array, move: Array, baseline: Array, terms: Array) -> Array:
    """The shortfall and the move, less what the terms and the baseline explain of each.

    They are NaN where the outcome is unknown. All but the terms are (rows, leads).
    """
    is_known = np.isfinite(shortfall)
    together = np.nan_to_num(np.hstack([shortfall, move * is_known, baseline * is_known]))
    if (is_used := is_known.any(1)).any():
        together[is_used] = residuals(terms[is_used], together[is_used])
    shortfall, move, baseline = np.hsplit(together, 3)
    # Each lead has a baseline of its own, so that is cleared apart from the terms.
    direction = baseline / np.linalg.norm(baseline, axis=0).clip(min=np.finfo(float).eps)
    shortfall, move = (each - direction * (direction * each).sum(0) for each in (shortfall, move))
    return np.where(is_known, [shortfall, move], np.nan)


class _Past:
    """What is known without the source, as terms of a regression. The likeliest come first."""

    def __init__(self, recording: Recording, schema: Schema) -> None:
        self.schema = schema
        self.extras = with_extras(recording, schema).values
        self.blank_sources = np.isnan(recording.values["source"].sum(1, keepdims=True))
        self.blank_targets = np.isnan(recording.values["target"])
        self.blank_given = np.isnan(recording.values.get("given", self.blank_targets[:, :0])).any(1)
        self.first_row = first_rows(recording)
        target_centre, self.unit = _series_units(recording, "target")
        self.finer = recording.finer_target
        """(rows, targets, lengths), in those units; see `teb_deploy.data.cleaning.finer_rows`."""
        if self.finer is not None:
            self.finer = (self.finer - target_centre[..., None]) / self.unit[..., None]
            self.finer = np.nan_to_num(self.finer)
        self.values: dict[str, Array] = {}
        """Each role in its series' units, with a blank at its mean."""
        for role in schema.without_source().signals:
            centre, unit = _series_units(recording, role)
            self.values[role] = np.nan_to_num((recording.values[role] - centre) / unit)

    def terms(self, rows: Array, target: int) -> Array:
        own = self._lags(self.values["target"][:, target], rows, _LAGS)
        others = np.delete(self.values["target"], target, 1)[:, :_MOST_TERMS]
        given = self.values.get("given", others[:, :0])
        parts = [own[:, :_BENT_LAGS], *self._finer(rows, target), self.blank_sources[rows]]
        parts += self._calendar(rows)
        parts += [self._lags(given, rows, _OTHERS_LAGS), *self._given_ahead(rows)]
        parts += [_bends(own[:, lag]) for lag in range(_BENT_LAGS)]
        parts += [_bends(column) for column in given[rows].T]
        parts += [
            own[:, _BENT_LAGS:],
            own[:, :1] * own[:, 1:_BENT_LAGS],
            _bends(own[:, 0] - own[:, 1]),
        ]
        return np.hstack([*parts, self._lags(others, rows, _OTHERS_LAGS)], dtype=float)

    def is_whole(self, rows: Array, target: int) -> Array:
        """Whether the target and the given columns have had no blank of late."""
        is_blank = self.blank_targets[:, target] | self.blank_given
        return np.asarray(~self._lags(is_blank, rows, _WHOLE_LAGS).any(1))

    def _lags(self, values: Array, rows: Array, count: int) -> Array:
        earlier = np.maximum(rows[:, None] - np.arange(count), self.first_row[rows, None])
        return values[earlier].reshape(len(rows), -1)

    def _finer(self, rows: Array, target: int) -> list[Array]:
        """The target's own, a response that bends to its last reading, and the others' last."""
        if self.finer is None:
            return []
        own, last_of_others = self.finer[rows, target], np.delete(self.finer[rows, :, 0], target, 1)
        return [own, _bends(own[:, 0]), last_of_others[:, :_LAGS]]

    def _calendar(self, rows: Array) -> list[Array]:
        if not self.schema.calendar:
            return []
        return [CalendarTerms(self.schema)(torch.tensor(self.extras["time"][rows])).numpy()]

    def _given_ahead(self, rows: Array) -> list[Array]:
        is_given = [role == "given" for role, _ in self.schema.ahead_columns]
        if not any(is_given):
            return []
        return [np.nan_to_num(self.extras["ahead"][rows][..., is_given]).reshape(len(rows), -1)]


def _series_units(recording: Recording, role: str) -> tuple[Array, Array]:
    """For each value, the mean and the spread of its column. A long series has its own."""
    values = recording.values[role]
    groups = [rows for _, rows in recording.rows_by_series()]
    if min(map(len, groups)) < _ROWS_PER_TERM * _LAGS:
        groups = [np.arange(len(recording))]
    centre, unit = np.empty(values.shape), np.empty(values.shape)
    for rows in groups:
        own = np.ma.masked_invalid(values[rows])
        centre[rows], unit[rows] = own.mean(0).filled(0), spread((own - own.mean(0)).filled(0))
    return centre, unit


def _bends(values: Array) -> Array:
    """With the values themselves, these make any broken line that bends at the knots."""
    return np.maximum(values[:, None] - np.quantile(values, _KNOTS), 0)


def _of_frames(trace: Trace, score: Scorer, info: ModelInfo, recording: Recording) -> Array:
    """A frame has too many values to regress on, and no middling one. So a move counts only as far
    as it differs from the one that the source gives when it comes too late to be of use.
    """
    source, news = recording.values["source"], trace.outcomes.move
    for delay in _DELAYS:
        delayed = np.roll(source, info.schema.history + delay, 0)
        delayed_move, _ = with_source(delayed, trace, score, recording)
        news = news - delayed_move / len(_DELAYS)
    return np.asarray((trace.outcomes.shortfall * news).sum(2, keepdims=True))

"""One stream's alarms, row by row. `teb_deploy.evidence.thresholds` calibrates their levels.

`no_data`: a column has been blank, or has repeated one value, for too many rows.
`link_lost`: the sources, or one of them, mislead the forecast; see `teb_deploy.monitor.links`.
`unusual`: a CUSUM of a target's surprise is high, or its running mean has left its usual range.
`surge`: `kl` is far above its usual range, or a source's running mean has left its own.

A value that the model rejects as wild or impossible raises one of those two on its own row.

This runs for every row of every stream, on a few numbers, where plain Python is faster than NumPy.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.monitor.links import LinkStates
from teb_deploy.schema import (
    ALARMS,
    LINK_LOST,
    NO_DATA,
    SURGE,
    UNUSUAL,
    Layout,
    Schema,
    Thresholds,
    UsualRange,
    UsualRanges,
)

__all__ = ["ALARMS", "LINK_LOST", "NO_DATA", "SURGE", "UNUSUAL", "AlarmRules", "Alarms", "Scores"]

SURGE_HOLD = 10
"""A surge clears after this many steps in a row below its release level."""
FEWEST_BLANK_ROWS = 3
"""One or two lost samples are a nuisance, and no outage."""
ROWS_TO_RETURN = 64
"""A target that has been out of its range stays in the running means of a model for so long."""
SMOOTHING = 0.1
"""The newest row's weight in a running mean, which so averages over about twenty rows."""

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

Active = dict[str, tuple[str, ...]]


class Scores(NamedTuple):
    """What a model says of one row. NaN is no evidence, and older models lack the later ones."""

    kl: float
    gain: float
    surprises: Sequence[float] = ()
    """By target."""
    rejected: Sequence[float] = ()
    """By column, 1 for a value that was wild or impossible."""
    misses: Sequence[Sequence[float]] = ()
    """See `LinkStates.last_misses`."""
    source_gains: Sequence[float] = ()


def scores_by_row(kl: Array, gain: Array, *others: Array | None) -> Iterable[Scores]:
    """From each of the fields as an array of rows, or None where a model lacks it."""
    later = (repeat(()) if each is None else each.tolist() for each in others)
    return map(Scores, kl.tolist(), gain.tolist(), *later)


def watched_names(layout: Layout, *roles: str) -> tuple[str, ...]:
    """The columns of these roles, or of all. A frame counts as one, under its role's name."""
    signals = layout.signals
    chosen = [role for role in signals if not roles or role in roles]
    return tuple(name for role in chosen for name in signals[role].names or (role,))


def watched_values(layout: Layout, values: Mapping[str, Array]) -> Array:
    """(rows, `watched_names`), from arrays by role. A code for a missing value becomes NaN."""
    parts = []
    for role, signal in layout.signals.items():
        part = values[role].reshape(-1, signal.size)
        if not signal.columns:
            with np.errstate(invalid="ignore"):
                part = (part * _uneven_weights(signal.size)).mean(1, keepdims=True)
        elif any(column.missing for column in signal.columns):
            is_code = [np.isin(part[:, at], c.missing) for at, c in enumerate(signal.columns)]
            part = np.where(np.transpose(is_code), np.nan, part)
        parts.append(part)
    return np.concatenate(parts, 1)


@cache
def _uneven_weights(size: int) -> Array:
    """Under these, a frame's mean changes even when a shape in it only moves."""
    return 0.5 + np.arange(size) * _GOLDEN_RATIO % 1


class AlarmRules:
    """A model's thresholds beside its columns' names: what all of its streams share."""

    def __init__(self, schema: Schema, thresholds: Thresholds) -> None:
        self.thresholds, self.history = thresholds, schema.recent or schema.history
        self.screens_values = schema.recent is not None
        self.rows_to_return = max(self.history, ROWS_TO_RETURN if self.screens_values else 0)
        self.names = watched_names(schema)
        self.sources = watched_names(schema, "source")
        self.targets = watched_names(schema, "target")
        self.first_target = len(self.sources)
        self.resting = thresholds.resting_values or ((),) * len(self.names)
        self._schema = schema
        self._reads_values = bool(thresholds.blank_rows or thresholds.usual_ranges)
        self._roles = tuple(schema.signals)
        self._takes_values_as_they_are = all(
            signal.columns and not any(column.missing for column in signal.columns)
            for signal in schema.signals.values()
        )

    def values(self, by_role: Mapping[str, Array]) -> Iterable[Sequence[float]]:
        """For each row, the `values` that `Alarms.update` takes."""
        return watched_values(self._schema, by_role).tolist() if self._reads_values else repeat(())

    def values_of_row(self, by_role: Mapping[str, Array]) -> Sequence[float]:
        """The same for one row, which seldom needs NumPy."""
        if self._takes_values_as_they_are:
            return [value for role in self._roles for value in by_role[role].tolist()]
        return next(iter(self.values(by_role)))


@dataclass(slots=True)
class Alarms:
    """One stream's alarm state. Its lists are made at the first row that needs them."""

    links: LinkStates = field(default_factory=LinkStates)
    surge_left: int = 0
    """The calm steps that a surge still needs in order to clear."""
    last_values: list[float | None] = field(default_factory=list)
    """By column; None is blank."""
    repeats: list[int] = field(default_factory=list)
    """By column, for how many rows it has been as it is now."""
    surprise_cusums: list[float] = field(default_factory=list)
    is_surprising: list[bool] = field(default_factory=list)
    """These two go by target."""
    running_means: list[float | None] = field(default_factory=list)
    is_outside: list[bool] = field(default_factory=list)
    """These two go by source, and then by target."""
    settling: int = 0
    """For how many more rows the forecasts rest on values that were dead, wild or out of range."""
    active: Active = field(default_factory=dict)
    """Each alarm in force, gravest first, with its columns. It is replaced only when it changes."""

    def under(self, thresholds: Thresholds) -> "Alarms":
        """A copy for other thresholds on the same columns, less what those do not watch."""
        kept = Alarms(surge_left=self.surge_left, settling=self.settling)
        if thresholds.link_lost is not None:
            kept.links = self.links.under(thresholds)
        if thresholds.blank_rows:
            kept.last_values, kept.repeats = self.last_values.copy(), self.repeats.copy()
        if thresholds.surprise:
            kept.surprise_cusums = self.surprise_cusums.copy()
            kept.is_surprising = self.is_surprising.copy()
        if thresholds.usual_ranges:
            kept.running_means, kept.is_outside = self.running_means.copy(), self.is_outside.copy()
        kept.active = {name: own for name, own in self.active.items() if name in thresholds.armed}
        return kept

    def update(
        self,
        rules: AlarmRules,
        scores: Scores,
        values: Sequence[float] = (),
        series: str | None = None,
    ) -> Active:
        """Take one row's scores and values, and give `active`.

        The values are judged first. A column that is dead, out of range or rejected is named, and
        silences the scores that it would mislead.
        """
        thresholds, wild = rules.thresholds, tuple(compress(rules.names, scores.rejected))
        if None in self.last_values and self._rests_on_a_guess(thresholds):
            scores = scores._replace(gain=math.nan, surprises=[math.nan] * len(scores.surprises))
        dead = self._dead_columns(rules, values) if thresholds.blank_rows else ()
        ranges = thresholds.series_ranges.get(series or "") or thresholds.usual_ranges
        if thresholds.usual_ranges:
            self._follow_ranges(ranges, values)
        if dead or wild or self.settling or True in self.is_outside:
            scores = self._silenced(rules, scores, dead, wild)

        if thresholds.surprise:
            self._follow_surprises(thresholds, scores.surprises)
        if thresholds.link_lost is not None and not math.isnan(scores.gain):
            self.links.update(thresholds, scores.gain, scores.source_gains, scores.misses)
        self._follow_surge(thresholds, scores.kl)

        is_off = True in self.is_outside or True in self.is_surprising or self.links.is_lost
        if self.active or dead or wild or is_off or self.surge_left:
            self._name_alarms(rules, ranges, dead, wild)
        return self.active

    def _silenced(
        self, rules: AlarmRules, scores: Scores, dead: tuple[str, ...], wild: tuple[str, ...]
    ) -> Scores:
        """The scores that still count during a fault of some column, or soon after one."""
        kl, gain, surprises = scores.kl, scores.gain, scores.surprises
        is_outside = True in self.is_outside[rules.first_target :]
        if rules.screens_values and (wild or self.settling):
            # The column at fault has been named, and `kl` would go on to blame every source.
            kl = math.nan
        if wild:
            surprises = [math.nan] * len(surprises)
        if dead or is_outside or wild:
            # Neither forecast was trained on such rows, so `gain` says nothing of the link.
            settling = rules.rows_to_return if is_outside else rules.history
            self.settling, gain = max(settling, self.settling - 1), math.nan
            if is_outside or self._has_frozen_target(rules, dead):
                # The fault began before it was noticed, and was held against the source meanwhile.
                self.links = LinkStates()
        elif self.settling:
            # The fault is over, but forecasts are poor until its rows have left their window.
            self.settling -= 1
            surprises, gain = [0.0] * len(surprises), math.nan
        return scores._replace(kl=kl, gain=gain, surprises=surprises)

    def _rests_on_a_guess(self, thresholds: Thresholds) -> bool:
        """Whether the last row had a stray blank or an outage, which a table's model fills in.

        A miss may then be the guess's fault. The later rows of a routine gap still count, or a
        table whose columns come at several rates could never raise an alarm.
        """
        columns = zip(self.last_values, self.repeats, thresholds.blank_rows, strict=False)
        return any(
            value is None and not FEWEST_BLANK_ROWS <= rows < limit
            for value, rows, limit in columns
        )

    def _dead_columns(self, rules: AlarmRules, values: Sequence[float]) -> tuple[str, ...]:
        if not self.repeats:
            self.last_values, self.repeats = [None] * len(values), [0] * len(values)
        last, repeats, thresholds = self.last_values, self.repeats, rules.thresholds
        dead: tuple[str, ...] = ()
        for at, number in enumerate(values):
            value = number if math.isfinite(number) else None
            if value != last[at]:
                last[at], repeats[at] = value, 1
                if value is not None:
                    continue
            else:
                repeats[at] += 1
            limit = (thresholds.blank_rows if value is None else thresholds.frozen_rows)[at]
            if limit is not None and repeats[at] >= limit and value not in rules.resting[at]:
                dead += (rules.names[at],)
        return dead

    def _has_frozen_target(self, rules: AlarmRules, dead: tuple[str, ...]) -> bool:
        targets = zip(rules.targets, self.last_values[rules.first_target :], strict=False)
        return any(name in dead and value is not None for name, value in targets)

    def _follow_ranges(self, ranges: Sequence[UsualRange | None], values: Sequence[float]) -> None:
        if not self.running_means:
            self.running_means, self.is_outside = [None] * len(ranges), [False] * len(ranges)
        means, is_outside = self.running_means, self.is_outside
        for at, usual in enumerate(ranges):
            if usual is None:
                means[at], is_outside[at] = None, False
            elif math.isfinite(value := values[at]):
                start, least, most, raising, clearing = usual.levels
                mean = means[at]
                if mean is None:
                    mean = start
                value = least if value < least else most if value > most else value
                means[at] = mean = mean + SMOOTHING * (value - mean)
                low, high = clearing if is_outside[at] else raising
                is_outside[at] = not low <= mean <= high

    def _follow_surprises(self, thresholds: Thresholds, surprises: Sequence[float]) -> None:
        if not self.surprise_cusums:
            count = len(thresholds.surprise)
            self.surprise_cusums, self.is_surprising = [0.0] * count, [False] * count
        cusums, is_surprising = self.surprise_cusums, self.is_surprising
        for at, surprise in enumerate(surprises):
            cusum = cusums[at] + surprise - thresholds.surprise_allowance[at]
            if cusum <= 0:
                cusums[at], is_surprising[at] = 0.0, False
            elif cusum >= thresholds.surprise[at]:
                cusums[at], is_surprising[at] = thresholds.surprise[at], True
            elif not math.isnan(cusum):
                cusums[at] = cusum

    def _follow_surge(self, thresholds: Thresholds, kl: float) -> None:
        if kl >= (thresholds.surge_release if self.surge_left else thresholds.surge):
            self.surge_left = SURGE_HOLD
        elif self.surge_left and not math.isnan(kl):
            self.surge_left -= 1

    def _name_alarms(
        self, rules: AlarmRules, ranges: UsualRanges, dead: tuple[str, ...], wild: tuple[str, ...]
    ) -> None:
        unusual = {
            *wild,
            *compress(rules.targets, self.is_outside[rules.first_target :]),
            *compress(rules.targets, self.is_surprising),
        }
        strayed = {*compress(rules.sources, self.is_outside), *wild} - {*rules.targets}
        surging = strayed or (rules.sources if self.surge_left else ())
        names = self._worst_first(rules, ranges, wild) if rules.screens_values else rules.names
        gravest_first = {
            NO_DATA: dead,
            LINK_LOST: self.links.blamed(rules.sources),
            UNUSUAL: tuple(name for name in names if name in unusual and name in rules.targets),
            SURGE: tuple(name for name in names if name in surging),
        }
        active = {alarm: columns for alarm, columns in gravest_first.items() if columns}
        if active != self.active:
            self.active = active

    def _worst_first(
        self, rules: AlarmRules, ranges: UsualRanges, wild: tuple[str, ...]
    ) -> list[str]:
        """All the columns: wild ones first, and then by how far they have gone toward an alarm."""
        blame = {name: math.inf if name in wild else 0.0 for name in rules.names}
        for name, usual, mean in zip(rules.names, ranges, self.running_means, strict=False):
            if usual is not None and mean is not None:
                blame[name] += usual.distance(mean)
        levels = rules.thresholds.surprise
        for name, cusum, level in zip(rules.targets, self.surprise_cusums, levels, strict=False):
            blame[name] += cusum / level
        return sorted(blame, key=blame.__getitem__, reverse=True)

"""The alarms that a monitor raises on some rows, as episodes.

An exported model is simply run as one. While thresholds are being set, there is only a trace.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names, watched_values
from teb_deploy.answers.alarms.lanes import by_array, follow_rows
from teb_deploy.answers.alarms.links import LinkScores
from teb_deploy.answers.alarms.names import Active, active_by_row
from teb_deploy.answers.alarms.rules import AlarmRules, Observed
from teb_deploy.answers.alarms.state import state_size
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import Windows
from teb_deploy.evidence.trace import Trace
from teb_deploy.monitor.monitor import Monitor
from teb_deploy.runtime.model import Model
from teb_deploy.schema import GRAVEST_FIRST, LINK_LOST, Schema, Thresholds

_FORECASTS_AT_ONCE = 100_000
"""Rows times leads times targets. A monitor's readings hold them all, so it is run in parts."""


@dataclass(frozen=True)
class AlarmFigures:
    """What one alarm did in a replay."""

    armed: bool
    episodes: int = 0
    share: float = 0.0
    """Of the rows, on which it was in force, whether or not a graver one was too."""
    columns: tuple[str, ...] = ()
    """Those that it named; see `Replay.named_by`."""


@dataclass(frozen=True)
class LinkLostFigures(AlarmFigures):
    armed_sources: tuple[str, ...] = ()
    """Those of several sources whose own links it follows."""


@dataclass(frozen=True)
class ReplayedEpisode:
    """One alarm of one series, from its raising to its clearing."""

    series: str
    rows: range
    """Its rows in the recording, from 0."""
    columns: tuple[str, ...]
    """All that it named, the longest named first."""
    has_cleared: bool


@dataclass(frozen=True)
class Replay:
    rows: int
    """How many were replayed."""
    episodes: dict[str, list[ReplayedEpisode]]
    """By armed alarm, in the order of the rows."""
    armed_sources: tuple[str, ...]

    def rows_in_force(self, alarm: str) -> int:
        return sum(len(episode.rows) for episode in self.episodes[alarm])

    def naming(self, column: str, alarm: str | None = None) -> list[ReplayedEpisode]:
        """The episodes of that alarm, or of any, that named the column."""
        chosen = (own for name, own in self.episodes.items() if alarm in (None, name))
        return [episode for episode in chain.from_iterable(chosen) if column in episode.columns]

    def named_by(self, alarm: str) -> tuple[str, ...]:
        """The columns of its episodes, with those of the longest episodes first."""
        episodes = sorted(self.episodes.get(alarm, ()), key=lambda each: -len(each.rows))
        return tuple(dict.fromkeys(name for each in episodes for name in each.columns))

    def figures(self) -> dict[str, AlarmFigures]:
        """For every alarm, gravest first."""
        figures = dict.fromkeys(GRAVEST_FIRST, AlarmFigures(armed=False))
        for alarm, episodes in self.episodes.items():
            share = self.rows_in_force(alarm) / self.rows
            figures[alarm] = AlarmFigures(True, len(episodes), share, self.named_by(alarm))
        if self.armed_sources:
            own = vars(figures[LINK_LOST])
            figures[LINK_LOST] = LinkLostFigures(**own, armed_sources=self.armed_sources)
        return figures


def monitored_alarms(model: Model, recording: Recording) -> Replay:
    """`recording` has the values as they came, since a monitor cannot know that one is wild."""
    monitor, rows = Monitor(model), model.extras.added_to(recording)
    at_once = math.ceil(_FORECASTS_AT_ONCE / math.prod(model.schema.forecast_shape))
    parts = (rows[start : start + at_once] for start in range(0, len(rows), at_once))
    read = [active for part in parts for active in monitor.run(part).alarms]
    # Nobody reads a monitor on an absent row, so the last reading stands through a pause.
    active = [read[at] for at in (recording.is_own().cumsum() - 1).tolist()]
    by_series = [
        (name, slice(int(own[0]), int(own[-1]) + 1)) for name, own in recording.rows_by_series()
    ]
    return _as_episodes(active, by_series, model.schema, model.info.thresholds)


def replay_alarms(trace: Trace, thresholds: Thresholds, recording: Recording) -> Replay:
    """Each series has its own monitor. Rows that the trace did not score have values alone."""
    schema, by_series = trace.forecast.info.schema, [*_rows_after_training(trace, recording)]
    rows = np.concatenate([np.arange(own.start, own.stop) for _, own in by_series])
    lengths = [own.stop - own.start for _, own in by_series]
    is_first = np.isin(rows, [own.start for _, own in by_series])
    evidence = by_array(lambda values: values[rows], _evidence(trace, thresholds, recording))
    if schema.known_series:
        numbers = [float(schema.series_number(name)) for name, _ in by_series]
        evidence = evidence._replace(series=np.repeat(numbers, lengths)[:, None])
    fresh = np.zeros((len(by_series), state_size(schema)), schema.dtype)
    raised, _ = follow_rows(AlarmRules(schema, thresholds), evidence, is_first, fresh)

    # Nobody reads a monitor on an absent row, so the last reading stands through a pause.
    last_read = np.maximum.accumulate(np.arange(len(rows)) * (recording.is_own()[rows] | is_first))
    active = active_by_row(watched_names(schema), *(each[last_read] for each in raised))
    return _as_episodes(active, by_series, schema, thresholds)


def _as_episodes(
    active: list[Active], by_series: list[tuple[str, slice]], schema: Schema, thresholds: Thresholds
) -> Replay:
    """`active` has the alarms on each of the series' rows, one series after another."""
    episodes: dict[str, list[ReplayedEpisode]] = {alarm: [] for alarm in thresholds.armed}
    left = iter(active)
    for name, rows in by_series:
        own = [*islice(left, rows.stop - rows.start)]
        for alarm, found in episodes.items():
            found += _episodes(alarm, own, name, rows)
    return Replay(len(active), episodes, thresholds.armed_sources(schema))


def _evidence(trace: Trace, thresholds: Thresholds, recording: Recording) -> Observed:
    """On all of the recording's rows."""

    def on(rows: Array, scores: Array | None) -> Any:
        return None if scores is None else _by_row(scores, rows, recording)

    # A trace holds the step that forecast each of its rows, which is that of the row before.
    steps, before = trace.forecast, trace.row - 1
    links = LinkScores(on(trace.row, trace.gain[:, None]), on(before, steps.misses))
    if thresholds.source_links and trace.source_misses is not None:
        links = links._replace(
            source_gains=on(trace.row, trace.gain_by_source),
            source_misses=on(trace.row, trace.source_misses),
        )
    schema = steps.info.schema
    values = watched_values(schema, recording.values)
    rejected = np.zeros_like(values) if steps.rejected is None else on(before, steps.rejected)
    # A monitor would have been given the wild values that training left out, and named them.
    screens_values = schema.recent is not None  # Models of formats 1 and 2 do not.
    for column, name in enumerate(watched_names(schema)):
        if name in recording.wild:
            rows = np.isfinite(recording.wild[name])
            values[rows, column] = recording.wild[name][rows]
            rejected[rows, column] = screens_values
    return Observed(
        values=values,
        kl=on(before, trace.kl[:, None]),
        links=links,
        surprises=on(trace.row, trace.surprise),
        rejected=rejected,
        is_start=recording.breaks[:, None],
    )


def _rows_after_training(trace: Trace, recording: Recording) -> Iterator[tuple[str, slice]]:
    """Each series' name and rows, less any at its start that were set aside for training.

    Those are told from an outage by their complete windows, which could have been scored.
    """
    is_scored, is_set_aside = np.zeros((2, len(recording)), bool)
    is_set_aside[Windows.of(recording, trace.forecast.info.schema.warm_up).ends + 1] = True
    is_scored[trace.row] = True
    for name, rows in recording.rows_by_series():
        before_scored = rows[np.cumsum(is_scored[rows]) == 0]
        set_aside = before_scored[is_set_aside[before_scored]]
        start, stop = set_aside[-1] + 1 if len(set_aside) else rows[0], rows[-1] + 1
        if start < stop:
            yield name, slice(int(start), int(stop))


def _episodes(
    alarm: str, active: list[Active], series: str, rows: slice
) -> Iterator[ReplayedEpisode]:
    """From the alarms that were `active` on each of a series' `rows`."""
    start = rows.start
    for is_in_force, run in groupby((each.get(alarm, ()) for each in active), key=bool):
        named = list(run)
        stop = start + len(named)
        if is_in_force:
            columns = tuple(name for name, _ in Counter(chain.from_iterable(named)).most_common())
            yield ReplayedEpisode(series, range(start, stop), columns, has_cleared=stop < rows.stop)
        start = stop


def _by_row(scores: Array, rows: Array, recording: Recording) -> Array:
    """`scores` at `rows` of the recording, and NaN at its others."""
    by_row = np.full((len(recording), *scores.shape[1:]), np.nan)
    by_row[rows] = scores
    return by_row

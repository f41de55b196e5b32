"""The alarms that a monitor would have raised on the scored rows, and on the gaps among them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import Windows
from teb_deploy.evidence.trace import Trace
from teb_deploy.monitor.alarms import Active, AlarmRules, Alarms, scores_by_row
from teb_deploy.schema import GRAVEST_FIRST, LINK_LOST, Thresholds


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
class Episode:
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
    episodes: dict[str, list[Episode]]
    """By armed alarm, in the order of the rows."""
    armed_sources: tuple[str, ...]

    def rows_in_force(self, alarm: str) -> int:
        return sum(len(episode.rows) for episode in self.episodes[alarm])

    def naming(self, column: str, alarm: str | None = None) -> list[Episode]:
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


def replay_alarms(trace: Trace, thresholds: Thresholds, recording: Recording) -> Replay:
    """Each series has its own monitor. Rows that the trace did not score have values alone."""
    rules = AlarmRules(trace.forecast.info.schema, thresholds)
    kl, gain, *others = _scores(trace, thresholds, recording)
    episodes: dict[str, list[Episode]] = {alarm: [] for alarm in thresholds.armed}
    replayed = 0
    for name, rows in _rows_after_training(trace, recording):
        values = rules.values({role: own[rows] for role, own in recording.values.items()})
        scores = scores_by_row(
            kl[rows], gain[rows], *(None if s is None else s[rows] for s in others)
        )
        active = list(map(Alarms().update, repeat(rules), scores, values, repeat(name)))
        # Nobody reads a monitor on an absent row, so the last reading stands through a pause.
        is_own = recording.is_own()[rows]
        active = [active[at] for at in np.maximum.accumulate(np.arange(len(active)) * is_own)]
        for alarm, found in episodes.items():
            found += _episodes(alarm, active, name, rows)
        replayed += rows.stop - rows.start
    return Replay(replayed, episodes, thresholds.armed_sources(trace.forecast.info.schema))


def alarm_figures(
    trace: Trace, thresholds: Thresholds, recording: Recording
) -> dict[str, AlarmFigures]:
    return replay_alarms(trace, thresholds, recording).figures()


def _scores(trace: Trace, thresholds: Thresholds, recording: Recording) -> list[Any]:
    """The fields of `Scores`, each on all of the recording's rows or None."""

    def on(rows: Array, scores: Array | None) -> Array | None:
        return None if scores is None else _by_row(scores, rows, recording)

    # A trace holds the step that forecast each of its rows, which is that of the row before.
    steps, before = trace.forecast, trace.row - 1
    rejected, misses, source_gains = on(before, steps.rejected), on(before, steps.misses), None
    if thresholds.source_links and trace.source_misses is not None:
        source_gains = on(trace.row, trace.gain_by_source)
        if misses is not None:
            misses = np.hstack([misses, _by_row(trace.source_misses, trace.row, recording)])
    return [
        on(before, trace.kl),
        on(trace.row, trace.gain),
        on(trace.row, trace.surprise if thresholds.surprise else None),
        None if rejected is None else np.nan_to_num(rejected),
        misses,
        source_gains,
    ]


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


def _episodes(alarm: str, active: list[Active], series: str, rows: slice) -> Iterator[Episode]:
    """From the alarms that were `active` on each of a series' `rows`."""
    start = rows.start
    for is_in_force, run in groupby((each.get(alarm, ()) for each in active), key=bool):
        named = list(run)
        stop = start + len(named)
        if is_in_force:
            columns = tuple(name for name, _ in Counter(chain.from_iterable(named)).most_common())
            yield Episode(series, range(start, stop), columns, has_cleared=stop < rows.stop)
        start = stop


def _by_row(scores: Array, rows: Array, recording: Recording) -> Array:
    """`scores` at `rows` of the recording, and NaN at its others."""
    by_row = np.full((len(recording), *scores.shape[1:]), np.nan)
    by_row[rows] = scores
    return by_row

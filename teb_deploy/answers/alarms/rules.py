"""One row's effect on the alarms: which scores count, and which columns each alarm names."""

from typing import NamedTuple

import numpy as np

from teb_deploy.answers.alarms.columns import blank_marker, watched_names
from teb_deploy.answers.alarms.links import (
    LINK_PARTS,
    SOURCE_PARTS,
    LinkScores,
    blamed_sources,
    follow_links,
)
from teb_deploy.answers.alarms.state import AlarmState, part_sizes
from teb_deploy.answers.alarms.values import DeadColumns, UsualRanges
from teb_deploy.answers.flags import any_column, is_defined
from teb_deploy.data.recording import Array
from teb_deploy.schema import GRAVEST_FIRST, Schema, Thresholds

SURGE_HOLD = 10
"""A surge clears after this many steps in a row below its release level."""
ROWS_TO_RETURN = 64
"""A target that has been out of its range stays in the running means of a model for so long."""
_BLAME_OF_A_WILD_VALUE = 1e6
"""More than any other column can have."""


class Observed(NamedTuple):
    """One row of each stream, and what a model says of it. A score of NaN is no evidence."""

    values: Array
    """See `watched_values`."""
    kl: Array
    links: LinkScores
    surprises: Array | None = None
    """By target. It is needed where the thresholds have levels for it."""
    rejected: Array | None = None
    """By column, 1 for a value that was wild or impossible. Older models do not tell."""
    series: Array | None = None
    """The graph's input of that name."""
    is_start: Array | None = None
    """Whether the model remembers no row before this one, as in a new stream or after a break."""


class AlarmOutputs(NamedTuple):
    """The file's outputs of these names: (streams, alarms with the gravest first, columns)."""

    alarms: Array
    blame: Array
    """Of the columns that an alarm names, the one with the most comes first."""


class _Faults(NamedTuple):
    """What the values themselves show, by column."""

    is_dead: Array
    is_frozen: Array
    is_outside: Array
    is_wild: Array
    distance: Array
    """How far each running mean has gone toward its bound."""


class AlarmRules:
    """A model's thresholds beside its columns: what all of its streams share."""

    def __init__(self, schema: Schema, thresholds: Thresholds) -> None:
        self.schema, self.thresholds = schema, thresholds
        self._dead = DeadColumns(schema, thresholds) if thresholds.blank_rows else None
        self._ranges = UsualRanges(schema, thresholds) if thresholds.usual_ranges else None
        self._screens_values = schema.recent is not None
        self._history = float(schema.recent or schema.history)
        self._rows_to_return = max(self._history, ROWS_TO_RETURN if self._screens_values else 0)

        names, targets = watched_names(schema), watched_names(schema, "target")
        places, first_target = np.arange(len(names)), len(watched_names(schema, "source"))
        self._is_source = places < first_target
        self._is_target = ~self._is_source & (places < first_target + len(targets))
        self._may_surge = ~np.isin(names, targets)
        # These give each column the number of its source or target, or else the nearest one's.
        self._as_source = places.clip(max=first_target - 1)
        self._as_target = (places - first_target).clip(0, len(targets) - 1)

    def step(self, row: Observed, packed_state: Array) -> tuple[AlarmOutputs, Array]:
        """The alarms in force after this row, and the next state.

        The values are judged first. A column that is dead, out of range or rejected is named, and
        silences the scores that it would mislead.
        """
        before = AlarmState.unpacked(packed_state, self.schema)
        state, faults = self._follow_values(before, row)
        is_wild, is_dead = any_column(faults.is_wild), any_column(faults.is_dead)
        is_target_outside = any_column(faults.is_outside & self._is_target)
        is_target_frozen = any_column(faults.is_frozen & self._is_target)
        has_fault = is_wild | is_dead | is_target_outside
        was_settling = before.settling > 0
        rows_to_settle = np.where(
            is_target_outside, self._rows_to_return, has_fault * self._history
        )
        if row.is_start is not None:
            start_rows = float(self.thresholds.start_rows)
            rows_to_settle = np.maximum(rows_to_settle, row.is_start * start_rows)
        state = state._replace(settling=np.maximum(before.settling - 1, rows_to_settle))
        is_sound = ~is_wild
        if self._dead:
            is_sound = is_sound & ~self._dead.rests_on_a_guess(before)

        if self.thresholds.surprise:
            assert row.surprises is not None
            # A fault may be over, but forecasts are poor until its rows have left their window.
            is_excused = was_settling & ~has_fault
            state = self._follow_surprises(state, row.surprises, is_sound, is_excused)

        if self.thresholds.link_lost is not None:
            # The fault began before it was noticed, and was held against the source meanwhile.
            state = _acquitted(state, is_target_outside | is_target_frozen, row.links)
            # Neither forecast was trained on faulty rows, so `gain` says nothing of the link.
            gain_counts = is_defined(row.links.gain) & is_sound & ~(has_fault | was_settling)
            state = follow_links(state, self.thresholds, row.links, gain_counts)

        kl_counts = is_defined(row.kl)
        if self._screens_values:
            # The column at fault has been named, and `kl` would go on to blame every source.
            kl_counts = kl_counts & ~(is_wild | was_settling)
        state = self._follow_surge(state, row.kl, kl_counts)
        return self._raised(state, faults, row.links), state.packed(self.schema)

    def units(self) -> Array:
        """About the size that matters in each number of a `widened` state."""
        units = {name: np.ones(size) for name, size in part_sizes(self.schema).items()}
        units["last_values"] *= 0  # Any change ends a run.
        units["running_means"] *= self._ranges.narrowest() if self._ranges else 0
        return np.concatenate([*units.values()])

    def _follow_values(self, state: AlarmState, row: Observed) -> tuple[AlarmState, _Faults]:
        values, is_present = row.values, abs(row.values) <= float(np.finfo(self.schema.dtype).max)
        is_dead = is_outside = is_wild = _nowhere(state)
        distance = is_dead * 0.0
        if self._dead:
            state, is_dead = self._dead.follow(state, values, is_present)
        if self._ranges:
            state, distance = self._ranges.follow(state, values, is_present, row.series)
            is_outside = state.is_outside
        if row.rejected is not None:
            is_wild = row.rejected > 0
        return state, _Faults(is_dead, is_dead & is_present, is_outside, is_wild, distance)

    def _follow_surprises(
        self, state: AlarmState, surprises: Array, is_sound: Array, is_excused: Array
    ) -> AlarmState:
        """A row that is excused counts as one with no surprise at all."""
        level = np.array(self.thresholds.surprise)
        allowance = np.array(self.thresholds.surprise_allowance)
        excess = np.where(is_defined(surprises) & is_sound, surprises - allowance, 0)
        cusums = (state.surprise_cusums + np.where(is_excused, -allowance, excess)).clip(0, level)
        is_surprising = ((state.is_surprising > 0) | (cusums >= level)) & (cusums > 0)
        return state._replace(surprise_cusums=cusums, is_surprising=is_surprising)

    def _follow_surge(self, state: AlarmState, kl: Array, counts: Array) -> AlarmState:
        surge = min(self.thresholds.surge, blank_marker(self.schema))
        level = np.where(state.surge_left > 0, float(self.thresholds.surge_release), surge)
        calmer = (state.surge_left - counts).clip(min=0)
        return state._replace(surge_left=np.where(counts & (kl >= level), SURGE_HOLD, calmer))

    def _raised(self, state: AlarmState, faults: _Faults, links: LinkScores) -> AlarmOutputs:
        is_off, blame = faults.is_wild | faults.is_outside, faults.distance
        is_unusual = is_off
        if self.thresholds.surprise:
            is_unusual = is_off | state.is_surprising[:, self._as_target]
            share = state.surprise_cusums / np.array(self.thresholds.surprise)
            blame = blame + share[:, self._as_target] * self._is_target

        # A high `kl` is laid on all the sources, unless some column's own values explain it.
        has_strayed = is_off & self._may_surge
        is_unexplained = (state.surge_left > 0) & ~any_column(has_strayed)
        is_surging = has_strayed | (is_unexplained & self._is_source)

        is_lost = _nowhere(state)
        harm = no_blame = is_lost * 0.0
        if self.thresholds.link_lost is not None and links.source_gains is None:
            is_lost = state.is_link_lost & self._is_source
        elif self.thresholds.link_lost is not None:
            is_lost = blamed_sources(state)[:, self._as_source] & self._is_source
            harm = state.harm[:, self._as_source]

        # Files of formats 1 and 2 keep the order of their columns.
        blame = np.where(faults.is_wild, _BLAME_OF_A_WILD_VALUE, blame)
        blame = blame if self._screens_values else no_blame
        alarms = faults.is_dead, is_lost, is_unusual & self._is_target, is_surging
        blames = no_blame, harm, blame, blame
        shape = -1, len(GRAVEST_FIRST), len(self._is_source)
        return AlarmOutputs(
            np.concatenate(alarms, 1).reshape(*shape),
            np.concatenate(blames, 1).reshape(*shape).astype(self.schema.dtype),
        )


def _acquitted(state: AlarmState, is_acquitted: Array, scores: LinkScores) -> AlarmState:
    parts = LINK_PARTS if scores.source_gains is None else LINK_PARTS + SOURCE_PARTS
    return state._replace(**{p: np.where(is_acquitted, 0, getattr(state, p)) for p in parts})


def _nowhere(state: AlarmState) -> Array:
    """False for each stream and column. It comes from the state, which has the batch's length."""
    return state.repeats < 0

"""The alarms over many rows at once.

Each row depends on the one before, and a sum that gets no evidence never forgets. So the series are
cut into lanes that advance together, each from a guess of its first state. A lane whose guess turns
out wrong runs again. The sums soon forget where they began, so a few rounds settle all of them.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.rules import AlarmOutputs, AlarmRules, Observed
from teb_deploy.answers.alarms.state import widened
from teb_deploy.data.recording import Array
from teb_deploy.schema import GRAVEST_FIRST

_SHORTEST_LANE, _MOST_LANES = 48, 512
"""A round costs a lane's length in calls, and past this width more in arithmetic than in calls."""
_ROUNDS_REMEMBERED = 4
"""How long a lane counts as moving a number. It may have done so only because its guess of another
was wrong. With no memory at all, a flag that is seldom set goes back and forth between guesses."""
_NEGLIGIBLE = 1e-9
"""In each number's units. A running mean gets so near to its right value in about 200 rows."""


def follow_rows(
    rules: AlarmRules, rows: Observed, is_first: Array, first_states: Array
) -> tuple[AlarmOutputs, Array]:
    """The alarms on each row, and each series' last state.

    The rows come series by series, and `is_first` marks where each begins.
    """
    places = np.arange(len(is_first))
    rows_before = places - np.maximum.accumulate(places * is_first)
    starts = np.flatnonzero(rows_before % max(_SHORTEST_LANE, len(places) // _MOST_LANES) == 0)
    lengths, begins_series = np.diff(starts, append=len(places)), is_first[starts]

    shape = len(places), len(GRAVEST_FIRST), len(watched_names(rules.schema))
    raised = AlarmOutputs(np.zeros(shape, bool), np.zeros(shape, rules.schema.dtype))
    guesses = first_states[begins_series.cumsum() - 1]
    ends, unsettled = guesses.copy(), np.arange(len(starts))
    moves: deque[Array] = deque(maxlen=_ROUNDS_REMEMBERED)
    negligible = _NEGLIGIBLE * rules.units()
    while len(unsettled):
        ends[unsettled] = guesses[unsettled]
        for tick in range(lengths[unsettled].max()):
            lanes = unsettled[tick < lengths[unsettled]]
            now = starts[lanes] + tick
            with np.errstate(all="ignore"):
                found, ends[lanes] = rules.step(_taken(rows, now), ends[lanes])
            raised.alarms[now], raised.blame[now] = found
        moves.append(ends != guesses)
        better = _next_guesses(guesses, ends, np.any(moves, 0), begins_series)
        with np.errstate(over="ignore"):
            errors = abs(widened(better, rules.schema) - widened(guesses, rules.schema))
        unsettled = np.flatnonzero((errors > negligible).any(1))
        guesses[unsettled] = better[unsettled]
    return raised, ends[np.roll(begins_series, -1)]


def by_array(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching arrays of some `Observed`."""
    if isinstance(first, tuple):
        return type(first)(
            *(by_array(function, *each) for each in zip(first, *others, strict=True))
        )
    return None if first is None else function(first, *others)


def _taken(rows: Observed, places: Array) -> Observed:
    return by_array(lambda values: values[places], rows)


def _next_guesses(guesses: Array, ends: Array, is_moved: Array, begins_series: Array) -> Array:
    """Each lane starts where the one before it ended.

    A number that a lane has not moved, as in an outage, would probably pass through it with any
    value. So it comes from the last lane that moved it, which saves a round for each one between.
    """
    begins = begins_series[:, None]
    handed_on = np.where(begins, guesses, np.roll(ends, 1, 0))
    is_news = begins | np.roll(is_moved, 1, 0)
    latest = np.maximum.accumulate(is_news * np.arange(len(ends))[:, None])
    return np.take_along_axis(handed_on, latest, 0)

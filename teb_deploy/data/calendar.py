"""The cycles of the calendar that a recording is fine and long enough to show."""

from dataclasses import replace

import numpy as np

from teb_deploy.data.clock import Moments, clock_seconds
from teb_deploy.data.recording import Recording
from teb_deploy.data.schedule import jumps_of
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Cycle

_DAY = 86_400.0
_CYCLES = (
    Cycle("day", _DAY, tuple(range(1, 7))),
    # These reach three a day, so that a weekend can have a shape of its own. Every seventh is a
    # harmonic of the day.
    Cycle("week", 7 * _DAY, tuple(number for number in range(1, 21) if number % 7)),
    Cycle("year", 365.2425 * _DAY, (1, 2)),
)
_LEAST_SEEN = 1.5
"""Cycles that the rows must span. One that is seen only once cannot be told from the
weather of that one year or week, and misleads on the next."""


def cycles_of(recording: Recording) -> tuple[Cycle, ...]:
    if recording.time is None or recording.layout.step_seconds is None:
        raise TebError(
            f"{option('calendar')} needs a column of dates.", f"Name it with {option('time')}."
        )
    cycles = smooth_cycles_of(recording)
    if not cycles:
        raise TebError(
            "These rows are too few or too far apart to show a day, a week or a year.",
            f"Leave out {option('calendar')}.",
        )
    if scheduled := schedule_of(recording, "target"):
        cycles = [scheduled if cycle.name == scheduled.name else cycle for cycle in cycles]
    return tuple(cycles)


def schedule_of(recording: Recording, role: str) -> Cycle | None:
    """The week, or else the day, with the jumps that a role's columns take in it, if any."""
    short = [cycle for cycle in smooth_cycles_of(recording) if cycle.name != "year"]
    if not short or short[0].name != "day":  # Waves can follow any week that has only a row a day.
        return None
    times = clock_seconds(recording.layout.clock, Moments.of(recording))
    jumps = jumps_of(recording, times, short, role)
    return replace(short[-1], jumps=jumps) if jumps else None


def smooth_cycles_of(recording: Recording) -> list[Cycle]:
    """With their harmonics, and without any schedule. Rows without dates have none."""
    step, times = recording.layout.step_seconds, recording.time
    if times is None or step is None:
        return []
    span = np.ptp(times[~np.isnat(times)].astype("datetime64[s]").astype(np.int64))
    cycles = []
    for cycle in _CYCLES:
        # A wave needs two rows to a period.
        harmonics = tuple(
            number for number in cycle.harmonics if cycle.seconds / number >= 2 * step
        )
        if harmonics and span >= _LEAST_SEEN * cycle.seconds:
            cycles.append(Cycle(cycle.name, cycle.seconds, harmonics))
    return cycles

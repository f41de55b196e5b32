"""Which pauses between rows are routine, and whether rows come at a model's rate.

A pause here is the seconds since the row before, and NaN where there is no such row.
`Layout.interrupts` applies what is learned here.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.schema import MONTH, Layout, RoutinePause, whole_months

HOUR, DAY, WEEK, YEAR = 3600.0, 86_400.0, 604_800.0, 31_557_600.0

_NO_ROW_MISSING = 1.5
"""In usual steps. A shorter pause is nearer to one step than to two, as every month is."""
_FEWEST_REPEATS = 3
"""Two outages can be alike by chance."""
_ALIKE = 0.1
"""Pauses are of one kind if their lengths differ by less than this share."""
_LONGEST_HOLIDAY = 2 * DAY
"""What Easter adds to a weekend."""
PAUSES_TO_JUDGE_RATE = 10
_NEARLY_ALL = 0.8
"""An uneven clock has many short and long pauses too, but never this share of either."""
_SINGLE_TICKS = 0.25
"""A clock that has kept a smaller share of its rows is better taken as an uneven one."""
_ON_TICKS = 0.95
"""Of the pauses of an even clock. The rest are left to restarts and to summer time."""
_FIXED_LENGTH = 0.9
"""A larger share of equally long pauses is no calendar's, whose years are alike 3 times in 4."""
_BY_CHANCE = 0.5
"""In usual steps. The quartiles of a schedule's pauses are closer, and those of chance are 1.6."""
_SPARSEST = 30
"""In ticks. Rows that are usually further apart would leave hardly anything but zeros."""


def seconds(times: Array) -> Array:
    """Since 1970; NaN where there is no time."""
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def usual_step(pauses: Array) -> float | None:
    """The median pause, or the tick of an even clock that has lost so many rows as to move that."""
    forward = pauses[pauses > 0]
    if not len(forward):
        return None
    median, tick = float(np.quantile(forward, 0.5, method="lower")), _tick(forward)
    return tick if tick and median > _NO_ROW_MISSING * tick else median


def calendar_step(pauses: Array) -> float | None:
    """The step as a multiple of `MONTH`, if the rows come by calendar months, quarters or years.

    Their pauses differ by days, unlike those of a clock that ticks every 30 days or 13 weeks.
    """
    step = usual_step(pauses)
    if step is None:
        return None
    single = pauses[abs(pauses - step) < step / 2]
    is_fixed = np.mean(abs(single - step) < DAY / 2) > _FIXED_LENGTH
    return None if is_fixed else as_months(float(single.mean()))


def as_months(span: float) -> float | None:
    """The multiple of `MONTH` that lies within a day of so many seconds, if any does."""
    nearest = round(span / MONTH) * MONTH
    return nearest if nearest and abs(nearest - span) < DAY else None


def resolution(pauses: Array) -> float | None:
    """The unit of the clock, if rows come by chance at few of its ticks, as days with a sale do."""
    forward, step = pauses[pauses > 0], usual_step(pauses)
    if step is None or np.ptp(np.quantile(forward, [0.25, 0.75])) < _BY_CHANCE * step:
        return None
    for tick in (MONTH, float(forward.min()), WEEK, DAY, HOUR, 60.0):
        if _are_on_ticks(forward, tick):
            return tick if tick > 1 and _NO_ROW_MISSING < step / tick <= _SPARSEST else None
    return None


def _are_on_ticks(pauses: Array, tick: float) -> bool:
    is_on_tick = abs(pauses / tick - np.round(pauses / tick).clip(min=1)) <= _ALIKE
    return bool(is_on_tick.mean() >= _ON_TICKS)


def _tick(pauses: Array) -> float | None:
    """The shortest common pause, if nearly all the others are whole multiples of it.

    A second does not count, since any clock that shows whole seconds has that tick.
    """
    if len(pauses) < PAUSES_TO_JUDGE_RATE:
        return None
    short = np.quantile(pauses, _SINGLE_TICKS / 2, method="lower")
    single = pauses[abs(pauses - short) <= _ALIKE * short]
    tick = float(np.quantile(single, 0.5, method="lower"))
    is_even = len(single) >= _SINGLE_TICKS * len(pauses) and _are_on_ticks(pauses, tick)
    return tick if is_even and tick > 1 else None


def with_routine(rows: Recording, pauses: Array) -> Layout:
    """The layout under which only the routine pauses of these rows count as one step."""
    step = usual_step(pauses)
    if step is None:
        return rows.layout
    routine: list[RoutinePause] = []
    unexplained = pauses > 0
    if rows.time is not None:
        ends = seconds(rows.time)
        routine = _calendar(pauses, ends, rows.series, step)
        for pause in routine:
            unexplained &= ~pause.covers(pauses, ends)
    longest = _longest_jitter(pauses[unexplained], step, dated=rows.time is not None)
    max_gap = max(_NO_ROW_MISSING, longest / step)
    return replace(rows.layout, step_seconds=step, max_gap=max_gap, routine_pauses=tuple(routine))


def _longest_jitter(pauses: Array, step: float, *, dated: bool) -> float:
    """The longest pause that the unevenness of the clock explains."""
    if _tick(pauses):  # The clock is even, and its longer pauses have lost rows.
        return step
    low, high = np.quantile(pauses, [0.25, 0.75], method="lower")
    fence = high + 3 * (high - low)  # Tukey's, for values that are far out
    # A clock that shows whole seconds writes a step of 1.05 s as 1 s, and now and then as 2 s.
    if dated and np.mean(pauses == step + 1) >= 0.01:
        fence = max(fence, step + 1)
    return float(pauses[pauses <= fence].max())


def _calendar(pauses: Array, ends: Array, series: Array | None, step: float) -> list[RoutinePause]:
    """Nights and weekends, which come at fixed times, and the holidays that go with weekends."""
    scheduled, others = [], []
    for rows in _long_pauses_by_length(pauses, step):
        # The margin allows for jitter, and for the hour that summer time adds to a weekend.
        margin = max(step / 2, pauses[rows].max() / 50)
        shortest, usual, longest = np.quantile(pauses[rows], [0, 0.5, 1], method="lower").tolist()
        kind = RoutinePause(float(shortest - margin), float(longest + margin), usual=usual)
        for period in (DAY, WEEK):
            if pauses[rows].max() < period:
                slot = max(step, _ALIKE * kind.shortest)
                punctual = _punctual(rows, ends + step / 2, series, period, slot)
                if 2 * len(punctual) >= len(rows):
                    scheduled.append(_ending_like(kind, ends[punctual], period))
                    break
        else:
            others.append((kind, len(rows)))
    weekends = [kind.longest for kind in scheduled if kind.longest > DAY]
    if not weekends:
        return scheduled
    years = pauses[pauses > 0].sum() / YEAR
    return scheduled + [
        kind
        for kind, count in others
        if count >= years / 2 and DAY < kind.longest <= max(weekends) + _LONGEST_HOLIDAY
    ]


def _long_pauses_by_length(pauses: Array, step: float) -> Iterator[Array]:
    """The rows that follow each kind of long pause that recurs."""
    rows = np.flatnonzero(pauses > _NO_ROW_MISSING * step)
    rows = rows[np.argsort(pauses[rows], kind="stable")]
    new_kind = np.diff(pauses[rows]) > _ALIKE * pauses[rows[:-1]]
    for kind in np.split(rows, np.flatnonzero(new_kind) + 1):
        if len(kind) >= _FEWEST_REPEATS:
            yield kind


def _punctual(rows: Array, ends: Array, series: Array | None, period: float, slot: float) -> Array:
    """Those of `rows` at whose time of the day or week such a pause ends more often than not."""
    cycle, phase = np.divmod(np.nan_to_num(ends), period)
    slots = (phase // slot).astype(np.int64)
    enters_slot = (np.diff(slots, prepend=-1) != 0) | (np.diff(cycle, prepend=0) != 0)
    if series is not None:
        enters_slot |= np.diff(series, prepend=-1) != 0
    used, place, paused = np.unique(slots[rows], return_inverse=True, return_counts=True)
    visits = np.sort(slots[enters_slot])
    visited = np.searchsorted(visits, used, "right") - np.searchsorted(visits, used)
    return rows[((2 * paused > visited) & (paused >= _FEWEST_REPEATS))[place]]


def _ending_like(kind: RoutinePause, ends: Array, period: float) -> RoutinePause:
    """`kind`, at the times of the period when it was seen, give or take summer time's hour."""
    phases = np.unique(ends % period)
    unused = np.diff(phases, prepend=phases[-1] - period)
    first, span = float(phases[unused.argmax()]), float(period - unused.max())
    return replace(kind, period=period, earliest_end=first - HOUR, leeway=span + 2 * HOUR)


def other_rate(layout: Layout, pauses: Array) -> str | None:
    """A sentence that names both rates, if the rows do not come at the layout's."""
    forward, step = pauses[pauses > 0], layout.step_seconds
    if not step or len(forward) < PAUSES_TO_JUDGE_RATE:
        return None
    slower = forward > step * (layout.max_gap if layout.routine_pauses else _NO_ROW_MISSING)
    faster = forward < step / _NO_ROW_MISSING
    if max(slower.mean(), faster.mean()) < _NEARLY_ALL:
        return None
    return (
        f"These rows come every {duration(usual_step(forward) or 0)}, "
        f"but the model was trained on a row every {duration(step)}, "
        "and forecasts only at that rate."
    )


def duration(span: float) -> str:
    """Seconds in words, such as "15 minutes"."""
    units = {"month": MONTH} if whole_months(span) else {"day": DAY, "hour": HOUR, "minute": 60.0}
    unit = next((name for name, size in units.items() if span >= size), "second")
    count = f"{span / units.get(unit, 1):.4g}"
    return f"{count} {unit}{'' if count == '1' else 's'}"

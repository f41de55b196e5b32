"""Where a link that training found is lost within the scored rows.

While a link holds, the running total of `gain` climbs; once it breaks, the source misleads and the
total falls. So the likeliest break is the total's deepest fall.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.evidence.means import Mean
from teb_deploy.evidence.times import time_texts
from teb_deploy.evidence.trace import Trace
from teb_deploy.evidence.verdict import LEVEL, Evidence, Verdict
from teb_deploy.schema import Calibration

_SHORTEST = 30
"""Rows. A shorter fall is a passing miss, and a shorter recovery may be luck."""


@dataclass(frozen=True)
class LinkBreak:
    """The deepest loss of the link in one series."""

    series: str | None
    rows: range
    """Its rows in the recording, from 0."""
    start: str
    """The time of its first row, or words such as "row 701"."""
    end: str | None
    """Likewise of its last row, if the link came back."""
    gain: float
    gain_elsewhere: float | None
    """On the series' other rows, if the link held there."""

    def figures(self) -> dict[str, Any]:
        figures = vars(self) | {"rows": len(self.rows)}
        return {name: value for name, value in figures.items() if value is not None}

    @property
    def sentence(self) -> str:
        where = "" if self.series is None else f" in {self.series!r}"
        if self.gain_elsewhere is None:
            return (
                f"The link that training found is lost{where} on these rows: "
                f"from {self.start} the gain is {self.gain:z.3f} nats a step."
            )
        outcome = f"came back after {self.end}" if self.end else "did not come back"
        return (
            f"The link broke{where} around {self.start} and {outcome}: the gain is "
            f"{self.gain:z.3f} nats a step there, against {self.gain_elsewhere:z.3f} while it held."
        )


def find_breaks(trace: Trace, calibration: Calibration) -> tuple[LinkBreak, ...]:
    """A fall counts if it would raise `link_lost`, and its rows' gain is clearly negative."""
    level, clip = calibration.thresholds.link_lost, calibration.thresholds.gain_clip
    if level is None:
        return ()
    series = [rows for rows in series_slices(trace) if rows.stop - rows.start >= _SHORTEST]
    found, gains = [], trace.gain
    for rows in series:
        # Clipped as the alarm clips it, so that a few wild rows make no break.
        gain = gains[rows].clip(min=-clip)
        fall = _deepest_fall(gain)
        loss = -gain[fall]
        is_deep = len(loss) >= _SHORTEST and loss.sum() >= level
        if is_deep and Mean.of(loss).p_value < LEVEL / len(series):
            found.append(_described(trace.take(rows), gain, fall))
    return tuple(found)


def judge_breaks(
    breaks: tuple[LinkBreak, ...], verdict: Verdict, reason: str, evidence: Evidence
) -> tuple[Verdict, str]:
    """The verdict and reason for all the rows, in the light of any breaks."""
    if not breaks:
        return verdict, reason
    opening = breaks[0].sentence
    if len(breaks) > 1:
        opening += f" It is lost in {len(breaks) - 1:,} more series too."
    if verdict == "transfer" and evidence.gain.value > 0:
        return verdict, f"{opening} {reason}"
    # A link that held for a part of the rows is neither shown for all of them nor ruled out.
    has_held = any(each.gain_elsewhere is not None for each in breaks)
    return "inconclusive" if has_held or verdict == "transfer" else verdict, (
        f"{opening} Where it is lost, the source makes the forecast worse. "
        f"Over all the rows it gives {evidence.in_nats}."
    )


def is_outside_breaks(trace: Trace, breaks: tuple[LinkBreak, ...]) -> Array:
    """A mask of the trace's rows. A link that never held on them has no break to be outside of."""
    held = (each for each in breaks if each.gain_elsewhere is not None)
    return np.isin(trace.row, [row for each in held for row in each.rows], invert=True)


def series_slices(trace: Trace) -> Iterator[slice]:
    """The rows of each series, which stand together in a trace."""
    series = np.zeros(len(trace.row)) if trace.series is None else trace.series
    changes = np.flatnonzero(np.diff(series)) + 1
    return (slice(start, stop) for start, stop in pairwise([0, *changes, len(trace.row)]))


def _deepest_fall(gain: Array) -> slice:
    total = np.append(0, np.cumsum(gain))
    stop = int((np.maximum.accumulate(total) - total).argmax())
    return slice(int(total[: stop + 1].argmax()), stop)


def _described(own: Trace, clipped: Array, fall: slice) -> LinkBreak:
    """`own` is the trace of one series, and `clipped` its gain."""
    ends = [fall.start, fall.stop - 1]
    first, last = own.row[ends].tolist()
    start, end = f"row {first + 1:,}", f"row {last + 1:,}"
    if own.time is not None and not np.isnat(own.time[ends]).any():
        start, end = time_texts(own.time, own.utc_offset, ends)
    has_held = _shows_a_link(np.delete(clipped, fall))
    is_named = len(own.series_names) > 1
    return LinkBreak(
        series=own.series_names[own.series[0]] if is_named and own.series is not None else None,
        rows=range(first, last + 1),
        start=start,
        end=end if _shows_a_link(clipped[fall.stop :]) else None,
        gain=float(own.gain[fall].mean()),
        gain_elsewhere=float(np.delete(own.gain, fall).mean()) if has_held else None,
    )


def _shows_a_link(gain: Array) -> bool:
    return len(gain) >= _SHORTEST and Mean.of(gain).p_value < LEVEL

"""Durations as options spell them, such as 5min, 14d and 3mo."""

import re
from datetime import timedelta

import numpy as np

from teb_deploy.errors import TebError, option
from teb_deploy.schema import MONTH, whole_months

Duration = str | timedelta | np.timedelta64

_UNITS = {
    "y|years?": 12 * MONTH,
    "q|quarters?": 3 * MONTH,
    "mo|months?": MONTH,
    "w|weeks?": 604_800.0,
    "d|days?": 86_400.0,
    "h|hrs?|hours?": 3600.0,
    "m|mins?|minutes?": 60.0,
    "s|secs?|seconds?": 1.0,
    "ms": 0.001,
}
_SPELLING = re.compile(r"\s*([0-9]*\.?[0-9]+)?\s*([a-zA-Z]+)\s*")
_SHORTEST, _LONGEST = 1e-6, 1e10
"""Seconds. Times are counted in microseconds, and a row every three centuries is a slip."""


def seconds_in(every: Duration) -> float:
    span = 0.0
    if isinstance(every, timedelta):
        span = every.total_seconds()
    elif isinstance(every, np.timedelta64) and np.datetime_data(every.dtype)[0] not in "YM":
        span = float(every / np.timedelta64(1, "s"))
    # pandas writes months as M and MS, which must not pass for minutes and milliseconds.
    elif (found := _SPELLING.fullmatch(str(every))) and found[2] not in ("M", "MS"):
        sizes = (size for unit, size in _UNITS.items() if re.fullmatch(unit, found[2].lower()))
        size = next(sizes, 0)
        span = float(found[1] or 1) * size
        if whole_months(size) and not whole_months(span):
            span = 0.0
    if not _SHORTEST <= span <= _LONGEST:
        raise TebError(
            f"{option('every')} takes a duration of fixed length or whole months, not {every!r}.",
            "Write it like 30s, 5min, 1h, 14d, 2w, 3mo or 1y.",
        )
    return span


def spelled(span: float) -> str:
    """Seconds as `seconds_in` reads them back."""
    for unit, size in (("y", 12 * MONTH), ("mo", MONTH), ("d", 86_400), ("h", 3600), ("min", 60)):
        if span % size == 0:
            return f"{span / size:.0f}{unit}"
    return f"{span:.6f}".rstrip("0").rstrip(".") + "s"


def rounded(span: float, error: float | None = None) -> float:
    """The round duration that a measured one stands for, as 5 minutes for 299.7 seconds.

    It lies within `error`, or else within 2%, which is more than jitter moves a median by.
    """
    if whole_months(span):
        return span
    error = 0.02 * span if error is None else error
    for size in (86_400, 3600, 60, 1, 0.1, 0.01, 0.001):
        nearest = round(span / size) * size
        if nearest and abs(nearest - span) <= error:
            return round(float(nearest), 6)
    return span

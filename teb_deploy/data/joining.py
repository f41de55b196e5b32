"""Series and DataFrames that come with dates of their own, put on the same rows."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import pandas as pd

from teb_deploy.errors import TebError

_ISO_DATE = re.compile(r"\d{4}-\d\d")
_ALIGN = "Put them in one table, with a row for each time."


def dates_of(values: Any) -> pd.DatetimeIndex | None:
    """The index of a Series or DataFrame, if it holds dates, periods or ISO dates as text."""
    if not isinstance(values, pd.Series | pd.DataFrame):
        return None
    index = values.index
    if isinstance(index, pd.DatetimeIndex):
        return index
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if not (len(index) and _ISO_DATE.match(str(index[0]))):
        return None
    # Times with several offsets, as around a change of the clocks, fit only into UTC.
    for utc in (False, True):
        try:
            return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601", utc=utc))
        except (TypeError, ValueError):
            continue
    return None


def on_shared_dates(parts: Mapping[Any, Any]) -> tuple[dict[Any, Any], pd.DatetimeIndex | None]:
    """The parts with the same rows, and the dates of those if any part has dates.

    Parts whose dates differ get a row for every date, oldest first, which is blank where they had
    none. Otherwise the rows stay as they are.
    """
    dates = {name: own for name, part in parts.items() if (own := dates_of(part)) is not None}
    main = dates.get("target", next(iter(dates.values()), None))
    if main is None or all(own.equals(main) for own in dates.values()):
        return dict(parts), main
    for name in parts:
        _check_joinable(name, dates.get(name), main)
    # A calendar follows the target's own clock.
    dates = {name: own.tz_convert(main.tz) if own.tz else own for name, own in dates.items()}
    for name, own in dates.items():
        _check_same_clock(name, own, main)
    shared = reduce(pd.Index.union, dates.values()).sort_values()
    joined = {name: part.set_axis(dates[name]).reindex(shared) for name, part in parts.items()}
    return joined, shared


def _check_joinable(name: Any, dates: pd.DatetimeIndex | None, main: pd.DatetimeIndex) -> None:
    cause = f"The arrays have different times in their indexes, and {name!r}"
    if dates is None:
        raise TebError(f"{cause} has none to be joined on.", "Give it an index of dates too.")
    if dates.hasnans or not dates.is_unique:
        raise TebError(f"{cause} has a blank or repeated one, which cannot be joined.", _ALIGN)
    if (dates.tz is None) != (main.tz is None):
        raise TebError(
            "Some of the arrays' indexes have a time zone, and some have none.",
            "Give them all one, with tz_localize.",
        )


def _check_same_clock(name: Any, dates: pd.DatetimeIndex, main: pd.DatetimeIndex) -> None:
    """Two clocks that tick at different moments would give rows that are each half blank."""
    start, end = max(dates.min(), main.min()), min(dates.max(), main.max())
    fewer = min(((start <= each) & (each <= end)).sum() for each in (dates, main))
    if 2 * dates.isin(main).sum() <= fewer:
        raise TebError(
            f"The arrays have different times in their indexes: {name!r} shares few or none "
            "with the others.",
            _ALIGN,
        )

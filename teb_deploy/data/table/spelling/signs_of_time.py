"""Whether a column holds times, going by its name and its first cells."""

import re

import pyarrow as pa

from teb_deploy.data.names import any_word, words_of
from teb_deploy.data.table.raw import HEAD_ROWS
from teb_deploy.data.table.spelling.cells import first_cells
from teb_deploy.data.table.spelling.dates import (
    DIGIT_DATES,
    PLAIN_NUMBER,
    are_days_of_months,
    is_clock,
    is_date,
    unit_of,
)

TIME_NAME = any_word("date|datum|fecha|time|datetime|timestamp|ts|^ds$|epoch|unix(time)?")
EDIT_NAME = any_word(
    "(last)?(updated?|modified)|changed|edited|revised|inserted|ingested|loaded|imported|exported"
    "|retrieved|fetched|downloaded"
)
"""Such a column says when a row was written, which need not be the time that it is about."""
_PERIOD_NAME = any_word("day|week|month|monat|period|yearmonth|yearweek|ym|ymd|yyyy[a-z]*|column_1")
_ONLY_TIME = re.compile(
    r"(t|date|datum|datetime|timestamp)([ _]*[(\[]?(s|ms|sec)[)\]]?)?"
    r"|(elapsed[ _]?)?(time|zeit)([ _]*[(\[]?([muµn]?s|sec|seconds|min|h|hours|d|days)[)\]]?)?"
    r"|([bhm]?jd|julian[ _]?date|datenum|matlab[ _]?(time|date|datenum))([ _]*\(?(utc|tdb)\)?)?",
    re.I,
)
_FOR_EVER = re.compile(r"(\d\d?\W\d\d?\W)?(9999|0001)(?!\d)")


def is_named_time(name: str) -> bool:
    """Whether a column's name says that it holds the time, and nothing else."""
    return bool(_ONLY_TIME.fullmatch(name))


def holds_clock(cells: pa.Array) -> bool:
    return any(map(is_clock, first_cells(cells)))


def holds_dates(name: str, cells: pa.Array) -> bool:
    samples = first_cells(cells)
    if samples and all(map(PLAIN_NUMBER.fullmatch, samples)):
        # Any measurement can be of a date's size, so numbers count only under a date's name.
        numbers = list(filter(PLAIN_NUMBER.fullmatch, first_cells(cells, HEAD_ROWS)))
        if TIME_NAME.search(words_of(name)):
            return unit_of(name, numbers) is not None
        return bool(_PERIOD_NAME.search(name)) and unit_of(name, numbers) in DIGIT_DATES
    if not any(map(is_date, samples)):
        return False
    samples = first_cells(cells, HEAD_ROWS)
    # Databases close an open period with the year 9999. Such a column is not the rows' time.
    is_validity = not _ONLY_TIME.fullmatch(name) and any(map(_FOR_EVER.match, samples))
    return not is_validity and not are_days_of_months(samples)

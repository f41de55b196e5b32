"""One Python or JSON value, as a model's number or as a time.

The runtime, the monitor, the server and Spark all read single values here. Text means what it does
in a table. The table reader is imported only once text needs it, since it is slow to load.
"""

import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real

import numpy as np

from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.errors import TebError
from teb_deploy.schema import Column

NUMBER_TYPES = (float, int, Real, Decimal, np.bool_)

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
"""No commas: without the rest of its column, nothing says whether 1,234 is above a thousand."""
_LONGEST_CACHED_SPELLING = 256
"""In characters, so that what a client sends cannot fill the memory."""


def decode_cell(column: Column, cell: object) -> float:
    """A cell's number, or the index of its class; NaN if it is missing.

    In a column of classes a number is a class's name, as it is in a table, and never its index.
    """
    if cell is None:
        return math.nan
    if column.classes:
        spelling = str(cell)
        if spelling in column.classes:
            return column.classes.index(spelling)
        if spelling.strip().lower() in column.missing_words:
            return math.nan
        if len(spelling) > _LONGEST_CACHED_SPELLING:
            return _class_index.__wrapped__(column, spelling)
        return _class_index(column, spelling)
    try:
        number = float(cell) if isinstance(cell, NUMBER_TYPES) else _number_in(column, str(cell))
        return math.nan if number in column.codes else number
    except OverflowError as error:
        raise TebError(f"{column.name!r} holds a number too large for a float.") from error


def decode_time(time: object) -> tuple[int | None, float]:
    """Microseconds since 1970, or None if it is missing, and its UTC offset, as in `Moments`."""
    if time is None:
        return None, NO_OFFSET
    try:
        moment, offset = datetime.fromisoformat(time) if isinstance(time, str) else time, NO_OFFSET
        if moment != moment:  # NaT, of NumPy or of pandas
            return None, NO_OFFSET
        if isinstance(moment, datetime) and (east := moment.utcoffset()) is not None:
            moment, offset = moment.astimezone(UTC).replace(tzinfo=None), east.total_seconds()
        if type(moment) is datetime:  # NumPy takes several times as long over it.
            return (moment - _EPOCH) // _MICROSECOND, offset
        if isinstance(moment, date | np.datetime64):
            return int(np.array(moment, "datetime64[us]").view(np.int64)), offset
    except (ValueError, TypeError, OverflowError):
        pass
    from teb_deploy.data.table.raw import quote

    raise TebError(f"{quote(time)} is not a time.", "Write it as 2024-05-17T09:30:00, or omit it.")


def _number_in(column: Column, text: str) -> float:
    from teb_deploy.data.table.raw import quote
    from teb_deploy.data.table.spelling.cells import LIMIT, MINUS_SIGNS, NO_NUMBER

    spelling = text.strip().lower()
    if spelling in NO_NUMBER or spelling in column.missing_words:
        return math.nan
    spelling = re.sub(f"[{MINUS_SIGNS}]", "-", re.sub(f"^{LIMIT}", "", spelling))
    if not _PLAIN_NUMBER.fullmatch(spelling):
        raise TebError(f"{quote(column.name)} holds {quote(text)}, which is not a number.")
    return float(spelling)


@lru_cache(maxsize=4096)
def _class_index(column: Column, spelling: str) -> float:
    """The class that the table reader finds in a column of this one cell."""
    import pyarrow as pa

    from teb_deploy.data.table.raw import listing, quote
    from teb_deploy.data.table.spelling.cells import Classes

    try:
        return float(Classes(column)(pa.array([spelling]), np.ones(1, int))[0])
    except (TebError, UnicodeError) as error:
        raise TebError(
            f"{quote(column.name)} holds {quote(spelling)}, "
            f"which is not one of its classes: {listing(column.classes)}."
        ) from error

"""Which column of a table holds its time."""

import re

import numpy as np
import pyarrow as pa

from teb_deploy.data.table.cells import first_cells
from teb_deploy.data.table.dates import CLOCK, PLAIN_NUMBER, is_date, unit_of
from teb_deploy.data.table.raw import HEAD_ROWS, ColumnRef, RawTable

_CLOCK = re.compile(CLOCK)
_TIME_NAME = re.compile(r"(?<![a-z])(date|datum|time|datetime|timestamp|ts|epoch)(?![a-z])", re.I)
_ONLY_TIME = re.compile(
    r"(t|time|date|datum|datetime|timestamp)([ _]*[(\[]?(s|ms|sec)[)\]]?)?", re.I
)


def time_columns(
    table: RawTable, choice: ColumnRef | None, taken: list[int], *, expected: bool = False
) -> list[int]:
    """The time column, if any, and the one beside it if that holds the time of day.

    Columns that are `taken` have a role. `expected` says that the model's table had times.
    """
    if choice in (0, "0"):
        return []
    free = [index for index in range(len(table.names)) if index not in taken]
    found = _first_time(table, free, expected) if choice is None else table.index(choice)
    if found is None:
        return []
    if not any(":" in cell for cell in first_cells(table.head[found])):
        for index in (found + 1, found - 1):
            if index in free and any(map(_CLOCK.fullmatch, first_cells(table.head[index]))):
                return [found, index]
    return [found]


def holds_dates(name: str, cells: pa.Array) -> bool:
    samples = first_cells(cells)
    if samples and all(map(PLAIN_NUMBER.fullmatch, samples)):
        # Any measurement can be of a date's size, so numbers count only under a date's name.
        return bool(_TIME_NAME.search(name) and unit_of(name, samples[0]))
    return any(map(is_date, samples))


def _first_time(table: RawTable, free: list[int], expected: bool) -> int | None:
    """Dates under a time's name, else any dates, else a counter under a time's name."""
    free = sorted(free, key=lambda index: not _TIME_NAME.search(table.names[index]))
    dated = (i for i in free if holds_dates(table.names[i], table.head[i]))
    named = (i for i in free if _ONLY_TIME.fullmatch(table.names[i]))
    return next(dated, next((i for i in named if _tells_time(table.head[i], expected)), None))


def _tells_time(cells: pa.Array, expected: bool) -> bool:
    samples = first_cells(cells, HEAD_ROWS)
    if not all(map(PLAIN_NUMBER.fullmatch, samples)):
        # Taken so as to be refused: unread dates could hide a newest-first order.
        return bool(re.search(r"\d{4}", samples[0])) and not _CLOCK.fullmatch(samples[0])
    # A counter runs one way, unlike the hour of the day.
    steps = np.diff([float(cell.replace(",", ".")) for cell in samples])
    return bool((steps > 0).any() != (steps < 0).any()) or (expected and len(samples) == 1)

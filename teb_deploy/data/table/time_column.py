"""Which column of a table holds its time."""

import re

import numpy as np

from teb_deploy.data.table.dates import PLAIN_NUMBER, TIME_NAME, first_cells, holds_dates
from teb_deploy.data.table.raw import HEAD_ROWS, ColumnRef, RawTable

_ONLY_TIME = re.compile(
    r"(t|time|date|datum|datetime|timestamp)([ _]*[(\[]?(s|ms|sec)[)\]]?)?", re.I
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.I)


def time_columns(
    table: RawTable, choice: ColumnRef | None, taken: set[int], *, expected: bool = False
) -> list[int]:
    """The time column, if any, and the one beside it if that holds the time of day.

    Columns that are `taken` have a role. `expected` says that the model's table had times.
    """
    if choice in (0, "0"):
        return []
    found = _likeliest(table, taken, expected) if choice is None else [table.index(choice)]
    if not found or any(":" in cell for cell in first_cells(table.head[found[0]])):
        return found
    for index in {found[0] + 1, found[0] - 1} & set(range(len(table.names))) - taken:
        if any(map(_CLOCK.fullmatch, first_cells(table.head[index]))):
            return [*found, index]
    return found


def _likeliest(table: RawTable, taken: set[int], expected: bool) -> list[int]:
    free = [(i, name, table.head[i]) for i, name in enumerate(table.names) if i not in taken]
    free.sort(key=lambda column: not TIME_NAME.search(column[1]))
    for index, name, cells in free:
        if holds_dates(name, cells):
            return [index]
    for index, name, cells in free:
        if _ONLY_TIME.fullmatch(name) and (samples := first_cells(cells, HEAD_ROWS)):
            if all(map(PLAIN_NUMBER.fullmatch, samples)):
                if _runs_one_way(samples) or (expected and len(samples) == 1):
                    return [index]
            elif re.search(r"\d{4}", samples[0]) and not _CLOCK.fullmatch(samples[0]):
                return [index]  # to be refused: unread dates could hide a newest-first order
    return []


def _runs_one_way(numbers: list[str]) -> bool:
    """A counter does, unlike the hour of the day."""
    steps = np.diff([float(cell.replace(",", ".")) for cell in numbers])
    return bool((steps > 0).any() != (steps < 0).any())

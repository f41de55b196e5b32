"""Which of a feed's first rows may show how the later ones are to be read.

The columns, the time and its spelling are found from a table's first rows. A feed may have only
one by then, and if that is a bad line, all the others would be read wrongly.
"""

from collections.abc import Iterable, Sequence

from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.spelling.dates import PLAIN_NUMBER, is_clock, is_date
from teb_deploy.data.table.spelling.signs_of_time import is_named_time
from teb_deploy.data.table.split.header import has_names

MOST_DOUBTFUL_ROWS = 3
"""A feed that begins with so many rows that lack a time or a column is taken to have none."""


def lacks_time(
    cells: Iterable[tuple[str, str]], options: TableOptions, wanted: Sequence[str]
) -> bool:
    """Whether a row, as names and cells, has no time in a column that is named for one."""
    if options.time in (0, "0"):
        return False
    return any(
        (is_named_time(name.strip()) or name.strip() == options.time)
        and not _may_be_time(cell.strip())
        and not has_any_name([name], wanted)
        for name, cell in cells
    )


def has_any_name(names: list[str], wanted: Sequence[str]) -> bool:
    return any(has_names(names, [name]) for name in wanted)


def _may_be_time(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell)) or is_date(cell) or is_clock(cell)

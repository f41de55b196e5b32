"""Rows of text cells, as a text file or a sheet has them: titles, a header, and the data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from teb_deploy.data.table.cells import NO_NUMBER
from teb_deploy.data.table.raw import HEAD_ROWS, RawTable, batch, default_name, fold, quote
from teb_deploy.errors import TebError

Row = tuple[int, list[str]]
"""A row's number in the file, from 1, and its cells."""

COMMENT = re.compile(r"\s*(#+|%+|//|```)")
_MARKS = frozenset("#%/`")
_VALUE = re.compile(
    r"[-+−]?[.,]?\d[-+\d\s.,:/'’eETZ]*([AP]M)?|.*\b\d{4}\b.*\d:\d\d.*|\d\d?[- ]\w+[- ]\d+|\w{3,9} \d\d?, \d{4}"
)
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.I)


def is_value(cell: str) -> bool:
    """Whether a cell has the look of a number or a date."""
    return len(cell) < 64 and bool(_VALUE.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    return cell.strip().lower() not in NO_NUMBER and not is_value(cell)


def has_names(cells: list[str], wanted: Sequence[str]) -> int:
    """How many of the wanted names a row holds."""
    return len({fold(cell) for cell in cells} & {fold(name) for name in wanted})


def grid_table(
    head: list[Row],
    rest: Iterable[list[Row]],
    header: int | None,
    wanted: Sequence[str],
    *,
    spaced: bool = False,
    live: bool = False,
) -> RawTable:
    """Split off what stands above the data. `wanted` names help to tell the header from a title."""
    names, start = _split(head[:HEAD_ROWS], header, wanted)
    width = len(names)
    sample = [cells for _, cells in head[start:HEAD_ROWS] if not _is_comment(cells, width)]
    columns = [[cells[i] for cells in sample if i < len(cells)] for i in range(width)]
    counted = sum(map(is_value, columns[0])) > len(columns[0]) / 2

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for rows in _data(chain([head[start:]], rest), width, spaced=spaced, live=live):
            if counted and _TOTAL.fullmatch(rows[-1][1][0]):
                raise TebError(f"Row {rows[-1][0]} is a {quote(rows[-1][1][0])} row. Remove it.")
            chosen = {i: pa.array([cells[i] for _, cells in rows], pa.string()) for i in indices}
            yield batch(chosen, [number for number, _ in rows])

    return RawTable(names=names, head=[pa.array(c, pa.string()) for c in columns], read=read)


def _split(head: list[Row], header: int | None, wanted: Sequence[str]) -> tuple[list[str], int]:
    """The column names, and the index in `head` at which the data starts."""
    rows = [cells for _, cells in head]
    filled = [i for i, cells in enumerate(rows) if "".join(cells).strip()]
    plain = [i for i in filled if not COMMENT.match(rows[i][0])] or filled
    if not plain:
        raise TebError("The table is empty.")
    body = [rows[i] for i in plain[len(plain) // 2 :]]
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    numeric = [
        column
        for column in range(width)
        if sum(is_value(cell) - is_word(cell) for row in body for cell in row[column : column + 1])
        > 0
    ]

    def is_data(cells: list[str]) -> bool:
        held = [cells[column] for column in numeric if column < len(cells)]
        return 2 * len(cells) > width and any(map(is_value, held)) and not any(map(is_word, held))

    first = next((i for i in plain if is_data(rows[i])), None)
    if header:
        at = next((i for i in filled if head[i][0] == header), None)
        if at is None:
            raise TebError(f"--header {header} names no filled row among the first {HEAD_ROWS}.")
    elif header is None:
        above = [i for i in filled if i < (plain[-1] + 1 if first is None else first)]
        at = _header(rows, above if numeric else above[: above.index(plain[0]) + 1], width, wanted)
        if at is None and first is not None:
            _refuse_numbered_header(head[first], body)
    else:
        at = None
    if at is None:
        start = next(i for i in plain if len(rows[i]) >= width or i == first)
        return [default_name(i) for i in range(width)], start
    names = [
        name.strip() or default_name(i) for i, name in enumerate(_uncommented(rows[at], width))
    ]
    below = next((i for i in plain if i > at), None)
    units = below is not None and _is_units(rows[below], numeric)
    return names, (below if units and below is not None else at) + 1


def _header(
    rows: list[list[str]], above: list[int], width: int, wanted: Sequence[str]
) -> int | None:
    """Of the rows above the data, the one most like a header; None where all are titles."""

    def merit(at: int) -> tuple[int, ...]:
        cells = _uncommented(rows[at], width)
        adjoins = set(range(at, above[-1])) <= set(above)
        words = {cell for cell in cells if is_word(cell)}
        return (
            has_names(cells, wanted),
            len(cells) == width,
            not any(map(is_value, cells)),
            adjoins,
            len(words),
        )

    def may_be(at: int) -> bool:
        cells = _uncommented(rows[at], width)
        if COMMENT.match(rows[at][0]):
            return len(cells) == width and (at == above[-1] or has_names(cells, wanted) > 0)
        return len(cells) >= min(width, 2) and any(map(is_word, cells))

    candidates = list(filter(may_be, above))
    return max(candidates, key=merit, default=None)


def _uncommented(cells: list[str], width: int) -> list[str]:
    """A header without the mark that numpy and others write before it."""
    if len(cells) > width and COMMENT.fullmatch(cells[0]):
        return cells[1:]
    return [re.sub(r"^(#+\s*|%+\s+)(?=\S)", "", cells[0]), *cells[1:]]


def _is_units(cells: list[str], numeric: list[int]) -> bool:
    words = sum(is_word(cells[column]) for column in numeric if column < len(cells))
    return words > 0 and not any(map(is_value, cells))


def _refuse_numbered_header(row: Row, body: list[list[str]]) -> None:
    """pandas heads unnamed columns with 0, 1, 2..., which would pass for a row of data."""
    labels = [cell for cell in row[1] if cell]
    counts = len(labels) > 1 and labels == [str(i) for i in range(len(labels))]
    if counts and not any(cells[-1].strip().isdecimal() for cells in body):
        raise TebError(
            f"Row {row[0]} counts from 0, so it may be a header or data. "
            f"Pass --header {row[0]} or --header 0."
        )


def _is_comment(cells: list[str], width: int) -> bool:
    """Among the data, #N/A and #3 are cells; a comment has a space, or the wrong width."""
    mark = COMMENT.match(cells[0]) if cells else None
    return bool(mark and (len(cells) != width or cells[0][mark.end() :].startswith(" ")))


def _data(
    chunks: Iterable[list[Row]], width: int, *, spaced: bool, live: bool
) -> Iterator[list[Row]]:
    """Rows of the full width, without comments, empty lines and the blank rows at the end."""
    held: list[Row] = []
    for chunk in chunks:
        rows, held = held, []
        for row in chunk:
            cells = row[1]
            if len(cells) == width and cells[0][:1] not in _MARKS:
                rows.append(row)
            elif not _is_comment(cells, width) and (
                len(cells) > 1 or width == 1 or "".join(cells).strip()
            ):
                rows.append(_fitted(row, width, spaced))
        end = len(rows)
        while not live and end and not "".join(rows[end - 1][1]).strip():
            end -= 1
        held = rows[end:]
        if end:
            yield rows[:end]


def _fitted(row: Row, width: int, spaced: bool) -> Row:
    number, cells = row
    # Between spaces a missing cell leaves no trace, so the cells after it would shift.
    if "".join(cells[width:]).strip() or (spaced and 0 < len(cells) < width):
        raise TebError(
            f"Row {number} has {len(cells)} cells, but the table has {width} columns. "
            "Correct that row, or see --delimiter and --header."
        )
    return number, (cells + [""] * width)[:width]

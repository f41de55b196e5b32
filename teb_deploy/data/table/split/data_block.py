"""Rows of text cells, as a text file or a sheet has them: where their block of data ends."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter

import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.table.raw import HEAD_ROWS, RawTable, Row, batch, quote
from teb_deploy.data.table.split.header import COMMENT, Body, head_length, is_value, locate
from teb_deploy.errors import TebError, option

_MARKS = frozenset("#%/`")
_NUMBER, _CELLS = itemgetter(0), itemgetter(1)
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.I)


def grid_table(
    head: list[Row],
    rest: Iterable[list[Row]],
    header: int | None,
    wanted: Sequence[str],
    *,
    spaced: bool = False,
) -> RawTable:
    """Split off what stands around the data. `wanted` names help to tell a header from a title."""
    length = head_length("".join(cells[:1]) for _, cells in head)
    names, above, body = locate(head[:length], header, wanted)
    heading = [cells for number, cells in head if number <= above and "".join(cells).strip()]
    width, head = len(names), [row for row in head if row[0] > above]
    first = _without_asides(head[:HEAD_ROWS], heading, width)
    sample = [cells for _, cells in first[: _footer_start(first, body) or None]]
    columns = [[cells[i] for cells in sample if i < len(cells)] for i in range(width)]

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        chunks = (_without_asides(chunk, heading, width) for chunk in chain([head], rest))
        for chunk in _without_footer(chunks, body):
            if not (rows := _full_width(chunk, width, spaced)):
                continue
            if 0 in body.valued and _TOTAL.fullmatch(rows[-1][1][0]):
                raise TebError(f"Row {rows[-1][0]} is a {quote(rows[-1][1][0])} row.", "Remove it.")
            cells = list(map(_CELLS, rows))
            chosen = {i: pa.array(list(map(itemgetter(i), cells)), pa.string()) for i in indices}
            yield batch(chosen, list(map(_NUMBER, rows)))

    return RawTable(names=names, head=[pa.array(c, pa.string()) for c in columns], read=read)


def _without_asides(rows: list[Row], heading: list[list[str]], width: int) -> list[Row]:
    """Without comments, and without the heading where it comes again, as in joined files."""
    starts = _MARKS | {cells[0][:1] for cells in heading if not is_value(cells[0])} | {" "}
    return [
        row
        for row in rows
        if not (cells := row[1])
        or cells[0][:1] not in starts
        or not (cells in heading or is_comment(cells, width))
    ]


def is_comment(cells: list[str], width: int) -> bool:
    """Among the data, #N/A and #3 are cells; a comment has a space, or the wrong width."""
    mark = COMMENT.match(cells[0])
    return bool(mark and (len(cells) != width or cells[0][mark.end() :].startswith(" ")))


def is_legible(text: str) -> bool:
    """Stray bytes are no comment, even if the first of them is a comment's mark."""
    return " ".join(text.split()).isprintable() and "\ufffd" not in text


def _is_blank(row: Row) -> bool:
    return not "".join(row[1]).strip()


def _without_footer(chunks: Iterable[list[Row]], body: Body) -> Iterator[list[Row]]:
    """Rows that may be a footer are held back until data follows them, or nothing does."""
    held: list[Row] = []
    for rows in chunks:
        if held and _end_of_data(rows, body) == 0:
            held += rows
            continue
        end = _footer_start(rows, body)
        yield held + rows[:end]
        held = rows[end:]
    note_footer(held)


def note_footer(rows: list[Row]) -> None:
    if words := [row for row in rows if not _is_blank(row)]:
        number, cells = words[0]
        text = quote(" ".join(cells).strip())
        note(f"The text from row {number} on, {text}, stands below the data and is left out.")


def _end_of_data(rows: list[Row], body: Body) -> int:
    """How many rows there are up to the last that could be data."""
    end = len(rows)
    while end and (_is_blank(rows[end - 1]) or body.is_remark(rows[end - 1][1])):
        end -= 1
    return end


def _footer_start(rows: list[Row], body: Body) -> int:
    """A footer opens with a blank row, plain words or a title. Other rows may be bad data."""
    start = _end_of_data(rows, body)
    for _, cells in rows[start:]:
        if body.is_titled(cells) or not body.has_values(cells):
            break
        start += 1
    return start


def _full_width(rows: list[Row], width: int, spaced: bool) -> list[Row]:
    """Without empty lines, which are missing values only in a table of one column."""
    if set(map(len, map(_CELLS, rows))) == {width}:
        return rows
    kept = (row for row in rows if len(row[1]) > 1 or width == 1 or not _is_blank(row))
    return [row if len(row[1]) == width else _fitted(row, width, spaced) for row in kept]


def _fitted(row: Row, width: int, spaced: bool) -> Row:
    number, cells = row
    # Between spaces a missing cell leaves no trace, so the cells after it would shift.
    if "".join(cells[width:]).strip() or (spaced and 0 < len(cells) < width):
        raise TebError(
            f"Row {number} has {len(cells)} cells, but the table has {width} columns.",
            f"Correct that row, or see {option('delimiter')} and {option('header')}.",
        )
    return number, (cells + [""] * width)[:width]

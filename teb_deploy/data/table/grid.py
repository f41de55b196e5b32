"""Rows of text cells, as a text file or a sheet has them: titles, a header, and the data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

import pyarrow as pa

from teb_deploy.data.table.cells import NO_NUMBER
from teb_deploy.data.table.raw import HEAD_ROWS, RawTable, batch, default_name, fold, quote
from teb_deploy.errors import TebError

Row = tuple[int, list[str]]
"""A row's number in the file, from 1, and its cells."""

COMMENT = re.compile(r"\s*(#+|%+|//|```)")
_MARKS = frozenset("#%/`")
_VALUE = re.compile(
    r"[-+−]?[.,]?\d[-+\d\s.,:/'\u2019eETZ]*([AP]M)?"  # numbers, and dates in digits
    r"|.*\b\d{4}\b.*\d:\d\d.*|\d\d?[- ]\w+[- ]\d+|\w{3,9} \d\d?, \d{4}"  # dates with words
)
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.I)


def is_value(cell: str) -> bool:
    """Whether a cell has the look of a number or a date."""
    return len(cell) < 64 and bool(_VALUE.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    return cell.strip().lower() not in NO_NUMBER and not is_value(cell)


def has_names(cells: list[str], wanted: Sequence[str]) -> int:
    """How many of the wanted names a row holds."""
    held = set(map(fold, cells))
    return sum(fold(name) in held for name in wanted)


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
    filled = {at: cells for at, (_, cells) in enumerate(head) if "".join(cells).strip()}
    plain = {at: cells for at, cells in filled.items() if not COMMENT.match(cells[0])} or filled
    if not plain:
        raise TebError("The table is empty.")
    shape = _Shape.of(list(plain.values()))
    at = _header(filled, shape, wanted) if header is None else None
    if header:
        at = next((at for at in filled if head[at][0] == header), None)
        if at is None:
            raise TebError(f"--header {header} names no filled row among the first {HEAD_ROWS}.")
    if at is None:
        fitting = (i for i, cells in plain.items() if shape.is_data(cells) or shape.fits(cells))
        start = next(fitting, min(plain))
        if header is None:
            _refuse_numbered_header(head[start], plain[max(plain)])
        return [default_name(i) for i in range(shape.width)], start
    names = _uncommented(filled[at], shape.width)
    below = next((i for i in plain if i > at), at)
    start = below if shape.is_units(filled[below]) else at
    return [name.strip() or default_name(i) for i, name in enumerate(names)], start + 1


@dataclass(frozen=True)
class _Shape:
    """What the rows of data look like, which sets them apart from the rows above."""

    width: int
    valued: list[int]
    """The columns that hold numbers or dates."""

    @classmethod
    def of(cls, rows: list[list[str]]) -> "_Shape":
        body = [cells for cells in rows if any(map(is_value, cells))] or rows
        body = body[len(body) // 2 :]
        width = Counter(map(len, reversed(body))).most_common(1)[0][0]
        columns = enumerate(zip(*(cells for cells in body if len(cells) == width), strict=True))
        valued = [i for i, c in columns if sum(map(is_value, c)) > sum(map(is_word, c))]
        return cls(width, valued)

    def fits(self, cells: list[str]) -> bool:
        return len(cells) == self.width and not any(map(is_word, self._valued(cells)))

    def is_data(self, cells: list[str]) -> bool:
        held = self._valued(cells)
        return (
            2 * len(cells) > self.width and any(map(is_value, held)) and not any(map(is_word, held))
        )

    def is_units(self, cells: list[str]) -> bool:
        return any(map(is_word, self._valued(cells))) and not any(map(is_value, cells))

    def _valued(self, cells: list[str]) -> list[str]:
        return [cells[i] for i in self.valued if i < len(cells)]


def _header(rows: dict[int, list[str]], shape: _Shape, wanted: Sequence[str]) -> int | None:
    """The row with the wanted names, or else the likeliest above the data, if any."""
    labels = {at: _uncommented(cells, shape.width) for at, cells in rows.items()}
    named = [at for at in rows if wanted and has_names(labels[at], wanted) == len(wanted)]
    comments = {at for at, cells in rows.items() if COMMENT.match(cells[0])}
    above = list(takewhile(lambda at: at in comments or not shape.is_data(rows[at]), rows))

    def may_be(at: int) -> bool:
        if at in comments:
            return len(labels[at]) == shape.width and at == above[-1]
        return len(labels[at]) >= min(shape.width, 2) and any(map(is_word, labels[at]))

    def merit(at: int) -> tuple[int, ...]:
        cells = labels[at]
        adjoins = all(i in rows for i in range(at, max(above, default=at)))
        words = len(set(filter(is_word, cells))) if shape.valued else 0
        fits = len(cells) == shape.width
        return fits, at not in comments, not any(map(is_value, cells)), adjoins, words

    return max(named or filter(may_be, above), key=merit, default=None)


def _uncommented(cells: list[str], width: int) -> list[str]:
    """A header without the mark that numpy and others write before it."""
    if len(cells) > width and COMMENT.fullmatch(cells[0]):
        return cells[1:]
    return [re.sub(r"^(#+\s*|%+\s+)(?=\S)", "", cells[0]), *cells[1:]]


def _refuse_numbered_header(row: Row, last: list[str]) -> None:
    """pandas heads unnamed columns with 0, 1, 2..., which would pass for a row of data."""
    labels = [cell for cell in row[1] if cell]
    counts = len(labels) > 1 and labels == [str(i) for i in range(len(labels))]
    if counts and not last[-1].strip().isdecimal():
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

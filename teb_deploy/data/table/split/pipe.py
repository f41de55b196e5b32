"""Delimited text from a live pipe: no row waits for the next, and a bad line spoils no other."""

import csv
import json
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, starmap, zip_longest

import pyarrow as pa

from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import (
    HEAD_ROWS,
    MAX_LINE_CHARS,
    RawTable,
    Row,
    batch,
    default_name,
    quote,
)
from teb_deploy.data.table.split.data_block import is_comment, is_legible, note_footer
from teb_deploy.data.table.split.header import COMMENT, Body, has_names, is_value, is_word, locate
from teb_deploy.data.table.split.json_lines import is_content, json_table
from teb_deploy.data.table.split.sampling import MOST_DOUBTFUL_ROWS, lacks_time
from teb_deploy.data.table.split.text import delimiter_of

_MOST_LINES_IN_A_ROW = 20
_UNSPLIT = "\ufffd"


class _Splitter:
    """Lines to rows. One that cannot be split has one cell, and its reason in `faults`."""

    def __init__(self, delimiter: str, prose: Container[int], done: int = 0) -> None:
        """Only in the columns of `prose` may a quoted cell go on in the next line."""
        self._delimiter, self._prose, self._done = delimiter, prose, done
        self.faults: dict[int, str] = {}
        self.open: list[tuple[int, str]] = []
        """The lines of a row whose quoted cell has not ended yet."""

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        for line in lines:
            self._done += 1
            if self._delimiter == " ":
                line = line.replace("\t", " ").strip()
            if self.open and self._goes_on(line):
                self.open.append((self._done, line))
                if cells := self._cells(*(text for _, text in self.open)):
                    yield self.open[0][0], cells
                    self.open = []
                continue
            if self.open:
                yield from self.rest()
            if (cells := self._cells(line)) is not None:
                yield self._done, cells
            elif self._opens_prose(line):
                self.open = [(self._done, line)]
            else:
                yield self._refused(self._done, line)

    def rest(self) -> Iterator[Row]:
        """The lines that still wait for a closing quote, as bad ones."""
        lines, self.open = self.open, []
        yield from starmap(self._refused, lines)

    def _cells(self, *lines: str, strict: bool = True) -> list[str] | None:
        if len(lines[0]) > MAX_LINE_CHARS:
            return None
        if lines[0].startswith(("# ", "% ")):  # A quote in a comment opens no cell.
            lines = (lines[0].replace('"', ""),)
        try:
            return next(
                csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=strict)
            )
        except csv.Error:
            return None

    def _opens_prose(self, line: str) -> bool:
        cells = self._cells(line, strict=False)
        if not cells or line.count('"') % 2 == 0 or len(cells) - 1 not in self._prose:
            return False
        return is_word(cells[-1].split(self._delimiter)[0])

    def _goes_on(self, line: str) -> bool:
        """Whether `line` belongs to the open cell, and is no row of its own."""
        lines = [text for _, text in self.open]
        if line.count('"') % 2:
            return self._cells(*lines, line) is not None
        cells = self._cells(line) or []
        is_row = len(cells) > lines[0].count(self._delimiter) / 2 and any(map(is_value, cells))
        return not is_row and len(lines) < _MOST_LINES_IN_A_ROW

    def _refused(self, number: int, line: str) -> Row:
        cause = "is too long" if len(line) > csv.field_size_limit() else "has an unclosed quote"
        self.faults[number] = f"Row {number} {cause}: {quote(line.strip())}."
        return number, [_UNSPLIT]


@dataclass(frozen=True)
class _Heading:
    """What a pipe's first lines show of all its rows."""

    delimiter: str
    names: list[str]
    rows: list[list[str]]
    """The rows above the data, which come again wherever files were joined."""
    body: Body

    @property
    def width(self) -> int:
        return len(self.names)

    def is_aside(self, cells: list[str]) -> bool:
        """An empty line, the heading again, or a comment."""
        if _is_empty(cells):
            return True
        if is_comment(cells, self.width):
            return is_legible("".join(cells))
        return cells in self.rows and not is_value(cells[0])

    def well_formed(self, rows: Iterable[Row]) -> list[list[str]]:
        fitting = (cells for _, cells in rows if len(cells) in (self.width, self.body.width))
        return [cells for cells in fitting if not self.is_aside(cells)]

    def timed(
        self, rows: list[list[str]], options: TableOptions, wanted: Sequence[str]
    ) -> list[list[str]]:
        return [
            cells
            for cells in rows
            if not lacks_time(zip_longest(self.names, cells, fillvalue=""), options, wanted)
        ]

    def misfit(self, row: Row, last_used: int) -> str | None:
        """An error for a row of another width. If the first rows end early, so may the others."""
        number, cells = row
        fewest = max(min(self.width, self.body.width), last_used + 1)
        if len(cells) >= fewest and not "".join(cells[self.width :]).strip():
            return None
        text = quote(self.delimiter.join(cells))
        return f"Row {number} does not have the table's {self.width} cells: {text}."


def pipe_table(
    pieces: Iterator[list[str]], options: TableOptions, wanted: Sequence[str]
) -> RawTable:
    """Reads no further than the first good row. A batch with bad lines has the column "error"."""
    lines = _opening_lines(pieces, options, wanted)
    if (first_row := _first_json_row(lines, options, wanted)) is not None:
        # The lines above it are bad ones, and `[INFO] …` must not pass for a JSON array.
        above = [_UNSPLIT if is_content(line) else "" for line in lines[:first_row]]
        return json_table(chain([above + lines[first_row:]], pieces), options, wanted, live=True)
    delimiter = delimiter_of(lines, options, wanted)
    splitter = _Splitter(delimiter, prose=range(MAX_LINE_CHARS))
    heading, below = _heading_of(list(splitter.rows(lines[:HEAD_ROWS])), delimiter, options, wanted)
    done = min((number for number, _ in (*below, *splitter.open)), default=len(lines) + 1) - 1

    # A first row that lacks its time may be a bad one, so a few more are awaited.
    sample = heading.well_formed(below)
    while 0 < len(sample) < MOST_DOUBTFUL_ROWS and not heading.timed(sample, options, wanted):
        if len(lines) >= HEAD_ROWS or (more := next(pieces, None)) is None:
            break
        lines += more
        sample += heading.well_formed(splitter.rows(more[:HEAD_ROWS]))
    sample = heading.timed(sample, options, wanted) or sample

    columns = ([cells[i] for cells in sample if i < len(cells)] for i in range(heading.width))
    return RawTable(
        names=heading.names,
        head=[pa.array(column, pa.string()) for column in columns],
        read=partial(_batches, heading, chain([lines[done:]], pieces), done),
        semicolons=delimiter == ";",
    )


def _opening_lines(
    pieces: Iterator[list[str]], options: TableOptions, wanted: Sequence[str]
) -> list[str]:
    """What has arrived by the time that a row of data has."""
    lines: list[str] = []
    for piece in pieces:
        lines += piece
        if len(lines) >= HEAD_ROWS or _first_json_row(lines, options, wanted) is not None:
            break
        ends = range(len(lines), len(lines) - len(piece), -1)
        if any(_reaches_data(lines[:end], options, wanted) for end in ends):
            break
    return lines


def _heading_of(
    head: list[Row], delimiter: str, options: TableOptions, wanted: Sequence[str]
) -> tuple[_Heading, list[Row]]:
    """The heading, and the rows below it."""
    # A lone cell below the header is a log line, which must not pass for a row of units.
    wide = [row for row in head if len(row[1]) > 1]
    names, last, body = locate(wide or head, options.header, wanted)
    above = [cells for number, cells in head if number <= last]
    return _Heading(delimiter, names, above, body), [row for row in head if row[0] > last]


def _batches(
    heading: _Heading, pieces: Iterable[list[str]], done: int, indices: Sequence[int]
) -> Iterator[pa.RecordBatch]:
    """The chosen columns of the lines after the first `done`, as those arrive."""
    prose = set(range(heading.width)) - {*indices, *heading.body.valued}
    splitter, last_used = _Splitter(heading.delimiter, prose, done), max(indices)
    chunks = chain(map(splitter.rows, pieces), [splitter.rest()])
    for chunk in _without_legend(chunks, heading.body):
        if rows := [row for row in chunk if not heading.is_aside(row[1])]:
            errors = [
                splitter.faults.pop(row[0], None) or heading.misfit(row, last_used) for row in rows
            ]
            chosen = {index: _column(rows, index) for index in indices}
            yield batch(chosen, [number for number, _ in rows], errors if any(errors) else None)


def _first_json_row(lines: list[str], options: TableOptions, wanted: Sequence[str]) -> int | None:
    """Where the rows begin, if these are JSON lines after a log line or the end of a cut one."""
    at = next((at for at, line in enumerate(lines[:HEAD_ROWS]) if _is_json_row(line, wanted)), None)
    if at is None:
        return None
    # Below a header, such a line is itself the bad one.
    above = _Splitter(delimiter_of(lines[:at], options, wanted), prose=()).rows(lines[:at])
    return None if any(has_names(cells, wanted) for _, cells in above) else at


def _is_json_row(line: str, wanted: Sequence[str]) -> bool:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(row, dict) and bool(wanted) and has_names([*row], wanted)


def _column(rows: list[Row], index: int) -> pa.Array:
    return pa.array([cells[index] if index < len(cells) else "" for _, cells in rows], pa.string())


def _without_legend(chunks: Iterable[Iterable[Row]], body: Body) -> Iterator[list[Row]]:
    """Words after an empty line may be a piped file's legend. They are bad only if data follows."""
    held: list[Row] = []
    for chunk in chunks:
        rows = []
        for row in chunk:
            is_empty = _is_empty(row[1])
            if is_empty or (0 < len(held) < HEAD_ROWS and body.is_remark(row[1])):
                held += [] if is_empty and held else [row]
            else:
                rows += [*held, row]
                held = []
        yield rows
    note_footer(held)


def _is_empty(cells: list[str]) -> bool:
    return len(cells) < 2 and not "".join(cells).strip()


def _reaches_data(lines: list[str], options: TableOptions, wanted: Sequence[str]) -> bool:
    """Whether the last row is data: one of values alone, or any with the wanted columns."""
    splitter = _Splitter(delimiter_of(lines, options, wanted), prose=range(MAX_LINE_CHARS))
    below = (cells for number, cells in splitter.rows(lines) if number > (options.header or 0))
    plain = [cells for cells in below if any(cells) and not COMMENT.match(cells[0])]
    if not plain or options.header is not None:
        return bool(plain)
    *above, last = plain
    headed = any(has_names(cells, [name]) for cells in above for name in wanted)
    known = headed or has_names([default_name(i) for i in range(len(last))], wanted)
    values, words = any(map(is_value, last)), any(map(is_word, last))
    is_data = known and values if words else headed or (values and len(last) >= len(wanted))
    return is_data and len(last) > 1

"""Delimited text from a live pipe: no row waits for the next, and a bad line spoils no other."""

import csv
import json
from collections.abc import Container, Iterable, Iterator, Sequence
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
from teb_deploy.data.table.split.data_block import is_comment, note_footer
from teb_deploy.data.table.split.header import COMMENT, Body, has_names, is_value, is_word, locate
from teb_deploy.data.table.split.json_lines import json_table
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


def pipe_table(
    pieces: Iterator[list[str]], options: TableOptions, wanted: Sequence[str]
) -> RawTable:
    """Reads no further than the first good row. Its batches have the column "error"."""
    lines: list[str] = []
    for piece in pieces:
        lines += piece
        if (first_row := _first_json_row(lines, options, wanted)) is not None:
            # The lines above it are bad ones, and `[INFO] …` must not pass for a JSON array.
            lines[:first_row] = [line.strip() and _UNSPLIT for line in lines[:first_row]]
            return json_table(chain([lines], pieces), options, wanted, live=True)
        if len(lines) >= HEAD_ROWS or any(
            _reaches_data(lines[: len(lines) - unseen], options, wanted)
            for unseen in range(len(piece))
        ):
            break
    delimiter = delimiter_of(lines, options, wanted)
    first = _Splitter(delimiter, prose=range(MAX_LINE_CHARS))
    head = list(first.rows(lines[:HEAD_ROWS]))
    # A lone cell below the header is a log line, which must not pass for a row of units.
    wide = [row for row in head if len(row[1]) > 1]
    names, above, body = locate(wide or head, options.header, wanted)
    width, heading = len(names), [cells for number, cells in head if number <= above]
    below = [row for row in head if row[0] > above]
    start = min((number for number, _ in (*below, *first.open)), default=len(lines) + 1)

    def candidates(rows: Iterable[Row]) -> list[list[str]]:
        fitting = (cells for _, cells in rows if len(cells) in (width, body.width))
        return [cells for cells in fitting if not _is_aside(cells, heading, width)]

    def has_time(cells: list[str]) -> bool:
        return not lacks_time(zip_longest(names, cells[:width], fillvalue=""), options, wanted)

    sample = candidates(below)
    while 0 < len(sample) < MOST_DOUBTFUL_ROWS and not any(map(has_time, sample)):
        if len(lines) >= HEAD_ROWS or (more := next(pieces, None)) is None:
            break
        lines += more
        sample += candidates(first.rows(more[:HEAD_ROWS]))
    sample = [*filter(has_time, sample)] or sample

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        prose = set(range(width)) - {*indices, *body.valued}
        splitter = _Splitter(delimiter, prose, done=start - 1)
        chunks = chain(map(splitter.rows, chain([lines[start - 1 :]], pieces)), [splitter.rest()])
        # A feed may leave out blank cells at the end, if its first rows do.
        fewest = max(min(width, body.width), max(indices) + 1)

        def error(number: int, cells: list[str]) -> str | None:
            if number in splitter.faults:
                return splitter.faults.pop(number)
            if len(cells) < fewest or "".join(cells[width:]).strip():
                text = quote(delimiter.join(cells))
                return f"Row {number} does not have the table's {width} cells: {text}."
            return None

        for chunk in _without_legend(chunks, body):
            if rows := [row for row in chunk if not _is_aside(row[1], heading, width)]:
                chosen = {index: _column(rows, index) for index in indices}
                yield batch(chosen, [number for number, _ in rows], list(starmap(error, rows)))

    columns = ([cells[i] for cells in sample if i < len(cells)] for i in range(width))
    first_cells = [pa.array(column, pa.string()) for column in columns]
    return RawTable(names=names, head=first_cells, read=read, semicolons=delimiter == ";")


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


def _is_aside(cells: list[str], heading: list[list[str]], width: int) -> bool:
    """An empty line, the heading again, or a comment, unless that is stray bytes."""
    if _is_empty(cells):
        return True
    if is_comment(cells, width):
        text = "".join(cells).replace("\t", " ")
        return text.isprintable() and "\ufffd" not in text
    return cells in heading and not is_value(cells[0])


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

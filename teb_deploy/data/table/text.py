"""Delimited text, from a file or a pipe, as rows of cells."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import charset_normalizer

from teb_deploy.data.table.grid import COMMENT, Row, grid_table, has_names, is_value, is_word
from teb_deploy.data.table.options import DELIMITER_NAMES, TableOptions
from teb_deploy.data.table.raw import HEAD_ROWS, MAX_LINE_CHARS, RawTable, default_name
from teb_deploy.errors import TebError


def text_table(
    blocks: Iterator[bytes], options: TableOptions, wanted: Sequence[str], *, live: bool
) -> RawTable:
    """Read as little as settles the dialect. If `live`, that ends with the first row of data."""
    pieces = _lines(blocks, options.encoding)
    lines: list[str] = []
    for piece in pieces:
        lines += piece
        if len(lines) >= HEAD_ROWS or (live and _reaches_data(lines, options, wanted)):
            break
    delimiter = _delimiter(lines, options)
    chunks = _rows(chain([lines], pieces), delimiter)
    head = next(chunks, [])
    table = grid_table(head, chunks, options.header, wanted, spaced=delimiter == " ", live=live)
    return replace(table, semicolons=delimiter == ";")


def _lines(blocks: Iterator[bytes], encoding: str | None) -> Iterator[list[str]]:
    """The lines that each block completes, whatever their ends."""
    start = b""
    for block in blocks:
        start += block
        if b"\n" in block or b"\r" in block or len(start) > MAX_LINE_CHARS:
            break
    # A stray byte in an unused column costs nothing; in a used one it is refused with its row.
    decoder = codecs.getincrementaldecoder(encoding or _encoding(start))(errors="replace")
    rest, after_return = "", False
    for block in chain([start], blocks):
        text = decoder.decode(block).replace("\ufeff", "")
        if not text:
            continue
        # A line is complete at its \r, without waiting to see whether \n follows.
        fresh = text.removeprefix("\n") if after_return else text
        after_return = text.endswith("\r")
        lines = io.StringIO(rest + fresh, newline=None).readlines()
        rest = lines.pop() if lines and not lines[-1].endswith("\n") else ""
        if len(rest) > MAX_LINE_CHARS:
            raise TebError(f"A line is past the limit of {MAX_LINE_CHARS:,} characters.")
        yield lines
    yield [rest] if rest else []


def _encoding(start: bytes) -> str:
    # Whole lines and an even length, so that no character is cut in two.
    end = max(start.rfind(b"\n"), start.rfind(b"\r")) + 1 or len(start)
    guess = charset_normalizer.from_bytes(
        start[: end & ~1 or end],
        cp_isolation=["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"],
        threshold=1.0,
    ).best()
    if guess is None or "\0" in str(guess):
        raise TebError(
            "This is not a text table, a Parquet file or a workbook. "
            "Unpack it if it is compressed, or give its --encoding."
        )
    return guess.encoding


def _delimiter(lines: list[str], options: TableOptions) -> str:
    if options.delimiter:
        return DELIMITER_NAMES.get(options.delimiter, options.delimiter)
    kept = [
        line.strip("\n") for line in lines[:HEAD_ROWS] if line.strip() and not COMMENT.match(line)
    ]
    # The sniffer is misled by quotes, and is slow on long lines.
    kept = [re.sub(r'"[^"]*"|[^\t;|,]+', "x", line) for line in kept]
    middle = len(kept) // 2
    # Titles and footers have another shape, so narrower samples follow. The comma comes last,
    # because it also stands inside numbers.
    for sample in (kept[-50:], kept[middle : middle + 3], kept[-2:]):
        for delimiter in "\t;|,":
            with suppress(csv.Error):
                return csv.Sniffer().sniff("\n".join(sample), delimiter).delimiter
    return (
        " "
        if any(len(line.split()) > 1 and is_value(line.split()[-1]) for line in lines[-3:])
        else ","
    )


def _rows(pieces: Iterator[list[str]], delimiter: str) -> Iterator[list[Row]]:
    """Rows in chunks, each ending where the input that has arrived so far ends."""
    waiting: deque[str] = deque()

    def lines() -> Iterator[str]:
        for piece in pieces:
            waiting.extend(
                [line.replace("\t", " ").strip() for line in piece] if delimiter == " " else piece
            )
            while waiting:
                yield waiting.popleft()

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    done = 0
    try:
        for cells in reader:
            rows.append((done + 1, cells))
            if (
                reader.line_num > done + 1
                and cells[-1].count(delimiter) > cells[-1].count("\n") - 2 > 0
                and cells[-1].endswith("\n")
            ):
                raise csv.Error
            done = reader.line_num
            if not waiting:
                yield rows
                rows = []
    except csv.Error:
        raise TebError(
            f"Row {done + 1} has an unclosed quote or a huge cell. Correct it."
        ) from None


def _reaches_data(lines: list[str], options: TableOptions, wanted: Sequence[str]) -> bool:
    """Whether a row of data has arrived: one of values alone, or any under the wanted header."""
    plain = [
        line for line in lines[options.header or 0 :] if line.strip() and not COMMENT.match(line)
    ]
    if not plain or options.header is not None:
        return bool(plain)
    rows = [
        cells for _, cells in next(_rows(iter([lines]), _delimiter(lines, options)), []) if cells
    ]
    last = rows[-1]
    if len(last) >= len(wanted) and any(map(is_value, last)) and not any(map(is_word, last)):
        return True
    if has_names([default_name(i) for i in range(len(last))], wanted) == len(wanted):
        return any(map(is_value, last))
    headed = [at for at, cells in enumerate(rows[:-1]) if has_names(cells, wanted)]
    # Words alone, straight under the header, may be its units.
    return bool(headed) and (
        headed[0] < len(rows) - 2 or any(map(is_value, last)) or not any(map(is_word, last))
    )

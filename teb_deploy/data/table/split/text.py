"""Delimited text, as rows of cells."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import charset_normalizer

from teb_deploy.data.table.options import DELIMITER_NAMES, TableOptions
from teb_deploy.data.table.raw import MAX_LINE_CHARS, RawTable, Row
from teb_deploy.data.table.spelling.cells import SIGN
from teb_deploy.data.table.split.data_block import grid_table
from teb_deploy.data.table.split.header import COMMENT, has_names, head_length, is_value, is_word
from teb_deploy.errors import TebError, option

_DELIMITERS = "\t;|,"  # the comma is last, because it also stands inside numbers
_DECIMAL_COMMA = re.compile(rf"{SIGN}\d+,\d+([eE]{SIGN}\d+)?")
_LATIN_TEXT = re.compile(rb"[\t\r\n -~\xa0-\xff]*")
_QUOTED = re.compile(r'"[^"]*"')
_SPACED_CELL = re.compile(rf"(?:{_QUOTED.pattern}|\S)+")
_LINES_AT_ONCE = 500
"""More rows than this would live long enough to set off Python's full garbage collections."""


def text_table(
    pieces: Iterator[list[str]], options: TableOptions, wanted: Sequence[str]
) -> RawTable:
    """Read as little as settles the dialect."""
    lines: list[str] = []
    for piece in pieces:
        lines += piece
        if len(lines) >= head_length(lines):
            break
    delimiter = delimiter_of(lines, options, wanted)
    chunks = _rows(chain([lines], _shortened(pieces)), delimiter)
    head = next(chunks, [])
    table = grid_table(head, chunks, options.header, wanted, spaced=delimiter == " ")
    return replace(table, semicolons=delimiter == ";")


def _shortened(pieces: Iterator[list[str]]) -> Iterator[list[str]]:
    for piece in pieces:
        for start in range(0, len(piece), _LINES_AT_ONCE):
            yield piece[start : start + _LINES_AT_ONCE]


def lines_of(blocks: Iterator[bytes], encoding: str | None, *, live: bool) -> Iterator[list[str]]:
    """The lines that each block completes, whatever their ends.

    If `live`, an overlong line is cut just past the limit, for its reader to refuse.
    """
    start = b""
    for block in blocks:
        start += block
        if b"\n" in block or b"\r" in block or len(start) > MAX_LINE_CHARS:
            break
    # A stray byte in an unused column costs nothing; in a used one it is refused with its row.
    encoding = encoding or _encoding(_without_stray_bytes(start) if live else start)
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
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
        if live:
            rest = rest[: MAX_LINE_CHARS + 1]
        elif len(rest) > MAX_LINE_CHARS:
            raise TebError(f"A line is past the limit of {MAX_LINE_CHARS:,} characters.")
        yield lines
    yield [rest] if rest else []


def _without_stray_bytes(start: bytes) -> bytes:
    """A feed's first line, and the later ones that can be trusted to tell its encoding."""
    first, *later = start.splitlines(keepends=True) or [b""]
    if b"\0" in first or not first.isascii():  # UTF-16 has a zero byte in every ASCII letter.
        return start if b"\0" in first else first
    texts = {line: line.decode(errors="replace") for line in later if not line.isascii()}
    in_utf_8 = [line for line, text in texts.items() if "\ufffd" not in text]
    in_latin = [line for line in texts if _LATIN_TEXT.fullmatch(line)]
    return b"".join([first, *(in_utf_8 or in_latin)])


def _encoding(start: bytes) -> str:
    # Whole lines and an even length, so that no character is cut in two.
    end = max(start.rfind(b"\n"), start.rfind(b"\r")) + 1 or len(start)
    readings = charset_normalizer.from_bytes(
        start[: end & ~1 or end],
        cp_isolation=["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"],
        threshold=1.0,
    )
    # Other text is hardly ever valid UTF-8 by chance, however odd its letters may look.
    guess = min(readings, key=lambda r: r.encoding != "utf_8" or "\0" in str(r), default=None)
    if guess is None or "\0" in str(guess):
        raise TebError(
            "This is not a text table, a Parquet file or a workbook, plain or in gzip or zip.",
            f"Unpack it, or give its {option('encoding')}.",
        )
    return guess.encoding


def delimiter_of(lines: list[str], options: TableOptions, wanted: Sequence[str]) -> str:
    """The user's, or the one between the wanted names, or else the sniffer's."""
    if options.delimiter:
        return DELIMITER_NAMES.get(options.delimiter, options.delimiter)
    head = lines[: head_length(lines)]
    kept = [line for line in head if line.strip() and not COMMENT.match(line)]
    unquoted = [line.replace('"', "") for line in kept]
    for delimiter in _DELIMITERS if len(",".join(wanted).split(",")) > 1 else ():
        if any(has_names(line.split(delimiter), wanted) for line in unquoted if delimiter in line):
            return delimiter
    # The sniffer is misled by quotes, and is slow on long lines.
    shapes = [re.sub(r'"[^"]*"|[^\t;|,"]+|"', "x", line) for line in kept]
    decimal = any(map(_has_decimal_commas, kept[-3:]))
    for count in (50, 2, 1):  # titles have another shape, and a short table is mostly titles
        for delimiter in _DELIMITERS[:-1] if decimal else _DELIMITERS:
            with suppress(csv.Error):
                return csv.Sniffer().sniff("\n".join(shapes[-count:]), delimiter).delimiter
    spaced = (words for words in map(str.split, unquoted[-3:]) if len(words) > 1)
    return " " if decimal or any(map(is_value, chain.from_iterable(spaced))) else ","


def _has_decimal_commas(line: str) -> bool:
    """Whether spaces separate values, and commas stand only inside them, as in 0,1 2,3."""
    cells = _SPACED_CELL.findall(line)
    others = [cell for cell in cells if not _DECIMAL_COMMA.fullmatch(cell)]
    if len(cells) < 2 or others == cells:
        return False
    return not any("," in cell or is_word(cell) for cell in others if not _QUOTED.fullmatch(cell))


def _rows(pieces: Iterator[list[str]], delimiter: str) -> Iterator[list[Row]]:
    """Rows in chunks, each ending where the input that has arrived so far ends."""
    if delimiter == " ":
        pieces = ([line.replace("\t", " ").strip() for line in piece] for piece in pieces)
    # Unless strict, a stray quote would swallow the rows up to the next one.
    split = partial(csv.reader, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    for piece in filter(None, pieces):
        rows: list[Row] = []
        try:
            if '"' not in "".join(piece):  # Then each line is a row, which is much quicker to read.
                rows.extend(enumerate(split(piece), done + 1))
                done += len(piece)
            else:
                waiting, start = deque(piece), done
                reader = split(_on_demand(waiting, pieces))
                while waiting:
                    rows.append((done + 1, next(reader)))
                    done = start + reader.line_num
                    _check_swallows_none(rows[-1], done, delimiter)
        except csv.Error:
            number = max(done, rows[-1][0] if rows else 0) + 1
            raise TebError(
                f"Row {number} has an unclosed quote or a huge cell.", "Correct it."
            ) from None
        yield rows


def _on_demand(waiting: deque[str], pieces: Iterator[list[str]]) -> Iterator[str]:
    """The waiting lines, and those of later pieces if a quoted cell goes on into them."""
    for piece in chain([[]], pieces):
        waiting.extend(piece)
        while waiting:
            line = waiting.popleft()
            # A quote in a comment opens no cell.
            yield line.replace('"', "") if line.startswith(("# ", "% ")) else line


def _check_swallows_none(row: Row, last_line: int, delimiter: str) -> None:
    """Refuse a row whose lines are rows themselves, as they are between two ditto marks."""
    number, cells = row
    if last_line == number:
        return
    first, *later = (
        line.split(delimiter.strip(" ") or None) for line in delimiter.join(cells).split("\n")
    )
    valued = [index for index, cell in enumerate(first) if is_value(cell)]
    for line in later if valued else ():
        if len(line) == len(first) > 1 and not any(is_word(line[index]) for index in valued):
            raise TebError(
                f"A quote in row {number} takes the rows of data up to {last_line} into one cell.",
                "Remove that quote.",
            )

"""JSON objects, one on each line or all in one array, as the rows of a table."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, starmap

import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import HEAD_ROWS, RawTable, batch, listing
from teb_deploy.data.table.split.data_block import is_legible
from teb_deploy.data.table.split.header import COMMENT, has_names
from teb_deploy.data.table.split.sampling import MOST_DOUBTFUL_ROWS, has_any_name, lacks_time
from teb_deploy.errors import TebError

Record = tuple[int, dict[str, str]]
"""A row's number, and its cells by name."""

# Numbers stay text, which is exact, so that they are read by the same rules as any file's.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def json_table(
    pieces: Iterator[list[str]], options: TableOptions, wanted: Sequence[str], *, live: bool
) -> RawTable:
    """The columns are the keys of the first rows. If `live`, those are the first good ones."""
    faults: dict[int, str] | None = {} if live else None
    chunks = _records(pieces, faults)
    head, sample = _start_of_pipe(chunks, options, wanted) if live else _start_of_file(chunks)
    names = list(dict.fromkeys(name for _, cells in sample for name in cells))

    def column(records: list[Record], name: str) -> pa.Array:
        return pa.array([cells.get(name, "") for _, cells in records], pa.string())

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        used = {names[index] for index in indices}

        def error(number: int, cells: dict[str, str]) -> str | None:
            if faults and number in faults:
                return faults.pop(number)
            return f"Row {number} has none of the model's keys." if used.isdisjoint(cells) else None

        for records in filter(None, chain([head], chunks)):
            chosen = {index: column(records, names[index]) for index in indices}
            errors = list(starmap(error, records)) if live else []
            yield batch(chosen, [number for number, _ in records], errors if any(errors) else None)

    first = [column(sample, name) for name in names]
    return RawTable(names=[name.strip() for name in names], head=first, read=read, decimal=".")


def _start_of_file(chunks: Iterator[list[Record]]) -> tuple[list[Record], list[Record]]:
    """The records that had to be read, and those of them that show what the table is like."""
    head: list[Record] = []
    for chunk in chunks:
        head += chunk
        if len(head) >= HEAD_ROWS:
            break
    return head, head[:HEAD_ROWS]


def _start_of_pipe(
    chunks: Iterator[list[Record]], options: TableOptions, wanted: Sequence[str]
) -> tuple[list[Record], list[Record]]:
    """The same, reading no further than the first good row. A log line may be JSON too."""
    head: list[Record] = []
    rows: list[Record] = []
    for waits, chunk in enumerate(chunks):
        head += chunk
        objects = [(row, cells) for row, cells in head[:HEAD_ROWS] if cells]
        rows = [each for each in objects if not wanted or has_any_name([*each[1]], wanted)]
        timed = [each for each in rows if not lacks_time(each[1].items(), options, wanted)]
        if any(has_names([*cells], wanted) for _, cells in timed):
            return head, timed
        if len(rows) >= MOST_DOUBTFUL_ROWS or len(head) >= HEAD_ROWS:
            break
        if not waits:  # The keys may be misspelled, and the next line long in coming.
            note(f"Waiting for a good line with the keys {listing(wanted)}.")
    return head, rows or head[:HEAD_ROWS]


def _records(pieces: Iterator[list[str]], faults: dict[int, str] | None) -> Iterator[list[Record]]:
    """With `faults`, a bad line is a record without cells, and its error goes there."""
    done, has_begun = 0, False
    for lines in pieces:
        filled = [(row, line) for row, line in enumerate(lines, done + 1) if is_content(line)]
        if filled and not has_begun and filled[0][1].lstrip().startswith("["):
            whole = chain(lines, chain.from_iterable(pieces))
            text = "".join(line if is_content(line) else "\n" for line in whole)
            yield [_record(row, value) for row, value in enumerate(_parsed(text, done + 1), 1)]
            return
        done, has_begun = done + len(lines), has_begun or bool(filled)
        records: list[Record] = []
        for row, line in filled:
            try:
                records.append(_record(row, _parsed(line, row)))
            except TebError as error:
                if faults is None:
                    raise
                faults[row] = str(error)
                records.append((row, {}))
        if records:
            yield records


def is_content(line: str) -> bool:
    """Whether a line is neither empty nor a comment."""
    return bool(line.strip()) and not (COMMENT.match(line) and is_legible(line))


def _parsed(text: str, row: int) -> list[object]:
    try:
        return _decode(text.rstrip())
    except (json.JSONDecodeError, RecursionError) as error:
        row += getattr(error, "lineno", 1) - 1
        raise TebError(f"Row {row} is not valid JSON.", "Write one whole object a line.") from error


def _record(row: int, value: object) -> Record:
    if not isinstance(value, dict):
        raise TebError(f"Row {row} is not a JSON object with a key for each column.")
    return row, dict(_cells(value))


def _cells(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A nested object's keys are joined by dots."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            # JSON can spell half of a surrogate pair, which is no character.
            yield (
                prefix + key,
                "" if value is None else str(value).encode(errors="replace").decode(),
            )

"""Opening one source as a raw table. A file's first bytes tell its format, not its name."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from teb_deploy.data.table.open.sources import InMemory, Source
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import MAX_FILE_BYTES, ColumnRef, RawTable
from teb_deploy.data.table.split.json_lines import json_table
from teb_deploy.data.table.split.live import live_table
from teb_deploy.data.table.split.text import lines_of, text_table
from teb_deploy.data.table.split.typed import memory_table, parquet_table
from teb_deploy.data.table.split.workbook import workbook_table
from teb_deploy.errors import TebError, option

_BLOCK_BYTES = 2**18
_PARQUET = b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*("|$)')
_DAMAGE = (
    *(pa.ArrowException, OSError, OverflowError, UnicodeError),
    *(EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)
"""What Arrow and the unpackers raise for a damaged file."""


@contextmanager
def open_table(
    source: Source,
    options: TableOptions,
    refs: Iterable[ColumnRef] = (),
    *,
    streaming: bool = False,
) -> Iterator[RawTable]:
    """`refs` are the columns that will be asked for. `streaming` lifts the limit on size."""
    if options.clips is not None:
        raise TebError(
            f"{option('clips')} is for NumPy arrays.",
            f"Tell a table's series apart with {option('by')}.",
        )
    if isinstance(source, InMemory):
        yield memory_table(source.table)
        return
    if source.table:
        yield source.table
        return
    # A position, or a pattern that matches anything, does not tell the header from other rows.
    wanted = [ref for ref in refs if isinstance(ref, str) and re.search(r"[^\d\s,*?]", ref)]
    try:
        with source.open() as file:
            yield _table(
                file, options, wanted, live=source.piped and streaming, limit=not streaming
            )
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:  # The system failed, and not the file.
            raise
        cause = str(error).partition("\n")[0]
        raise TebError(f"Cannot read {source.path}: {cause}") from error


def _table(
    file: IO[bytes], options: TableOptions, wanted: Sequence[str], *, live: bool, limit: bool
) -> RawTable:
    start, blocks = _blocks(file, live, limit)
    unpack = next((f for magic, f in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if unpack:
        start, blocks = _blocks(unpack(_Joined(blocks)), live, limit)
    if start.startswith((_PARQUET, *_WORKBOOKS)):
        if live or unpack or isinstance(file, zipfile.ZipExtFile):
            file = io.BytesIO(b"".join(blocks))  # Both formats keep their index at the end.
        file.seek(0)
        is_parquet = start.startswith(_PARQUET)
        return parquet_table(file) if is_parquet else workbook_table(file, options, wanted)
    if _JSON.match(start):
        lines = lines_of(blocks, options.encoding or "utf-8", live=live)
        return json_table(lines, options, wanted, live=live)
    lines = lines_of(blocks, options.encoding, live=live)
    return (live_table if live else text_table)(lines, options, wanted)


def _blocks(file: Any, live: bool, limit: bool) -> tuple[bytes, Iterator[bytes]]:
    """The first block, and all blocks. If `live`, a block is whatever has arrived."""
    read = file.read1 if live else file.read

    def counted() -> Iterator[bytes]:
        size = 0
        while block := read(_BLOCK_BYTES):
            size += len(block)
            if limit and size > MAX_FILE_BYTES:
                raise TebError(
                    f"The file unpacks past the limit of {MAX_FILE_BYTES >> 30} GiB.",
                    "Use a part of it.",
                )
            yield block

    blocks = counted()
    start = next(blocks, b"")
    return start, chain([start], blocks)


class _Joined:
    """Blocks as a file again, for an unpacker to read."""

    def __init__(self, blocks: Iterator[bytes]):
        self._blocks, self._block = blocks, io.BytesIO()

    def read(self, size: int) -> bytes:
        if data := self._block.read(size):
            return data
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.read(size)

"""Unpacking one file. Its first bytes tell its format, not its name."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, Literal

import pyarrow as pa

from teb_deploy.data.table.open.sources import File
from teb_deploy.data.table.raw import MAX_FILE_BYTES
from teb_deploy.errors import TebError

_BLOCK_BYTES = 2**18
_PARQUET = b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_JSON = re.compile(rb'(\xef\xbb\xbf)?(\s*(#|%|//|```)[^\r\n]*[\r\n])*\s*(\[\s*)?\{\s*("|$)')
"""An object or an array of them, after any comments."""
_DAMAGE = (
    *(pa.ArrowException, OSError, OverflowError, UnicodeError),
    *(EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)
"""What Arrow and the unpackers raise for a damaged file."""


@dataclass(frozen=True)
class Contents:
    """What a file holds, once it is unpacked."""

    format: Literal["parquet", "workbook", "json", "text"]
    blocks: Iterator[bytes]
    file: IO[bytes]
    """For Parquet and workbooks, which keep their index at the end: the same bytes, seekable."""


@contextmanager
def opened(source: File, *, streaming: bool) -> Iterator[Contents]:
    """`streaming` lifts the limit on size. Damage that shows while reading becomes a `TebError`."""
    try:
        with source.open() as file:
            yield _contents(file, live=source.piped and streaming, limit=not streaming)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:  # The system failed, and not the file.
            raise
        cause = str(error).partition("\n")[0]
        raise TebError(f"Cannot read {source.path}: {cause}") from error


def _contents(file: IO[bytes], *, live: bool, limit: bool) -> Contents:
    start, blocks = _blocks(file, live, limit)
    unpack = next((f for magic, f in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if unpack:
        start, blocks = _blocks(unpack(_Joined(blocks)), live, limit)
    if not start.startswith((_PARQUET, *_WORKBOOKS)):
        return Contents("json" if _JSON.match(start) else "text", blocks, file)
    if live or unpack or isinstance(file, zipfile.ZipExtFile):
        file = io.BytesIO(b"".join(blocks))
    file.seek(0)
    return Contents("parquet" if start.startswith(_PARQUET) else "workbook", blocks, file)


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

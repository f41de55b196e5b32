"""What counts as data: files, folders, globs, archives, a pipe, or a table in memory."""

import glob
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.table.raw import MAX_FILE_BYTES, MAX_FILES, NoRows, RawTable, natural_order
from teb_deploy.errors import TebError

_SUFFIX = re.compile(
    r"(\.(csv|tsv|tab|txt|dat|data|asc|rdb|lvm|parquet|pq|xls[xmb]?|ods|json|jsonl|ndjson"
    r"|zip|gz|bz2|xz))+$",
    re.I,
)
ARRAY_SUFFIX = re.compile(r"\.np[yz]$", re.I)
_NO_TABLE = re.compile(r"[._~]|(readme|licen[cs]e|datapackage)\b|metadat(a\b|(a|en)_)", re.I)
"""How the names start of hidden files, lock files, and the notes that come with a data set."""
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.I)
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


@dataclass(frozen=True)
class File:
    path: PurePath
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    piped: bool = False
    name: str = ""
    """What its series is called: the stem, behind the folders in which the files differ."""
    table: RawTable | None = None
    """Its cells, where they have been read already; see `teb_deploy.data.table.split.holding`."""


@dataclass(frozen=True)
class InMemory:
    table: object
    piped: bool = False
    name: str = ""


Source = File | InMemory


def names_files(data: object) -> bool:
    """Whether `data` is a path or a list of paths, and not a table in memory."""
    paths = data if isinstance(data, list | tuple) else [data]
    return bool(paths) and all(isinstance(path, str | os.PathLike) for path in paths)


def paths_in(data: object) -> list[Path]:
    """The files that one or more paths, folders or globs stand for."""
    given = data if isinstance(data, list | tuple) else [data]
    return list(dict.fromkeys(path for one in given for path in _paths(str(one))))


@contextmanager
def sources_of(data: object, *, streaming: bool = False) -> Iterator[Sequence[Source]]:
    """Each can be opened many times, except a pipe if `streaming`, which also lifts the limits."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], File | InMemory):
        yield data
    elif not names_files(data):
        table = as_arrow(data)  # A stream of batches can be read only once.
        yield [InMemory(data if table is None else table)]
    else:
        paths = paths_in(data)
        with ExitStack() as stack:
            files = [file for path in paths for file in _files(path, stack, streaming)]
            if len(files) > MAX_FILES:
                raise TebError(f"{len(files):,} files are past the limit of {MAX_FILES:,}.")
            if len(files) > 1 and streaming and any(file.piped for file in files):
                raise TebError("Give either a pipe or files, not both.")
            yield _named(files)


def as_arrow(data: Any) -> pa.Table | None:
    """The tables of Polars, DuckDB and Arrow itself, which all speak Arrow's stream protocol."""
    if hasattr(type(data), "collect") and hasattr(type(data), "collect_schema"):
        data = data.collect()  # a lazy Polars frame
    if isinstance(data, pd.DataFrame | pd.Series) or not hasattr(data, "__arrow_c_stream__"):
        return None
    stream = pa.chunked_array(data)
    return pa.Table.from_struct_array(stream) if pa.types.is_struct(stream.type) else None


@contextmanager
def blaming(source: Source, sources: Sequence[Source]) -> Iterator[None]:
    """Among several files, a message says which one it is about, and an empty one is left out."""
    try:
        yield
    except TebError as error:
        if len(sources) == 1 or not isinstance(source, File) or str(source.path) in str(error):
            raise
        if isinstance(error, NoRows):
            note(f"{source.path} has no rows of data, and is left out.")
            return
        raise TebError(f"In {source.path}: {error.cause}", error.remedy) from error


def _paths(given: str) -> list[Path]:
    """A file that exists is never taken for a glob, whatever its name.

    A folder or a glob stands for its tables, or, if it has none, for its NumPy files.
    """
    path = Path(given)
    try:
        if given != "-" and path.is_dir():
            found = _in_folder(path, _is_table) or _in_folder(path, _is_arrays)
        elif re.search(r"[*?[]", given) and not path.exists():
            matches = map(Path, glob.glob(given, recursive=True))  # noqa: PTH207  It may be absolute.
            files = [match for match in matches if match.is_file()]
            tables = [file for file in files if _is_table(PurePath(file.name))]
            found = tables or [file for file in files if _is_arrays(PurePath(file.name))] or files
        else:
            return [path]
    except OSError as error:
        raise TebError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if not found:
        raise TebError(f"There is no table in {given}, and no NumPy file.", "Check the path.")
    return found


def _in_folder(folder: Path, is_wanted: Callable[[PurePath], bool]) -> list[Path]:
    """Its own files, or else those of its subfolders."""
    for pattern in ("*", "**/*"):
        files = (path for path in folder.glob(pattern) if path.is_file())
        if found := [path for path in files if is_wanted(path.relative_to(folder))]:
            return found
    return []


def _is_arrays(path: PurePath) -> bool:
    return bool(ARRAY_SUFFIX.search(path.name)) and not any(map(_NO_TABLE.match, path.parts))


def _is_table(path: PurePath) -> bool:
    return bool(_SUFFIX.search(path.name)) and not any(map(_NO_TABLE.match, path.parts))


def _files(path: Path, stack: ExitStack, streaming: bool) -> list[File]:
    """The file itself, or the tables in it if it is an archive."""
    piped = str(path) == "-" or (path.exists() and not path.is_file())
    file = File(path, partial(_open, path), piped)
    if piped and streaming:
        return [file]
    if piped:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "piped"
        with file.open() as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        file = replace(file, open=partial(_open, path))
    with file.open() as opened:
        zipped = opened.read(4) == b"PK\x03\x04"
    if not streaming and path.stat().st_size > MAX_FILE_BYTES:
        raise TebError(
            f"{path} is past the limit of {MAX_FILE_BYTES >> 30} GiB.", "Use a part of it."
        )
    return (_members(file, stack) if zipped else _tar_members(file, stack)) or [file]


def _tar_members(file: File, stack: ExitStack) -> list[File]:
    """Copies of the tables in a tar archive, which can be read quickly only from start to end."""
    if not _TAR.search(file.path.name):
        return []
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    members: list[File] = []
    try:
        with file.open() as opened, tarfile.open(fileobj=opened) as archive:
            for member in archive:
                if member.offset_data + member.size > MAX_FILE_BYTES:
                    raise TebError(
                        f"{file.path} unpacks past the limit of {MAX_FILE_BYTES >> 30} GiB."
                    )
                name = PurePath(member.name.lstrip("/"))
                if member.isfile() and _is_table(name) and (data := archive.extractfile(member)):
                    copy = folder / str(len(members))
                    with copy.open("wb") as written:
                        shutil.copyfileobj(data, written)
                    members.append(File(file.path / name, partial(_open, copy)))
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        cause = str(error).partition("\n")[0]
        raise TebError(f"Cannot unpack {file.path}: {cause}") from error
    if not members:
        raise TebError(f"There is no table in {file.path}.")
    return members


def _members(file: File, stack: ExitStack) -> list[File]:
    """None for a workbook, which is an archive too, or for damage, which opening it will name."""
    with ExitStack() as own:
        try:
            archive = own.enter_context(zipfile.ZipFile(own.enter_context(file.open())))
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
            return []
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
        if _WORKBOOK_PARTS & set(names) or any(name.startswith("xl/") for name in names):
            return []
        tables = [name for name in names if _is_table(PurePath(name))] or names
        stack.push(own.pop_all())
    return [File(file.path / name.lstrip("/"), partial(_unzip, archive, name)) for name in tables]


def _unzip(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except (RuntimeError, zipfile.BadZipFile) as error:  # a password, or an unknown compression
        raise TebError(f"Cannot unpack {name!r}: {error}.", "Unpack the archive first.") from error


def _open(path: Path) -> AbstractContextManager[IO[bytes]]:
    if str(path) == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        return path.open("rb")
    except OSError as error:
        raise TebError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def _named(files: list[File]) -> list[File]:
    """In the natural order of their names."""
    names = series_names([file.path for file in files])
    named = (replace(f, name="" if f.piped else n) for f, n in zip(files, names, strict=True))
    return sorted(named, key=lambda file: natural_order(file.name))


def series_names(files: Sequence[PurePath], suffix: re.Pattern[str] = _SUFFIX) -> list[str]:
    """A name for each file: its stem, wherever those differ."""
    paths = [Path(file).absolute() for file in files]
    names = [suffix.sub("", path.name) for path in paths]
    if len(set(names)) < len(names):
        root = os.path.commonpath([path.parent for path in paths])
        whole = [path.relative_to(root).as_posix() for path in paths]
        names = [suffix.sub("", name) for name in whole]
        names = names if len(set(names)) == len(names) else whole
    return names

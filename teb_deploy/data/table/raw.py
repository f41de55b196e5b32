"""A table whose cells are not interpreted yet: what every kind of input is opened as."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

import pyarrow as pa

from teb_deploy.errors import TebError, option

MAX_FILE_BYTES = 4 * 2**30
MAX_FILES = 100_000
MAX_WORKBOOK_BYTES = 2**30
MAX_LINE_CHARS = 2**20
MAX_ROWS = 10_000_000
MAX_VALUES = 100_000_000

HEAD_ROWS = 200
CHUNK_ROWS = 16_384

_POSITION = re.compile(r"(?:column_)?([0-9]{1,9})")

ColumnRef = str | int
"""A name, or a position from 1."""

Row = tuple[int, list[str]]
"""A row's number in the file, from 1, and its cells."""


class NoRows(TebError):
    """A table without data. Among several files, such a one is only left out."""

    def __init__(self, message: str = "The table has no rows of data.") -> None:
        super().__init__(message)


@dataclass(frozen=True, kw_only=True)
class RawTable:
    names: list[str]
    head: list[pa.Array]
    """The first cells of every column."""
    read: Callable[[Sequence[int]], Iterator[pa.RecordBatch]]
    """Yields the chosen columns, as `batch` packs them. It can be called once."""
    rows: int | None = None
    """The length, where that is known without reading."""
    decimal: str | None = None
    """The decimal mark, where the format fixes it."""
    semicolons: bool = False
    of_index: range = range(0)
    """The columns that are a DataFrame's index."""
    carried: frozenset[str] = frozenset()
    """For a table that was pivoted; see `Recording.carried`."""
    moved: Mapping[int, int] | None = None
    """For a table that was pivoted from one with the same columns: where each of those went."""

    def find(self, ref: ColumnRef) -> int | None:
        """A column by its exact name, its name in any case, or its position (3, column_3)."""
        if isinstance(ref, str) and (found := find_name(self.names, ref)) is not None:
            return found
        position = _POSITION.fullmatch(fold(str(ref)))
        index = int(position[1]) - 1 if position else -1
        if self.moved is not None:
            return self.moved.get(index)
        return index if 0 <= index < len(self.names) else None

    def split(self, ref: ColumnRef) -> list[ColumnRef]:
        """The items of a list such as "a,b", unless a column has that very name."""
        if isinstance(ref, int) or self.find(ref) is not None:
            return [ref]
        return [*items_of(ref)]

    def has(self, ref: ColumnRef) -> bool:
        return all(self.find(item) is not None for item in self.split(ref))

    def indices(self, ref: ColumnRef) -> list[int]:
        return [self.index(item) for item in self.split(ref)]

    def matching(self, pattern: str) -> list[int]:
        return columns_named(self.names, pattern)

    def index(self, ref: ColumnRef) -> int:
        if (found := self.find(ref)) is not None:
            return found
        raise TebError(
            f"There is no column {ref!r}. The columns are {listing(self.names)}.",
            f"Give a name or a position from 1. If that list is wrong, see {option('header')} and "
            f"{option('delimiter')}.",
        )


def batch(
    columns: dict[int, pa.Array], rows: Iterable[int], errors: Sequence[str | None] | None = None
) -> pa.RecordBatch:
    """Columns by their index as text, and under "row" the numbers by which users find the rows.

    Bad lines in a pipe add "error": for each line that could not be split into cells, why not.
    """
    cells = {str(index): column for index, column in columns.items()}
    if errors is not None:
        cells["error"] = pa.array(errors, pa.string())
    return pa.record_batch({**cells, "row": pa.array(rows, pa.int64())})


@lru_cache(2**12)
def fold(name: str) -> str:
    """A name without its case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spaced(name: str) -> str:
    """As `fold`, and with spaces for its underscores. This is the loosest spelling that counts."""
    return fold(name).replace("_", " ")


def find_name(names: Sequence[str], name: str) -> int | None:
    """The place of a name: as it is, or else in any case, or else with spaces for underscores."""
    for spelled in (str.strip, fold, spaced):
        found = [index for index, other in enumerate(names) if spelled(other) == spelled(name)]
        if len(found) > 1:
            raise TebError(
                f"Columns {found[0] + 1} and {found[1] + 1} are both named {name!r}.", "Rename one."
            )
        if found:
            return found[0]
    return None


def columns_named(names: Sequence[str], ref: str) -> list[int]:
    """The places that a name or a pattern stands for. A column of that very name wins."""
    if (found := find_name(names, ref)) is not None:
        return [found]
    return [index for index, name in enumerate(names) if is_pattern(ref) and matches(name, ref)]


def items_of(ref: str) -> list[str]:
    """Those of a list such as "a,b"."""
    return [item.strip() for item in ref.split(",") if item.strip()] or [ref]


def is_position(ref: str) -> bool:
    return bool(_POSITION.fullmatch(fold(ref)))


def is_pattern(ref: ColumnRef) -> bool:
    return isinstance(ref, str) and ("*" in ref or "?" in ref)


def matches(name: str, pattern: str) -> bool:
    """Brackets match themselves, since names keep their units in them."""
    return fnmatchcase(spaced(name), spaced(pattern).replace("[", "[[]"))


def natural_order(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key under which site2 comes before site10."""
    pieces = re.split("([0-9]+)", name)
    digits = (piece.lstrip("0") for piece in pieces)
    return [
        (len(number), number) if index % 2 else piece.casefold()
        for index, (piece, number) in enumerate(zip(pieces, digits, strict=True))
    ], name


def look_alikes(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs that differ only in case or punctuation. That is often a slip, but ids may do so."""
    first_spellings: dict[str, str] = {}
    for name in names:
        if (first := first_spellings.setdefault(fold(name).strip(".,;"), name)) != name:
            yield first, name


def default_name(index: int) -> str:
    return f"column_{index + 1}"


def quote(text: object) -> str:
    """Users' text for a message: short, and with control characters escaped.

    Long text loses its middle, since long names often differ only at their end.
    """
    text = str(text)
    return repr(text if len(text) <= 60 else f"{text[:40]}…{text[-20:]}")


def listing(names: Sequence[str], most: int = 64) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + rest


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_VALUES:
        raise TebError(
            f"The table is past the limit of {MAX_ROWS:,} rows or {MAX_VALUES:,} values.",
            "Use a part of it, or fewer columns.",
        )

"""What the user can say about a file that does not speak for itself."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypedDict

from teb_deploy.data.durations import Duration, seconds_in
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Grid

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_CODE = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")


class TableKeywords(TypedDict, total=False):
    """The fields of `TableOptions`, which every function that reads a table takes as keywords."""

    by: str | int | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    date_order: str | None
    header: int | None
    time: str | int | None
    sheet: str | int | None
    max_gap: float | None
    missing: str | float | Sequence[str | float] | None
    hold: str | int | Sequence[str | int] | None
    every: Duration | None
    sum: str | int | Sequence[str | int] | None
    clips: bool | None


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Settles an ambiguous table. None leaves the matter to the file."""

    by: str | int | None = None
    """The column that tells series apart: sites, machines or trials. Several are "store,item"."""
    delimiter: str | None = None
    """One character, "tab" or "space"."""
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    encoding: str | None = None
    date_order: str | None = None
    """One of "dmy", "mdy" and "ymd"."""
    header: int | None = None
    """The row that holds the column names, from 1; 0 where there is none."""
    time: str | int | None = None
    """The time column's name or position; 0 to take the rows as evenly spaced."""
    sheet: str | int | None = None
    max_gap: float | None = None
    """A pause of more than this many usual steps is a break. None: any that is not routine."""
    missing: str | float | Sequence[str | float] | None = None
    """Numbers or words that stand for a missing value. With "none", no others are looked for."""
    hold: str | int | Sequence[str | int] | None = None
    """Slow columns, whose last value stands until the next is due."""
    every: Duration | Grid | None = None
    """The intervals of a grid to put the rows on, such as "5min". A `Grid` fixes their ends too."""
    sum: str | int | Sequence[str | int] | None = None
    """Columns of which a row of the grid holds the total, in place of the mean."""
    clips: bool | None = None
    """For arrays: whether their first axis counts clips, and their second is time."""

    def __post_init__(self) -> None:
        if isinstance(self.by, list | tuple):
            object.__setattr__(self, "by", ",".join(map(str, self.by)))
        if self.delimiter not in (None, *DELIMITER_NAMES) and len(self.delimiter or "") != 1:
            raise TebError(f"{option('delimiter')} takes one character, 'tab' or 'space'.")
        if self.decimal not in (None, ".", ","):
            raise TebError(f"{option('decimal')} takes '.' or ','.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise TebError(f"{option('date_order')} takes dmy, mdy or ymd.")
        if self.header is not None and self.header < 0:
            raise TebError(f"{option('header')} takes a row number from 1, or 0 for no header.")
        if not isinstance(self.clips, bool | None):
            raise TebError(f"{option('clips')} takes True or False, not {self.clips!r}.")
        if self.every is not None and not isinstance(self.every, Grid):
            seconds_in(self.every)
        gap = 1 if self.max_gap is None else self.max_gap
        if not (isinstance(gap, Real) and 1 <= float(gap) < math.inf):
            raise TebError(f"{option('max_gap')} takes a finite number of usual steps, 1 or more.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise TebError(
                f"Unknown {option('encoding')} {self.encoding!r}.", "Try utf-8 or latin-1."
            ) from None

    @property
    def missing_words(self) -> tuple[str, ...]:
        """All of `missing`, as text in lower case."""
        return tuple(str(value).strip().lower() for value in listed(self.missing))

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        plain = (word.replace("−", "-").replace(",", ".") for word in self.missing_words)
        numbers = (float(word) for word in plain if _CODE.fullmatch(word))
        return tuple(filter(math.isfinite, numbers))


def listed(values: str | float | Iterable[str | float] | None) -> list[str | int]:
    """None, one or several, as a list. What is not text or a position becomes text."""
    if values is None:
        return []
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [value if isinstance(value, int) else str(value) for value in several]


DEFAULTS = TableOptions()

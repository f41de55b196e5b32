"""Where the column names and the data stand among a table's first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from statistics import median_high, mode

from teb_deploy.data.table.raw import (
    HEAD_ROWS,
    NoRows,
    Row,
    default_name,
    is_pattern,
    matches,
    quote,
    spaced,
)
from teb_deploy.data.table.spelling.cells import CURRENCY, LIMIT, NO_NUMBER, SIGN
from teb_deploy.data.table.spelling.dates import is_clock, is_date
from teb_deploy.errors import TebError, option

COMMENT = re.compile(r"\s*(#+|%+|//|```)")
_DIGITS = re.compile(
    rf"({LIMIT})?{SIGN}({CURRENCY})?{SIGN}[.,]?\d[-+−\d\s.,:/'\u2019eETZ]*([AP]M|%|°[CF]?|{CURRENCY})?"
    rf"|{SIGN}\d+([.,]\d+ ?| )[^\W\d]\S{{0,7}}"
)
_UNIT = re.compile(r"[(\[]?[^(\[]*([/%°^]|deg)")
"""A unit on its own, such as m/s or [%], and not one in brackets after a name."""
_YEAR = re.compile(r"(1[6-9]|20)\d\d")
_FEWEST_TIMES_ACROSS = 4
_MOST_LABEL_ROWS = 16
_UNITS = ("m", "mm")
"""In capitals these mark a missing value."""


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a time of day."""
    return bool(_DIGITS.fullmatch(cell.strip())) or is_date(cell.strip())


def is_word(cell: str) -> bool:
    is_missing = cell.strip().lower() in NO_NUMBER and cell.strip() not in _UNITS
    return not is_missing and not is_value(cell)


def has_names(cells: list[str], wanted: Sequence[str]) -> bool:
    """Each of `wanted` is a name or a pattern, or else a list of those."""
    names = set(map(spaced, cells))

    def has(ref: str) -> bool:
        return spaced(ref) in names or (is_pattern(ref) and any(matches(n, ref) for n in names))

    return all(has(ref) or all(map(has, ref.split(","))) for ref in wanted)


@dataclass(frozen=True)
class Body:
    """The usual width of a table's later rows, and those of their columns that hold values."""

    width: int
    valued: list[int]
    is_dated: bool
    """Whether the first of those columns holds dates."""

    @classmethod
    def of(cls, rows: list[list[str]]) -> "Body":
        # Titles stand in the first half, and a legend has fewer values than the data above it.
        counts = [sum(map(is_value, cells)) for cells in rows]
        usual = median_high([count for count in counts if count] or [0])
        rows = [cells for cells, count in zip(rows, counts, strict=True) if count >= usual]
        rows = rows[len(rows) // 2 :]
        width = mode(map(len, reversed(rows)))
        columns = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))
        valued = [i for i, c in enumerate(columns) if sum(map(is_value, c)) > sum(map(is_word, c))]
        first = columns[valued[0]] if valued else [""]
        return cls(width, valued, is_date(first[len(first) // 2].strip()))

    def is_titled(self, cells: list[str]) -> bool:
        """Whether a row has a title where the others have a date, as Max and Height have."""
        first = "".join(self._under_values(cells)[:1])
        return self.is_dated and is_word(first) and not re.search(r"\d", first)

    def has_words(self, cells: list[str]) -> bool:
        return any(map(is_word, self._under_values(cells)))

    def has_values(self, cells: list[str]) -> bool:
        return 2 * len(cells) > self.width and any(map(is_value, self._under_values(cells)))

    def is_data(self, cells: list[str]) -> bool:
        """Whether a row has values, and no words, where the later rows have values."""
        return self.has_values(cells) and not self.has_words(cells)

    def is_labels(self, cells: list[str]) -> bool:
        """Whether a row is names or units: mostly words where later rows have values, no date."""
        under = self._under_values(cells)
        has_words = sum(map(is_word, under)) > sum(map(is_value, under))
        return self.is_titled(cells) or (has_words and not any(map(is_date, cells)))

    def is_remark(self, cells: list[str]) -> bool:
        """Whether a row has a word where the values start, or does not fit their columns."""
        under = self._under_values(cells)
        if any(map(is_word, under[:1])):
            return True
        if len(cells) != self.width and any(map(is_word, cells)):
            return bool(self.valued) and not any(map(is_date, cells))
        if not self.valued or any(map(is_value, under)):
            return False
        return not "".join(cells[: self.valued[-1] + 1]).strip()

    def _under_values(self, cells: list[str]) -> list[str]:
        return [cells[index] for index in self.valued if index < len(cells)]


def head_length(starts: Iterable[str]) -> int:
    """How many rows may hold the header, given how each starts. Opening comments are extra."""
    return HEAD_ROWS + sum(1 for _ in takewhile(COMMENT.match, starts))


def locate(
    head: list[Row], header: int | None, wanted: Sequence[str]
) -> tuple[list[str], int, Body]:
    """The column names, the number of the last row above the data, and the look of the data."""
    rows = {number: cells for number, cells in head if "".join(cells).strip()}
    plain = {number: cells for number, cells in rows.items() if not COMMENT.match(cells[0])}
    if not plain:
        raise NoRows("The table is empty.")
    body = Body.of(list(plain.values()))
    if header is None and not any(_is_headed_by(wanted, cells, body) for cells in rows.values()):
        _refuse_time_across(plain, wanted)
    if header is None and not (header := _header(rows, body, wanted)):
        _refuse_numbered_header(plain)
    if not header:
        data = (n for n, cells in plain.items() if len(cells) == body.width or body.is_data(cells))
        start = next((n for n in data if not body.has_words(plain[n])), min(plain))
        return [default_name(index) for index in range(body.width)], start - 1, body
    if header not in rows:
        raise TebError(
            f"{option('header', header)} names no filled row among the first {HEAD_ROWS}."
        )
    later = [n for n in rows if n > header and (n in plain or len(rows[n]) == body.width)]
    below = list(takewhile(lambda n: body.is_labels(rows[n]), later[:_MOST_LABEL_ROWS]))
    above = takewhile(lambda n: len(plain.get(n, ())) == body.width, range(header - 1, 0, -1))
    labels = {n: _uncommented(rows[n], body.width) for n in sorted([*above, header, *below])}
    names = _names(labels, header)
    if len(names) == body.width - 1 and _has_split_time(plain[max(plain)]):
        names.insert(1, default_name(1))
    return names, max([header, *below]), body


def _has_split_time(cells: list[str]) -> bool:
    """Between spaces, a date and its time of day are two cells under one name."""
    return len(cells) > 2 and is_date(cells[0]) and is_clock(cells[1])


def _names(labels: dict[int, list[str]], header: int) -> list[str]:
    """The header's names. Those that repeat are joined with the row that tells them apart."""
    names = [name.strip() for name in labels[header]]
    repeated = {name for name, count in Counter(names).items() if name and count > 1}
    for number in sorted(labels, key=lambda number: abs(number - header))[1:]:
        cells = [cell.strip() for cell in labels[number]]
        if number > header + 1 and cells[0] and not any(cells[1:]):
            names[0] = cells[0]  # pandas names the index on a row of its own.
        if repeated and len(cells) == len(names):
            # A merged cell has its text only in the first of its columns.
            others: Iterator[str] = accumulate(cells, lambda before, cell: cell or before)
            joined = [
                "_".join([name, other] if number > header else [other, name])
                if name in repeated and other
                else name
                for name, other in zip(names, others, strict=True)
            ]
            if len(set(filter(None, joined))) == len(list(filter(None, joined))):
                names, repeated = joined, set()
    return [name or default_name(index) for index, name in enumerate(names)]


def _header(rows: dict[int, list[str]], body: Body, wanted: Sequence[str]) -> int:
    """The row with the wanted names, or else the one with most names just above the data, or 0."""
    names = {number: _uncommented(cells, body.width) for number, cells in rows.items()}
    comments = {number for number, cells in rows.items() if COMMENT.match(cells[0])}
    above = list(takewhile(lambda n: n in comments or not body.is_data(rows[n]), rows))
    found = [n for n in rows if wanted and has_names(names[n], wanted)]
    if not found:
        full = [n for n in above if n not in comments and len(names[n]) >= min(body.width, 2)]
        adjoining = [n for n in full if all(i in rows for i in range(n, full[-1]))]
        found = [n for n in adjoining if any(map(is_word, names[n]))]
        nearest = takewhile(lambda n: n in comments and len(names[n]) == body.width, above[::-1])
        found += _commented_header({number: names[number] for number in nearest})

    def fullness(n: int) -> tuple[int, ...]:
        return len(names[n]) == body.width, n not in comments, len(set(filter(is_word, names[n])))

    return max(found, key=fullness, default=0)


def _commented_header(comments: dict[int, list[str]]) -> list[int]:
    """Of the comments just above the data with a cell for each column, the one with the names.

    That is the nearest, and they are given nearest first. A row of units is passed over.
    """
    with_names = [n for n, cells in comments.items() if not any(map(_UNIT.match, cells))]
    return (with_names or [*comments])[:1]


def _uncommented(cells: list[str], width: int) -> list[str]:
    """A header without the mark that numpy and others write before it."""
    if len(cells) == width + 1 and COMMENT.fullmatch(cells[0]):
        return cells[1:]
    return [re.sub(r"^(#+\s*|%+\s+)(?=\S)", "", cells[0]), *cells[1:]]


def _is_headed_by(wanted: Sequence[str], cells: list[str], body: Body) -> bool:
    """Whether a row has these names, and not just as the title of its own values."""
    if not wanted or not has_names(cells, wanted):
        return False
    return not body.is_data(cells) or bool(_closing_times(cells))


def _refuse_time_across(rows: dict[int, list[str]], wanted: Sequence[str]) -> None:
    """Statistical offices publish a row for each country, and a column for each year or date."""
    for (number, cells), (_, below) in pairwise(rows.items()):
        if (times := _closing_times(cells)) and is_word(below[0]) and not _closing_times(below):
            remedy = "Transpose it, and name the column of times 'year' or 'date'."
            if not wanted:  # Names that are in no header would not be found in this one either.
                remedy += f" To take them for names, pass {option('header', number)}."
            raise TebError(
                f"Time runs across this table: row {number} has a column for each time, from "
                f"{quote(times[0])} to {quote(times[-1])}.",
                remedy,
            )
        if times:  # Rows of data may close with several dates.
            return


def _closing_times(cells: list[str]) -> list[str]:
    """The dates, or the evenly spaced years, that take up most of a row up to its end."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    times = [*takewhile(lambda cell: _YEAR.fullmatch(cell) or is_date(cell), filled[::-1])][::-1]
    years = [int(time) for time in times if time.isdecimal()]
    is_even = len({later - earlier for earlier, later in pairwise(years)}) <= 1
    is_most = len(set(times)) >= max(_FEWEST_TIMES_ACROSS, len(filled) / 2)
    return times if is_most and is_even else []


def _refuse_numbered_header(rows: dict[int, list[str]]) -> None:
    """pandas heads unnamed columns with 0, 1, 2..., which would pass for a row of data."""
    first, last = min(rows), rows[max(rows)]
    labels = [cell for cell in rows[first] if cell]
    counts = len(labels) > 1 and labels == [str(i) for i in range(len(labels))]
    if counts and not last[-1].strip().isdecimal():
        raise TebError(
            f"Row {first} counts from 0, so it may be a header or data.",
            f"Pass {option('header', first)} or {option('header', 0)}.",
        )

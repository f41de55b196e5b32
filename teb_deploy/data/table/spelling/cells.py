"""Cells to numbers and classes."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import HEAD_ROWS, fold, listing, quote
from teb_deploy.errors import TebError, option
from teb_deploy.schema import MAX_CLASSES, Column

NO_VALUE = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")),
)
INITIALS = ("m", "mm", "nd")
"""Weather services mark a missing number so. Among classes these are never missing."""
NO_NUMBER = (
    *NO_VALUE,
    *INITIALS,
    *("none", "missing", "n.d.", "no data", "nodata", "–", "—", "?"),
    *(mark * count for mark in "-.*/" for count in range(1, 8)),
)
"""These further spellings are missing among numbers, but could well name a class."""

MINUS_SIGNS = "−–\u2012\u2010\u2011\uff0d"
SIGN = f"[-+{MINUS_SIGNS}]?"
CURRENCY = "(?:[A-Z]{0,2}[$]|[€£¥₹₩₽₺₪]|(?:USD|EUR|GBP|CHF|JPY) )"
LIMIT = "(?:[<>]=?|[≤≥]) ?"
"""A laboratory writes <0.8 for a value below what it can measure."""
_AT_A_LIMIT = rf"^ *{LIMIT}({SIGN}[.,]?[0-9])"
FEW_CELLS = 32
"""Arrow compiles a pattern anew at each call, so Python is quicker on a pipe's few cells. Without
it, a row whose date is not in ISO 8601 takes about 1.7 times as long."""
_NO_TEXT = pa.scalar(None, pa.string())
_AFFIXED = re.compile(
    rf"[-+(]?(?P<sign>{CURRENCY})?\s?[-+]?[.,]?\d[\d.,\s'\u2019]*?(?:[eE][-+]?\d+)?"
    r"\s?(?P<unit>(?:[^\W\d]|[%‰°$€£¥])[^\s()]{0,11})?\)?"
)
_FEW_LEVELS = 12
"""So few whole numbers with a unit are classes, such as the doses 5mg and 10mg."""
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_THOUSANDS = {".": f"[,{_SPACERS}]", ",": f"[.{_SPACERS}]"}
_NUMBER = {
    mark: rf"^{SIGN}(([0-9]+|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE]{SIGN}[0-9]+)?$"
    for mark, thousands in _THOUSANDS.items()
}


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def is_number(cell: str) -> bool:
    return any(re.match(pattern, cell) for pattern in _NUMBER.values())


def first_cells(cells: pa.Array, most: int = 3) -> list[str]:
    """The first cells that are not missing, as text, whatever their type."""
    if pa.types.is_nested(cells.type):
        return []
    if pa.types.is_timestamp(cells.type):  # Python's own dates end with the year 9999.
        cells = cells.cast(pa.timestamp(cells.type.unit))
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        cells = cells.cast(pa.string())
    text = (str(cell).strip() for cell in cells.drop_null())
    return list(islice((cell for cell in text if cell.lower() not in NO_NUMBER), most))


def as_text(cells: pa.Array, missing: tuple[str, ...] = NO_NUMBER) -> pa.Array:
    """Trimmed text, null where a cell is missing."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _as_array(missing)), _NO_TEXT, text)


@lru_cache(64)
def _as_array(words: tuple[str, ...]) -> pa.Array:
    return pa.array(words, pa.string())


def matching(text: pa.Array, pattern: str) -> pa.Array:
    if len(text) > FEW_CELLS:
        return pc.match_substring_regex(text, pattern)
    search = re.compile(pattern, re.ASCII).search
    return pa.array([None if c is None else bool(search(c)) for c in text.to_pylist()], pa.bool_())


def respelled(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """With the first match in each cell replaced."""
    if len(text) > FEW_CELLS:
        return pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    replace_in = re.compile(pattern, re.ASCII).sub
    return pa.array([c and replace_in(replacement, c, 1) for c in text.to_pylist()], pa.string())


def cast_or_none(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Arrow's own reading, if it takes every cell. A failure is slow, so a few are tried first."""
    try:
        if len(text) > HEAD_ROWS:
            text[:HEAD_ROWS].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _may_hold(text: pa.Array, characters: str) -> bool:
    """A quick look at a column's bytes. A slice shares those with its neighbours."""
    data = bytes(text.buffers()[2] or b"")
    return any(character.encode() in data for character in characters)


def _without_limits(text: pa.Array) -> pa.Array:
    """The very same array, if no cell has such a sign."""
    if not (_may_hold(text, "<>≤≥") and matching(text, _AT_A_LIMIT).true_count):
        return text
    return pc.replace_substring_regex(text, _AT_A_LIMIT, r"\1")


class BadCells(TebError):
    """Names the first cell that cannot be read. A live feed asks for them all, and goes on."""

    by_row: Callable[[], Iterator[tuple[int, str]]]


def refuse(
    wrong: pa.Array | Array, name: str, cells: pa.Array, rows: Array, reason: str, remedy: str = ""
) -> None:
    """Name the first cell that is `wrong`, if there is one."""
    if not (wrong.any() if isinstance(wrong, np.ndarray) else wrong.true_count):
        return
    mask = pa.array(wrong) if isinstance(wrong, np.ndarray) else wrong

    def message(at: int) -> str:
        return f"Row {rows[at]} of column {quote(name)} holds {quote(cells[at])}, which {reason}."

    def by_row() -> Iterator[tuple[int, str]]:
        for at in pc.indices_nonzero(mask).to_pylist():
            yield int(rows[at]), message(at)

    error = BadCells(message(pc.index(mask, True).as_py()), remedy)
    error.by_row = by_row
    raise error


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that most cells call for, of those that are a number in only one spelling."""
    points = commas = either = 0
    for cells in filter(is_text, columns):
        if not _may_hold(cells, ".,"):
            continue
        text = pc.utf8_trim_whitespace(cells)
        point, comma = (matching(text, _NUMBER[mark]) for mark in ".,")
        points += pc.and_not(point, comma).true_count
        commas += pc.and_not(comma, point).true_count
        either += matching(text.filter(pc.and_(point, comma)), "[.,]").true_count
    # One mistyped 2,5 must not turn a whole column of 1.234 into thousands.
    if points == commas or max(points, commas) < either / 100:
        return None
    return "." if points > commas else ","


@dataclass(frozen=True)
class Affix:
    """The currency sign before, and the unit after, every number of a column. Both may be empty."""

    sign: str = ""
    unit: str = ""

    @classmethod
    def of(cls, text: pa.Array) -> "Affix":
        """That of the first cell, if all the others share it."""
        first = re.sub(f"[{MINUS_SIGNS}]", "-", next(iter(first_cells(text, 1)), ""))
        if is_number(first) or not (found := _AFFIXED.fullmatch(first)):
            return cls()
        affix = cls((found["sign"] or "").strip(), found["unit"] or "")
        return cls() if affix.is_lacking(text).true_count else affix

    def __bool__(self) -> bool:
        return bool(self.sign or self.unit)

    def is_lacking(self, text: pa.Array) -> pa.Array:
        ends = pc.ends_with(pc.utf8_rtrim(text, ")"), self.unit)
        return pc.invert(pc.and_(pc.match_substring(text, self.sign), ends))

    def dropped(self, text: pa.Array) -> pa.Array:
        """Accountants put a negative amount in brackets."""
        text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
        if self.unit:
            text = pc.utf8_slice_codeunits(text, 0, -len(self.unit))
        if self.sign:
            text = pc.replace_substring_regex(text, rf"\Q{self.sign}\E[ \x{{a0}}]?", "")
        return pc.utf8_trim_whitespace(text)


@dataclass(frozen=True)
class Numbers:
    """How one numeric column is written. Its cells settle its decimal mark, or else the table's."""

    name: str
    mark: str | None
    table_mark: str | None = None
    semicolons: bool = False
    """1.234 is in doubt only between semicolons, which are the sign of a decimal comma."""
    missing_words: tuple[str, ...] = ()
    affix: Affix | None = None
    """None until a cell has been seen."""
    affix_is_in_doubt: bool = False
    """In a pipe, a lone first cell such as 4.2x may be a bad one, and no sign of a unit."""
    has_limits: bool = False
    """Whether a cell such as <0.8 or >500 has been seen. Each is read as its limit."""

    def settled_by(self, cells: pa.Array) -> "Numbers":
        """With what these cells show of the matters that are still open."""
        if not is_text(cells):
            return self
        numbers, written, cells = self, cells, _without_limits(cells)
        if cells is not written and not self.has_limits:
            numbers = replace(numbers, has_limits=True)
        if self.affix is None or self.affix_is_in_doubt:
            numbers = numbers._with_affix(cells)
        if numbers.mark:
            return numbers
        bare = numbers.affix.dropped(self._text(cells)) if numbers.affix else cells
        mark = decimal_mark([bare])
        return replace(numbers, mark=mark) if mark else numbers

    def _with_affix(self, cells: pa.Array) -> "Numbers":
        if not (first := first_cells(cells, 1)):
            return self
        if is_number(first[0]) and (self.affix_is_in_doubt or not self.missing_words):
            return replace(self, affix=Affix(), affix_is_in_doubt=False)
        if self.affix_is_in_doubt:
            return replace(self, affix_is_in_doubt=False)
        if (text := self._text(cells)).null_count == len(text):
            return self
        affix, table_mark = Affix.of(text), self.table_mark
        if affix.sign in ("$", "US$", "£") and not self.semicolons:
            table_mark = table_mark or "."  # $1,250 is over a thousand.
        is_in_doubt = bool(affix) and len(cells) == 1
        return replace(self, affix=affix, affix_is_in_doubt=is_in_doubt, table_mark=table_mark)

    def _text(self, cells: pa.Array) -> pa.Array:
        return as_text(cells, (*NO_NUMBER, *self.missing_words))

    def __call__(self, cells: pa.Array, rows: Array) -> Array:
        kind = cells.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            numbers = cells.cast(pa.float64(), safe=False)
        elif (numbers := self._plain(cells)) is None:
            text = self._text(cells)
            numbers = self._parse(_without_limits(text) if self.has_limits else text, rows)
        values = numbers.to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(values), values, np.nan)

    def _plain(self, cells: pa.Array) -> pa.Array | None:
        """The numbers, in the usual case that every cell is one as programs write them."""
        if not is_text(cells) or self.affix or self.missing_words:
            return None
        mark = self.mark or self.table_mark
        if (mark == "," or (mark is None and self.semicolons)) and _may_hold(cells, "."):
            return None  # A point may set off thousands.
        if mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        return cast_or_none(cells, pa.float64())

    def _parse(self, text: pa.Array, rows: Array) -> pa.Array:
        if self.affix:
            reason = f"lacks the {quote(self.affix.sign or self.affix.unit)} of the rows above"
            refuse(self.affix.is_lacking(text), self.name, text, rows, reason)
            text = self.affix.dropped(text)
        mark = self.mark or self.table_mark
        if mark == "." and (numbers := cast_or_none(text, pa.float64())) is not None:
            return numbers
        fits = matching(text, _NUMBER[mark or "."])
        other = matching(text, _NUMBER["." if mark == "," else ","])
        remedy = (
            f"Correct that cell, or name it with {option('missing')}. "
            f"A column of classes can be named with {option('categorical')}."
        )
        refuse(pc.invert(pc.or_(fits, other)), self.name, text, rows, "is not a number", remedy)
        reason, remedy = (
            "has another decimal mark than the rest",
            f"Correct it, or pass {option('decimal')}.",
        )
        refuse(pc.invert(fits), self.name, text, rows, reason, remedy)
        if mark is None:
            doubtful = matching(text, "[.,]" if self.semicolons else ",")
            remedy = f"Pass the decimal mark, '.' or ',', with {option('decimal')}."
            refuse(doubtful, self.name, text, rows, "may have decimals or thousands", remedy)
        plain = pc.replace_substring_regex(text, _THOUSANDS[mark or "."], "")
        plain = pc.replace_substring(plain, ",", ".")
        return pc.replace_substring_regex(plain, f"[{MINUS_SIGNS}]", "-").cast(pa.float64())


def holds_classes(cells: pa.Array) -> bool:
    """Whether a column is categorical by its type, or is all text."""
    if pa.types.is_dictionary(cells.type) or pa.types.is_boolean(cells.type):
        return True
    if not is_text(cells):
        return False
    if any(map(is_number, first_cells(cells, 1))):
        return False
    text = as_text(cells)
    if text.null_count == len(text):
        return len(pc.unique(as_text(cells, NO_VALUE)).drop_null()) > 1
    if affix := Affix.of(_without_limits(text)):
        text = affix.dropped(text)
        is_whole = not matching(text, "[.,]").true_count
        if affix.unit.isalpha() and is_whole and len(pc.unique(text)) <= _FEW_LEVELS:
            return True
    return not matching(text, "|".join(_NUMBER.values())).true_count


def classes_of(name: str, cells: pa.Array) -> tuple[str, ...]:
    """A column's classes, sorted; whole numbers come first, by value."""
    spellings = pc.unique(as_text(cells, NO_VALUE)).drop_null()
    labels = {_label(spelling) for spelling in spellings[: 8 * MAX_CLASSES].to_pylist()}
    if len(labels) > MAX_CLASSES:
        raise TebError(
            f"Column {quote(name)} has over {MAX_CLASSES} classes, such as {quote(spellings[0])}.",
            "Group them, or write the column as plain numbers.",
        )
    if any("\ufffd" in label for label in labels):
        raise TebError(
            f"Column {quote(name)} has unreadable letters.",
            f"Give the file's {option('encoding')}.",
        )
    whole = {label for label in labels if re.fullmatch(r"-?[0-9]{1,18}", label)}
    return (*sorted(sorted(whole), key=int), *sorted(labels - whole))


def _label(spelling: str) -> str:
    """One name for a class that programs write in several ways: 2 and 2.0, TRUE and True."""
    if spelling.lower() in ("true", "false"):
        return spelling.lower()
    return re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", spelling)


class Classes:
    """Reads one categorical column as indices into its classes."""

    def __init__(self, column: Column):
        self._column = column
        loose = {fold(label): index for index, label in enumerate(column.classes)}
        self._indices = loose | {label: index for index, label in enumerate(column.classes)}

    def settled_by(self, cells: pa.Array) -> "Classes":
        """The classes are fixed, so there is nothing to settle."""
        return self

    def __call__(self, cells: pa.Array, rows: Array) -> Array:
        coded = as_text(cells, NO_VALUE).dictionary_encode()
        indices = [self._index(spelling) for spelling in coded.dictionary.to_pylist()]
        values = pa.array(indices, pa.float64()).take(coded.indices)
        reason = f"is not one of its classes: {listing(self._column.classes)}"
        refuse(pc.less(values, 0), self._column.name, coded, rows, reason)
        return values.to_numpy(zero_copy_only=False)

    def _index(self, spelling: str) -> float:
        label = _label(spelling)
        is_missing = label.lower() in NO_NUMBER and label.lower() not in INITIALS
        unknown = np.nan if is_missing or label.lower() in self._column.missing_words else -1
        return self._indices.get(label, self._indices.get(fold(label), unknown))

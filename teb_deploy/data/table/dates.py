"""Cells to times: dates in their usual spellings, and numbers that stand for times."""

import re
import warnings
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from teb_deploy.data.recording import Array
from teb_deploy.data.table.cells import NO_NUMBER, Numbers, as_text, is_text, refuse

TIME = "datetime64[us]"

TIME_NAME = re.compile(r"(?<![a-z])(date|datum|time|datetime|timestamp|ts|epoch)(?![a-z])", re.I)
_SHORT_YEAR = re.compile(r"^(\d\d?([-/. ])(?:\d\d?|[a-z]{3,9})\2)\d\d(?![\d:])", re.I)
PLAIN_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.I)
_COMPACT_DATE = re.compile(r"(1[89]|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?")


def holds_dates(name: str, cells: pa.Array) -> bool:
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return True
    samples = first_cells(cells)
    if samples and all(map(PLAIN_NUMBER.fullmatch, samples)):
        # Any measurement can be of a date's size, so numbers count only under a date's name.
        return bool(TIME_NAME.search(name)) and _unit(name, samples[0]) is not None
    return any(_format(cell, "mdy") for cell in samples if not PLAIN_NUMBER.fullmatch(cell))


def first_cells(cells: pa.Array, most: int = 3) -> list[str]:
    """The first cells that are not missing, as text, whatever their type."""
    text = (str(cell).strip() for cell in cells.drop_null())
    return list(islice((cell for cell in text if cell.lower() not in NO_NUMBER), most))


def _unit(name: str, sample: str) -> str | None:
    """How a number stands for a date: as 20240131, as a spreadsheet's days, or as Unix time."""
    number = float(sample.replace(",", "."))
    if _COMPACT_DATE.fullmatch(f"{number:.0f}"):
        return "digits"
    if 1e4 < number < 1e5 and "dat" in name.lower():
        return "D"
    units = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 1e8}
    return next((unit for unit, least in units.items() if number >= least), None)


def _format(cell: str, order: str) -> str | None:
    """pandas' format for a date, with day and month put in `order` where the spelling is open."""
    if re.match(r"\d{4}-\d\d-\d\d($|[ T][\d:.,]+ ?(Z|[-+][\d:]+)?$)", cell):
        return "ISO8601"
    if re.fullmatch(r"[A-Za-z]{3,9} \d{4}", cell):  # pandas needs a day to find a month's name
        return (_format(f"01 {cell}", "dmy") or "").removeprefix("%d ") or None
    # pandas guesses neither two-digit years nor hours after noon, so it is shown a plainer date.
    plain, short = _SHORT_YEAR.subn(r"\g<1>2000", cell[:64])
    plain = re.sub(r"(?<=\d[- ])[A-Z]{3,9}(?=[- ]\d)", lambda name: name[0].title(), plain)
    plain = re.sub(r"\d\d?(:[\d:.]+ ?)[ap]m\b", r"11\1AM", plain, flags=re.I)
    if short and order == "ymd":
        plain = "20" + cell
    with warnings.catch_warnings(action="ignore"):  # about day-first dates, which we settle
        found = guess_datetime_format(plain)
    if not found or "%Y" not in found or not re.search("%[mbB]", found):
        return None
    if "%m" in found and "%d" in found and not found.startswith("%Y"):
        fields = iter(("%m", "%d") if order == "mdy" else ("%d", "%m"))
        found = re.sub("%[dm]", lambda _: next(fields), found)
    return found.replace("%Y", "%y") if short else found


def _parse(text: pa.Array, order: str) -> Array:
    """Times in UTC where a zone is given. From the first unreadable cell on, some may be NaT."""
    try:
        return text.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        left = text.to_pandas().dropna()
    times = np.full(len(text), np.datetime64("NaT"), TIME)
    # One column can need several formats: spreadsheets leave out midnight, and May is %b and %B.
    while len(left) and (spelling := _format(left.iloc[0], order)):
        parsed = pd.to_datetime(left, format=spelling, errors="coerce", utc=True)
        times[left.index] = parsed.dt.tz_localize(None).to_numpy(TIME)
        if pd.isna(parsed.iloc[0]):
            break
        left = left[parsed.isna()]
    return times


class Dates:
    """Reads the time column, and keeps every order of day and month that fits it so far."""

    def __init__(self, name: str, head: pa.Array, order: str | None):
        self._name, self._stated = name, order is not None
        self._orders = [order] if order else ["dmy", "mdy"]
        self._sample = next(iter(first_cells(head)), "")
        if not order and re.match(r"\d\d?\.\d\d?\.", self._sample):
            self._orders = ["dmy"]  # no custom writes the month first with dots
        numeric = bool(PLAIN_NUMBER.fullmatch(self._sample))
        unit = _unit(name, self._sample) if numeric else None
        self.counter = numeric and unit is None
        """Whether the times are plain numbers: good for order and gaps, but no dates."""
        self._unit = "s" if self.counter else unit

    def learn(self, cells: list[pa.Array]) -> None:
        if self._unit is None and is_text(cells[0]) and len(self._open_orders()) > 1:
            text = _joined(cells)
            unread = {order: np.isnat(_parse(text, order)).sum() for order in self._orders}
            self._orders = [order for order in unread if unread[order] == min(unread.values())]

    def _open_orders(self) -> list[str]:
        """Only a date that starts with two small numbers can be read in two ways."""
        return (
            self._orders
            if re.search(r"\b\d\d?[-/ ]\d\d?[-/ ]\d\d", self._sample)
            else self._orders[:1]
        )

    def __call__(self, cells: list[pa.Array], rows: Array) -> Array:
        if len(cells) == 1 and pa.types.is_timestamp(cells[0].type):
            return cells[0].to_numpy(zero_copy_only=False).astype(TIME)
        if self._unit not in (None, "digits"):
            return self._from_numbers(cells[0], rows)
        text = _joined(cells)
        times, *others = (_parse(text, order) for order in self._open_orders())
        unread = np.isnat(times) & text.is_valid().to_numpy(zero_copy_only=False)
        refuse(
            unread,
            self._name,
            text,
            rows,
            "is not a date. Correct that row, or pass --time 0 to ignore times",
        )
        for other in others:
            differs = (other != times) & ~np.isnat(times)
            refuse(
                differs,
                self._name,
                text,
                rows,
                "may be day or month first. Pass --date-order dmy or mdy",
            )
        if not self._stated and _SHORT_YEAR.match(self._sample) and len(times) > 2:
            yearly = np.abs(np.diff(times)) > np.timedelta64(360, "D")
            if yearly.mean() > 0.5:  # days that were taken for years
                refuse(
                    yearly,
                    self._name,
                    text,
                    rows,
                    "may be year first. Pass --date-order ymd, dmy or mdy",
                )
        return times

    def _from_numbers(self, cells: pa.Array, rows: Array) -> Array:
        numbers = Numbers(self._name, "," if "," in self._sample else ".", None, False)(cells, rows)
        if self._unit == "D":
            micros = np.round((numbers - 25569) * 86_400e3) * 1e3  # 25569 is 1970-01-01
        else:
            micros = np.round(numbers * {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}[str(self._unit)])
        refuse(
            np.abs(micros) > 2.5e17, self._name, cells, rows, "is too large for a time. See --time"
        )
        return micros.astype(TIME)


def _joined(cells: list[pa.Array]) -> pa.Array:
    """Dates as text, followed by their time of day where that has its own column."""
    text = pc.binary_join_element_wise(*map(as_text, cells), " ")
    return pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")

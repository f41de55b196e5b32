"""Which way rows run, by columns that name a time but give no date: FY2019, or Month and Day."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from teb_deploy.data.names import words_of
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import RawTable, fold
from teb_deploy.data.table.spelling.cells import MINUS_SIGNS, as_text
from teb_deploy.data.table.spelling.dates import MONTHS, is_clock

DATE_UNITS = (
    "year|yr|yy|yyyy|fy|season|jahr|année|annee|año",
    "quarter|qtr",
    "month|mth|monat|mois",
    "week|wk",
    "date|datum|day|dd|doy|jday|yday|day of year|jour|día",
    "period",
)
CLOCK_UNITS = (
    r"hour|hh|hhmm|stunde|heure|hora|time|clock|(uhr)?zeit|tid|column \d+",
    "minute",
    "second",
)
"""Both from the coarsest to the finest."""
_NAME = (
    "((fiscal|financial|tax|school|academic|water|crop|calendar|julian|study|local|utc) ?)?"
    "({})( ?(no|num|number|utc|gmt|local|hh.*))?"
)
"""Other words beside a unit can make it a measurement or a countdown, as in "time left"."""
_ABBREVIATIONS = {"min": "minute", "mm": "minute", "sec": "second", "ss": "second"}
_FIELD = re.compile(rf"(?:^-)?[0-9]+(?:\.[0-9]+)?|{'|'.join(MONTHS)}")


def calendar_columns(table: RawTable, units: Sequence[str]) -> list[int]:
    """The columns that are named after `units`, in the order of those."""
    names = [re.sub(r"[(\[].*", "", words_of(name)) for name in table.names]
    names = [fold(re.sub(r"[\W_]", " ", name)) for name in names]
    if {"hour", "hh"} & set(names):
        names = [_ABBREVIATIONS.get(name, name) for name in names]
    return [
        index
        for unit in units
        for index, name in enumerate(names)
        if re.fullmatch(_NAME.format(unit), name) and _may_tell_time(name, table.head[index])
    ]


def _may_tell_time(name: str, cells: pa.Array) -> bool:
    try:
        text = as_text(cells).drop_null().to_pylist()
    except pa.ArrowException:  # A column that is not used may hold anything.
        return False
    if name.startswith("column"):  # With no name to go by, only a clock will do.
        return bool(text) and all(map(is_clock, text))
    is_of_a_wave = name == "period" and any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in text)
    return any(map(_fields, text)) and not is_of_a_wave


def calendar_ranks(table: RawTable, columns: Sequence[int]) -> Array:
    """For each of the first rows, its place in time among them. NaN where a cell tells none."""
    cells = (as_text(table.head[index]).fill_null("").to_pylist() for index in columns)
    rows = [tuple(map(_fields, row)) for row in zip(*cells, strict=False)]
    ranks = {row: rank for rank, row in enumerate(sorted(set(filter(all, rows))))}
    return np.array([ranks.get(row, np.nan) for row in rows], float)


def _fields(cell: str) -> tuple[float, ...]:
    """The numbers and months in a cell, as they stand."""
    fields = _FIELD.findall(re.sub(f"[{MINUS_SIGNS}]", "-", cell.lower()))
    return tuple(MONTHS.index(field) + 1 if field in MONTHS else float(field) for field in fields)

"""A sheet of an Excel or OpenDocument workbook, as rows of cells."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import (
    CHUNK_ROWS,
    HEAD_ROWS,
    MAX_WORKBOOK_BYTES,
    RawTable,
    Row,
    fold,
    listing,
)
from teb_deploy.data.table.split.data_block import grid_table
from teb_deploy.data.table.split.header import has_names
from teb_deploy.errors import TebError, option

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]{1,9})"[^>]*(?<!/)>')
_SMALL_SHEET = 5_000_000
"""In cells. The library holds a sheet as a full rectangle, at 32 bytes a cell."""


def workbook_table(file: IO[bytes], options: TableOptions, wanted: Sequence[str]) -> RawTable:
    try:
        _check_size(file)
        sheet = _sheet(CalamineWorkbook.from_filelike(file), options.sheet, wanted)
    except (CalamineError, zipfile.BadZipFile, RuntimeError) as error:
        raise TebError(
            f"Cannot read the workbook ({error}).", "Save it again as xlsx or CSV."
        ) from error
    mark = options.decimal or "."
    rows = _rows(sheet, mark)
    chunks = iter(lambda: list(islice(rows, CHUNK_ROWS)), [])
    return replace(grid_table(next(chunks, []), chunks, options.header, wanted), decimal=mark)


def _check_size(file: IO[bytes]) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise TebError(
                    f"The workbook unpacks past the limit of {MAX_WORKBOOK_BYTES >> 30} GiB.",
                    "Save it as CSV.",
                )
            for name in archive.namelist():
                if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name):
                    with archive.open(name) as sheet:
                        _check_no_stray_cell(sheet)
    file.seek(0)


def _check_no_stray_cell(sheet: IO[bytes]) -> None:
    """One cell far from the rest would make the rectangle too large for memory."""
    filled, lowest, widest, rest = 0, (0, b""), (0, b"", b""), b""
    while block := sheet.read(2**22):
        text, _, rest = (rest + block).rpartition(b"</")
        if cells := _FILLED_CELL.findall(text):
            filled += len(cells)
            lowest = max(lowest, (max(map(int, {row for _, row in cells})), cells[-1][0]))
            widest = max(widest, *((len(c), c, row) for c, row in dict(cells).items()))
    width = sum(26**place * (letter - 64) for place, letter in enumerate(reversed(widest[1])))
    if lowest[0] * width > max(_SMALL_SHEET, 20 * filled):
        corners = {f"{lowest[1].decode()}{lowest[0]}", (widest[1] + widest[2]).decode()}
        raise TebError(
            f"A sheet reaches as far as cell {' and '.join(sorted(corners))}, yet only {filled:,} "
            "cells are filled.",
            "Clear the stray cells, or save the table as CSV.",
        )


def _sheet(
    book: CalamineWorkbook, choice: str | int | None, wanted: Sequence[str]
) -> CalamineSheet:
    """The chosen sheet, or else the only one that has the wanted columns."""
    names, load = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
    if choice is not None:
        known = {str(at + 1): name for at, name in enumerate(names)} | {fold(n): n for n in names}
        if fold(str(choice)) not in known:
            raise TebError(f"There is no sheet {choice!r}. The sheets are {listing(names)}.")
        return load(known[fold(str(choice))])
    filled = [sheet for sheet in map(load, names) if sheet.height]
    if not filled:
        raise TebError("The table is empty.")
    fitting = [sheet for sheet in filled if _has_columns(sheet, wanted)] or filled
    if len(fitting) > 1:
        sheets = listing([sheet.name for sheet in fitting])
        raise TebError(
            f"The workbook has several sheets: {sheets}.", f"Choose one with {option('sheet')}."
        )
    return fitting[0]


def _has_columns(sheet: CalamineSheet, wanted: Sequence[str]) -> bool:
    head = islice(_rows(sheet, "."), HEAD_ROWS)
    return any(has_names(cells, wanted) for _, cells in head)


def _rows(sheet: CalamineSheet, mark: str) -> Iterator[Row]:
    """Cells as text, which is exact, so that sheets and text files are read by the same rules."""

    def text(cell: object) -> str:
        if cell == timedelta(days=1):
            return "24:00:00"
        number = isinstance(cell, float)
        return repr(cell).removesuffix(".0").replace(".", mark) if number else str(cell)

    rows = sheet.iter_rows() if sheet.height else ()
    return enumerate(([text(cell) for cell in cells] for cells in rows), 1)

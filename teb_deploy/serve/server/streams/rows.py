"""JSON objects, keyed by column name, as a model's rows."""

import codecs
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from teb_deploy.data.table.raw import quote
from teb_deploy.data.values import decode_cell, decode_time
from teb_deploy.errors import TebError
from teb_deploy.monitor.keys import Cells, RowKeys
from teb_deploy.monitor.stream import NO_TIME
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.serve.server.streams.records import Records

_pack_time = struct.Struct("<q").pack

# Rows stay undecoded until they have been counted.
_BODY = msgspec.json.Decoder(dict[str, object] | list[msgspec.Raw])
_ROW = msgspec.json.Decoder(dict[str, object])


Decoded = TypeVar("Decoded")


class PostedRows(NamedTuple):
    rows: list[bytes]
    first_step: int | None
    """The first row's number, where the client counts."""
    is_list: bool
    utc_offsets: list[float]
    """Those of the rows' times."""


class RowReader:
    """Reads one model's rows."""

    def __init__(self, schema: Schema, records: Records) -> None:
        self._records = records
        self._cells: list[tuple[str, Callable[[object], bytes]]] = []
        for role, signal in schema.signals.items():
            self._cells += [(c.name, _cell_reader(c, schema.dtype)) for c in signal.columns]
            if not signal.columns:
                self._cells.append((role, partial(_frame, role, signal, schema.dtype)))
        self.keys = RowKeys(schema)

    def read(self, body: bytes) -> PostedRows:
        """The rows of a request's body, which is one object or a list of them."""
        content = _decode(_BODY, body.removeprefix(codecs.BOM_UTF8))
        if isinstance(content, dict):
            row, step, offset = self._row(content)
            return PostedRows([row], step, False, [offset])
        self._records.check_count(len(content))
        rows: list[bytes] = []
        first, offsets = None, []
        for index, raw in enumerate(content):
            try:
                row, step, offset = self._row(_decode(_ROW, raw))
                first = first if rows else step
                if step is not None and step - index != first:
                    raise TebError("Number the first row, and let the steps go up by one.")
            except TebError as error:
                raise TebError(f"Row {index + 1} of the list: {error}") from error
            rows.append(row)
            offsets.append(offset)
        return PostedRows(rows, first, True, offsets)

    def _row(self, cells: Cells) -> tuple[bytes, int | None, float]:
        """The packed row, its step's number, and its time's UTC offset."""
        keys = self.keys
        cells = keys.respelled(cells)
        try:
            values = [read(cells[name]) for name, read in self._cells]
        except KeyError as error:
            raise keys.lacking(error) from error
        if (ahead := keys.ahead(cells)) is not None:
            values.append(ahead.tobytes())
        time, offset = decode_time(keys.time(cells))
        values.append(_pack_time(NO_TIME if time is None else time))
        return b"".join(values), _checked_step(keys.step(cells)), offset


def _checked_step(step: object) -> int | None:
    if step is None or (type(step) is int and step >= 0):
        return step
    raise TebError(f"A step's number is a whole number from 0, not {quote(step)}.")


def _decode(decoder: msgspec.json.Decoder[Decoded], body: bytes | msgspec.Raw) -> Decoded:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise TebError(
            f"{error}. Send a JSON object keyed by column name, or a list of them. "
            "A missing value is null, not NaN."
        ) from error


def _cell_reader(column: Column, dtype: str) -> Callable[[object], bytes]:
    pack = struct.Struct(np.dtype(dtype).char).pack
    classes = {name: pack(index) for index, name in enumerate(column.classes)}
    takes_any_number = not (column.classes or column.missing)

    def read(cell: object) -> bytes:
        try:
            # Nearly every cell is of one of these two kinds, which need no decoding.
            if type(cell) is float and takes_any_number:
                return pack(cell)
            if type(cell) is str and cell in classes:
                return classes[cell]
            return pack(decode_cell(column, cell))
        except OverflowError as error:
            raise TebError(f"{quote(column.name)} holds a number too large for {dtype}.") from error

    return read


def _frame(role: str, signal: Signal, dtype: str, cell: object) -> bytes:
    try:
        with np.errstate(over="ignore"):  # the model takes an infinity for a missing value
            frame = np.full(signal.shape, np.nan, dtype) if cell is None else np.array(cell, dtype)
        if (1,) * (len(signal.shape) - frame.ndim) + frame.shape == signal.shape:
            return frame.tobytes()
    except (ValueError, TypeError, OverflowError):
        pass
    raise TebError(f"{role!r} takes nested lists of numbers, of the shape {signal.shape}.")

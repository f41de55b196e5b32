"""JSON objects, keyed by column name, as a model's rows."""

import codecs
import math
import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from teb_deploy.data.table.cells import Classes
from teb_deploy.data.table.raw import fold, listing, quote
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.serve.server.records import Records, microseconds

_TIME_KEYS = ("_time", "timestamp", "datetime", "time", "date")
_STEP_KEYS = ("_step", "step")
_LONGEST_CACHED = 256

# Rows stay undecoded until they have been counted.
_BODY = msgspec.json.Decoder(dict[str, Any] | list[msgspec.Raw])
_ROW = msgspec.json.Decoder(dict[str, Any])


class RowReader:
    """Reads one model's rows. Keys that it has no use for are passed over, as in a table."""

    def __init__(self, schema: Schema, records: Records) -> None:
        self._records = records
        self._cells: list[tuple[str, Callable[[Any], bytes]]] = []
        for role, signal in schema.signals.items():
            self._cells += [(c.name, _cell_reader(c, schema.dtype)) for c in signal.columns]
            if not signal.columns:
                self._cells.append((role, partial(_frame, role, signal, schema.dtype)))
        self.names = list(dict.fromkeys(name for name, _ in self._cells))
        taken = set(map(fold, self.names))
        self._step_keys = [key for key in _STEP_KEYS if key not in taken]
        # Without a usual step, a time would mean nothing to the model.
        self._time_keys = [key for key in _TIME_KEYS if key not in taken and schema.step_seconds]
        self._known = frozenset((*self.names, *self._step_keys, *self._time_keys))
        self._loose = {fold(name): name for name in self._known}

    def read(self, body: bytes) -> tuple[list[bytes], int | None, bool]:
        """The rows, the first one's step number if it has one, and whether they came as a list."""
        content = _decode(_BODY, body.removeprefix(codecs.BOM_UTF8))
        if isinstance(content, dict):
            row, step = self._row(content)
            return [row], step, False
        self._records.check_count(len(content))
        rows: list[bytes] = []
        first = None
        for index, raw in enumerate(content):
            try:
                row, step = self._row(_decode(_ROW, raw))
                first = first if rows else step
                if step is not None and step - index != first:
                    raise TebError("Number the first row, and let the steps go up by one.")
            except TebError as error:
                raise TebError(f"Row {index + 1} of the list: {error}") from error
            rows.append(row)
        return rows, first, True

    def _row(self, cells: dict[str, Any]) -> tuple[bytes, int | None]:
        if not self._known.issuperset(cells):
            cells = self._respelled(cells)
        try:
            values = [read(cells[name]) for name, read in self._cells]
        except KeyError as error:
            raise TebError(
                f"The row lacks {error}. It needs {listing(self.names)}; a missing value is null."
            ) from error
        time = microseconds(self._time(cells))
        values.append(time.to_bytes(8, "little", signed=True))
        return b"".join(values), checked_step(_first_of(self._step_keys, cells))

    def _time(self, cells: dict[str, Any]) -> Any:
        time = _first_of(self._time_keys, cells)
        is_clock = isinstance(time, str) and time[2:3] == ":"
        return f"{cells['date']}T{time}" if is_clock and "date" in cells else time

    def _respelled(self, cells: dict[str, Any]) -> dict[str, Any]:
        """`cells` under the model's own spellings. A key that is already exact comes first."""
        loose: dict[str, Any] = {}
        for key in cells.keys() - self._known:
            name = self._loose.get(fold(key))
            if name is None or name in cells:
                continue
            if name in loose:
                raise TebError(f"The row has {quote(name)} in two spellings. Send it once.")
            loose[name] = cells[key]
        return cells | loose


def checked_step(step: Any) -> int | None:
    if step is None or (type(step) is int and step >= 0):
        return step
    raise TebError(f"A step's number is a whole number from 0, not {quote(step)}.")


def _first_of(keys: list[str], cells: dict[str, Any]) -> Any:
    for key in keys:
        if key in cells:
            return cells[key]
    return None


def _decode(decoder: msgspec.json.Decoder[Any], body: Any) -> Any:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise TebError(
            f"{error}. Send a JSON object keyed by column name, or a list of them. "
            "A missing value is null, not NaN."
        ) from error


def _cell_reader(column: Column, dtype: str) -> Callable[[Any], bytes]:
    pack = struct.Struct(np.dtype(dtype).char).pack
    classes = Classes(column)

    def number(cell: Any) -> bytes:
        try:
            return pack(math.nan if cell is None else cell)
        except (struct.error, OverflowError) as error:
            raise TebError(
                f"{quote(column.name)} takes a number or null, not the {type(cell).__name__} "
                f"{quote(cell)}."
            ) from error

    @lru_cache(1024)
    def index(spelling: str) -> bytes:
        return pack(classes(pa.array([spelling]), np.ones(1, int))[0])

    def category(cell: Any) -> bytes:
        """A number is a class's name, as it is in a table, and never its index."""
        spelling = "" if cell is None else str(cell)
        try:
            return (index if len(spelling) < _LONGEST_CACHED else index.__wrapped__)(spelling)
        except TebError as error:
            raise TebError(
                f"{quote(column.name)} has no class {quote(cell)}. "
                f"Send one of {listing(column.classes)}, or null."
            ) from error

    return category if column.classes else number


def _frame(role: str, signal: Signal, dtype: str, cell: Any) -> bytes:
    try:
        with np.errstate(over="ignore"):  # the model takes an infinity for a missing value
            frame = np.full(signal.shape, np.nan, dtype) if cell is None else np.array(cell, dtype)
        if (1,) * (len(signal.shape) - frame.ndim) + frame.shape == signal.shape:
            return frame.tobytes()
    except (ValueError, TypeError, OverflowError):
        pass
    raise TebError(f"{role!r} takes nested lists of numbers, of the shape {signal.shape}.")

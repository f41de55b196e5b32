"""One row as a mapping by column name, as `Monitor.step` and the server take it."""

from collections.abc import Mapping
from datetime import date

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import fold, listing, quote, spaced
from teb_deploy.data.values import decode_cell
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, Schema

Cells = Mapping[str, object]

_TIME_KEYS = ("_time", "timestamp", "datetime", "time", "date")
_STEP_KEYS = ("_step", "step")
_AHEAD_KEYS = ("_ahead", "ahead")


class RowKeys:
    """Finds what one model needs in a row. Other keys are passed over, as in a table."""

    def __init__(self, schema: Schema) -> None:
        names = [name for role, s in schema.signals.items() for name in s.names or (role,)]
        self.names = list(dict.fromkeys(names))
        """The keys that every row has: its columns, or the roles of its frames."""
        self._ahead, self._has_calendar = schema.extras.get("ahead"), bool(schema.calendar)
        taken = set(map(fold, self.names))
        self._step_keys = [key for key in _STEP_KEYS if key not in taken]
        self._ahead_keys = [key for key in _AHEAD_KEYS if key not in taken]
        # Without a usual step, a time would mean nothing to the model.
        self._time_keys = [key for key in _TIME_KEYS if key not in taken and schema.step_seconds]
        self._series_keys = schema.by.split(",") if schema.by else []
        optional = (*self._step_keys, *self._ahead_keys, *self._time_keys, *self._series_keys)
        self._known = frozenset((*optional, *self.names))
        self._loose = {loose(n): n for loose in (spaced, fold) for n in (*optional, *self.names)}

    def respelled(self, cells: Cells) -> Cells:
        """`cells` under the model's own spellings. A key that is already exact comes first."""
        if self._known.issuperset(cells):
            return cells
        loose: dict[str, object] = {}
        for key in cells.keys() - self._known:
            name = self._loose.get(fold(str(key))) or self._loose.get(spaced(str(key)))
            if name is None or name in cells:
                continue
            if name in loose:
                raise TebError(f"The row has {quote(name)} in two spellings.", "Send it once.")
            loose[name] = cells[key]
        return {**cells, **loose}

    def lacking(self, key: KeyError) -> TebError:
        return TebError(
            f"The row lacks {key}. It needs {listing(self.names)}; a missing value is null."
        )

    def step(self, cells: Cells) -> object:
        return _first_of(self._step_keys, cells)

    def time(self, cells: Cells, *, or_any_date: bool = False) -> object:
        """The row's time, which may be a date beside a time of day.

        In Python a date is known by its type, so `or_any_date` takes a lone one under any key.
        """
        time = _first_of(self._time_keys, cells)
        if time is None and or_any_date:
            dates = [cell for cell in cells.values() if isinstance(cell, date | np.datetime64)]
            time = dates[0] if len(dates) == 1 else None
        if time is None and self._has_calendar:
            raise TebError(
                "This model has a calendar, so the row needs its time, "
                f"under one of the keys {listing(self._time_keys)}."
            )
        is_clock = isinstance(time, str) and time[2:3] == ":"
        return f"{cells['date']}T{time}" if is_clock and "date" in cells else time

    def series(self, cells: Cells) -> list[object]:
        """The cells that name the row's series, if it has them all."""
        found = [cells[key] for key in self._series_keys if key in cells]
        return found if len(found) == len(self._series_keys) else []

    def ahead(self, cells: Cells) -> Array | None:
        """(horizon, columns), from lists by column name; None if the model knows nothing ahead."""
        if self._ahead is None:
            return None
        horizon, lists = self._ahead.shape[0], _first_of(self._ahead_keys, cells)
        given = self.respelled(lists) if isinstance(lists, Mapping) else {}
        if not all(name in given for name in self._ahead.names):
            raise TebError(
                f"The row needs {quote(self._ahead_keys[-1])}: an object with a list of the next "
                f"{horizon} values for {listing(self._ahead.names)}. One that is not known is null."
            )
        columns = [_future(column, given[column.name], horizon) for column in self._ahead.columns]
        return np.array(columns, float).T


def _future(column: Column, cells: object, horizon: int) -> list[float]:
    values = [None] * horizon if cells is None else np.asarray(cells, object).ravel().tolist()
    if len(values) != horizon:
        raise TebError(f"{quote(column.name)} takes {horizon} values ahead, not {len(values):,}.")
    return [decode_cell(column, value) for value in values]


def _first_of(keys: list[str], cells: Cells) -> object:
    for key in keys:
        if key in cells:
            return cells[key]
    return None

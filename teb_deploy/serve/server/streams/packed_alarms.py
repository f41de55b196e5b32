"""A step's alarms in the two fields of its record, with their columns in the order of blame.

`alarm` is the code of the gravest. `blamed` lists every pair of an alarm and a column that it
names, in the order of a reading's `alarms`, and then zeros. Pairs are numbered from 1, alarm by
alarm of `ALARMS` and column by column.
"""

from functools import lru_cache
from itertools import compress, product

import numpy as np

from teb_deploy.answers.alarms.names import Active
from teb_deploy.data.recording import Array
from teb_deploy.monitor.lines import Columns
from teb_deploy.schema import ALARMS

_BY_CODE = (None, *ALARMS)
_NAMES_BY_CODE = np.array(_BY_CODE, object)
_MOST_REMEMBERED = 1024
"""An alarm names the same columns row after row, so the work of packing them is kept."""


class AlarmPacking:
    """For the alarms of a model with these columns."""

    def __init__(self, column_names: tuple[str, ...]) -> None:
        self._pairs = dict(enumerate(product(ALARMS, column_names), 1))
        self._numbers = {pair: number for number, pair in self._pairs.items()}
        self._number_type = np.min_scalar_type(len(self._pairs))
        self.dtype = np.dtype((self._number_type, (len(self._pairs),)))
        """That of the field `blamed`."""
        self._packed = lru_cache(_MOST_REMEMBERED)(self._pack)
        self._unpacked = lru_cache(_MOST_REMEMBERED)(self._unpack)

    def write(self, records: Array, alarms: list[Active]) -> None:
        """Put each step's `alarms` into its record, whose two fields are zero."""
        if any(alarms):
            codes, blamed = zip(*[self._packed(*each.items()) for each in alarms], strict=True)
            records["alarm"] = codes
            records["blamed"] = np.frombuffer(b"".join(blamed), self.dtype)

    def read(self, records: Array) -> Columns:
        """The `alarm`, `alarm_columns` and `alarms` of the lines of `records`."""
        codes = records["alarm"].tolist()
        alarms: list[Active] = [{}] * len(codes)
        columns: list[tuple[str, ...]] = [()] * len(codes)
        gravest: list[str | None] = [None] * len(codes)
        for at in compress(range(len(codes)), codes):
            alarms[at] = self._unpacked(codes[at], records["blamed"][at].tobytes())
            gravest[at], columns[at] = next(iter(alarms[at].items()))
        return {"alarm": gravest, "alarm_columns": columns, "alarms": alarms}

    def _pack(self, *alarms: tuple[str, tuple[str, ...]]) -> tuple[int, bytes]:
        """A record's `alarm`, and the bytes of its `blamed`."""
        pairs = dict.fromkeys((alarm, name) for alarm, names in alarms for name in names)
        numbers = np.array([self._numbers[pair] for pair in pairs], self._number_type)
        gravest = alarms[0][0] if alarms else None
        return _BY_CODE.index(gravest), numbers.tobytes().ljust(self.dtype.itemsize, b"\0")

    def _unpack(self, code: int, blamed: bytes) -> Active:
        # A record of format 1 has its gravest alarm, but no columns.
        alarms: Active = {_NAMES_BY_CODE[code]: ()}
        for number in filter(None, np.frombuffer(blamed, self._number_type).tolist()):
            alarm, name = self._pairs[number]
            alarms[alarm] = (*alarms.get(alarm, ()), name)
        return alarms


def gravest_alarms(records: Array) -> Array:
    """The name of each record's or point's gravest alarm, or None."""
    return _NAMES_BY_CODE[records["alarm"]]


def blame_as_in_format_2(old: Array, records: Array) -> None:
    """Fill in `blamed` from the same records as format 2 had them.

    That kept only the gravest alarm's columns, as a bit for each in the field `alarm_columns`.
    """
    column_count = records["blamed"].shape[1] // len(ALARMS)
    for at in np.flatnonzero(old["alarm"]).tolist():
        bits = np.unpackbits(np.frombuffer(old["alarm_columns"][at], np.uint8))
        first_of_alarm = 1 + (int(old["alarm"][at]) - 1) * column_count
        numbers = first_of_alarm + np.flatnonzero(bits)
        records["blamed"][at, : len(numbers)] = numbers

"""What a stream's packed bytes mean, so that another model or a later release can read them."""

import hashlib
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.serve.server.streams.drawings import first_lead_of
from teb_deploy.serve.server.streams.packed_alarms import blame_as_in_format_2
from teb_deploy.serve.server.streams.records import Records

Fields = tuple[tuple[str, str, tuple[int, ...]], ...]
"""The name, type and shape of each field of a NumPy record."""

_DISTRIBUTION_FIELDS = ("parameters", "baseline_chances")
_UNKNOWN = {"f": np.nan, "M": np.datetime64("NaT", "us")}
"""By NumPy's kind of type. A field of any other kind is zero."""


class StreamLayout(msgspec.Struct, frozen=True, dict=True, cache_hash=True):
    """It is saved with the streams, so the names of its fields are part of the format."""

    digest: str
    """Of the model file that the state belongs to."""
    columns: str
    """Equal for two models exactly when they take the same rows."""
    distribution: str
    """Equal for two models when a forecast's parameters mean the same in both."""
    record: Fields
    point: Fields

    @classmethod
    def of(cls, digest: str, records: Records, point: np.dtype[np.void]) -> Self:
        info = records.info
        kinds = [
            (column.range or column.kind, column.turn) for column in info.schema.target.columns
        ]
        return cls(
            digest,
            columns_key(records),
            msgspec.json.encode([info.freedom, kinds]).decode(),
            fields_of(records.record),
            fields_of(point),
        )

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


def columns_key(records: Records) -> str:
    schema = records.info.schema
    signals = schema.signals | schema.extras
    columns = [
        (name, signals[name].shape, [(c.name, c.classes) for c in signals[name].columns])
        for name in records.inputs
    ]
    return msgspec.json.encode([schema.dtype, columns]).decode()


class Conversion:
    """Brings records, drawings and excerpts from one layout to another with the same columns."""

    def __init__(self, old: StreamLayout, new: StreamLayout) -> None:
        self.old = old
        self.record_size, self.point_size = (dtype_of(f).itemsize for f in (old.record, old.point))
        self._records = dtype_of(old.record), dtype_of(new.record)
        self._points = dtype_of(old.point), dtype_of(new.point)
        self._dropped = () if old.distribution == new.distribution else _DISTRIBUTION_FIELDS

    def records(self, packed: bytearray) -> bytearray:
        return self._converted(packed, *self._records)

    def drawing(self, packed: bytearray) -> bytearray:
        return self._converted(packed, *self._points)

    def excerpt(self, packed: bytearray) -> bytearray:
        old, new = self._points
        return self._converted(packed, first_lead_of(old), first_lead_of(new))

    def _converted(
        self, packed: bytearray, old: np.dtype[np.void], new: np.dtype[np.void]
    ) -> bytearray:
        if old == new and not self._dropped:
            return packed
        items = np.frombuffer(bytes(packed), old)
        result = converted(items, new, self._dropped)
        if "alarm_columns" in (old.names or ()):
            blame_as_in_format_2(items, result)
        return bytearray(result.tobytes())


def converted(items: Array, dtype: np.dtype[np.void], dropped: tuple[str, ...] = ()) -> Array:
    """`items` as `dtype`, field by field. What they lack, or have in another shape, is unknown."""
    if items.dtype == dtype and not dropped:
        return items
    result, known = np.zeros(len(items), dtype), set(items.dtype.names or ()) - set(dropped)
    for name in dtype.names or ():
        if name in known and items.dtype[name].shape == dtype[name].shape:
            result[name] = items[name]
        elif dtype[name].base.kind in _UNKNOWN:
            result[name] = _UNKNOWN[dtype[name].base.kind]
    return result


def fields_of(dtype: np.dtype[np.void]) -> Fields:
    return tuple((name, dtype[name].base.str, dtype[name].shape) for name in dtype.names or ())


def dtype_of(fields: Fields) -> np.dtype[np.void]:
    return np.dtype(list(fields))

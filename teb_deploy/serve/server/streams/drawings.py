"""What each stream keeps for the live page: its last rows, as packed points.

A stream's `drawing` is a `bytearray`, oldest point first. Drawings are saved as they are, so a
point's layout is part of the state's format.
"""

from collections.abc import Mapping
from functools import cache
from typing import Protocol

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.schema import MAX_CLASSES, ModelInfo
from teb_deploy.serve.server.streams.records import RECENT_STEPS, Records, split

SCORES = ("expected_gain", "gain", "surprise", "kl")
BY_LEAD = ("prediction", "baseline", "scale", "parameters", "baseline_chances")
"""The fields whose first axis is the horizon. No point has them all."""

_BYTES_FOR_A_MODEL = 64 << 20
"""Its streams share this, which bounds both the memory and the cost of a save."""
_FEWEST_POINTS = 2
"""A forecast, and the row that it was made for."""
_MOST_VALUES = MAX_CLASSES
"""Of a vector that has no column names. There is room for a chance of every class."""


class Drawn(Protocol):
    drawing: bytearray


class Drawings:
    """Keeps the drawings of `streams`, which are all the streams of one model."""

    def __init__(self, records: Records, streams: Mapping[str, Drawn]) -> None:
        self._records, self._streams = records, streams
        self._class_places = class_places(records.info)
        self._taken = _taken_from(records)
        fields = self._fields(np.zeros(1, records.record))
        self.point = np.dtype([(name, each.dtype, each.shape[1:]) for name, each in fields.items()])
        self.first_lead = first_lead_of(self.point)
        self.most_points = RECENT_STEPS + records.info.schema.horizon - 1
        self.most_bytes = self.most_points * self.point.itemsize
        """How long each drawing may be now."""

    def share(self) -> None:
        """Set `most_bytes` for the number of streams that there are."""
        size, before = self.point.itemsize, self.most_bytes
        affordable = _BYTES_FOR_A_MODEL // (size * max(len(self._streams), 1))
        self.most_bytes = size * min(max(affordable, _FEWEST_POINTS), self.most_points)
        if self.most_bytes < before:  # a stream that gets no more rows must make room too
            for stream in self._streams.values():
                del stream.drawing[: -self.most_bytes]

    def packed_points(
        self, records: Array, parameters: Array | None, utc_offsets: Array | None = None
    ) -> list[bytes]:
        """A point for each of a batch's `records`, with what else their steps and rows had."""
        return split(self._points(records, parameters, utc_offsets).tobytes(), self.point.itemsize)

    def read(self, drawing: bytes | bytearray, records: Array) -> Array:
        """The points of `drawing`, after any older ones that a stream's `records` still give."""
        points = np.frombuffer(bytes(drawing), self.point)
        older = records[records["step"] < points["step"][0]] if len(points) else records
        return np.concatenate([self._points(older), points])[-self.most_points :]

    def from_scores(self, scores: bytes, recent: bytes) -> bytearray:
        """The drawing of a stream saved in format 1, which kept more scores than whole records."""
        ends = np.frombuffer(scores, self._records.scores)
        whole = self._points(self._records.unpack([recent]))
        ends = ends[: max(len(ends) - len(whole), 0)]
        older = np.zeros(len(ends), self.point)
        for name in self.point.names or ():
            if name in (ends.dtype.names or ()):
                older[name] = ends[name]
            else:
                older[name] = "NaT" if name == "time" else np.nan
        return bytearray(np.concatenate([older, whole])[-self.most_points :].tobytes())

    def _points(
        self, records: Array, parameters: Array | None = None, utc_offsets: Array | None = None
    ) -> Array:
        points = np.empty(len(records), self.point)
        for name, values in self._fields(records, parameters, utc_offsets).items():
            points[name] = values
        return points

    def _fields(
        self, records: Array, parameters: Array | None = None, utc_offsets: Array | None = None
    ) -> dict[str, Array]:
        """What records do not hold is NaN unless it is given."""
        fields = {
            name: records[name] if kept_axes is None else _reduced(records[name], kept_axes)
            for name, kept_axes in self._taken.items()
        }
        if self._class_places and parameters is not None:
            fields["baseline_chances"] = parameters[:, 1][..., self._class_places]
        elif self._class_places:
            shape = (len(records), self._records.info.schema.horizon, len(self._class_places))
            fields["baseline_chances"] = np.full(shape, np.nan)
        fields["utc_offset"] = np.full(len(records), np.nan) if utc_offsets is None else utc_offsets
        return fields


@cache
def first_lead_of(point: np.dtype[np.void]) -> np.dtype[np.void]:
    """The same point with a horizon of 1."""
    fields = []
    for name in point.names or ():
        shape = point[name].shape
        fields.append((name, point[name].base, (1, *shape[1:]) if name in BY_LEAD else shape))
    return np.dtype(fields)


def first_leads(points: Array) -> Array:
    shorter = first_lead_of(points.dtype)
    if shorter == points.dtype:
        return points
    result = np.empty(len(points), shorter)
    for name in shorter.names or ():
        result[name] = points[name][:, :1] if name in BY_LEAD else points[name]
    return result


def _taken_from(records: Records) -> dict[str, int | None]:
    """A point's fields that a record has too. Any that is reduced says after how many axes."""
    schema = records.info.schema
    scores = [name for name in SCORES if name in records.fields]
    taken: dict[str, int | None] = dict.fromkeys(
        ("step", "time", "alarm", *scores, *records.scores_by_source)
    )
    taken |= {role: None if signal.columns else 1 for role, signal in schema.signals.items()}
    taken |= dict.fromkeys(("prediction", "baseline"), None if schema.is_table else 2)
    if schema.is_table:
        # The chart on show works out its own quantiles from the parameters.
        taken["parameters" if records.info.freedom else "scale"] = None
    return taken


def class_places(info: ModelInfo) -> list[int]:
    """Where the chances of the class targets lie among a forecast's parameters."""
    places: list[int] = []
    start = 0
    for column in info.schema.target.columns if info.freedom else ():
        if column.kind == "class":
            places += range(start, start + column.parameters)
        start += column.parameters
    return places


def _reduced(values: Array, leading_axes: int) -> Array:
    """Of each vector its first values, and of each frame its mean."""
    if values.ndim == leading_axes + 1:
        return values[..., :_MOST_VALUES]
    with np.errstate(invalid="ignore", over="ignore"):
        return values.mean(tuple(range(leading_axes, values.ndim)))[..., None]

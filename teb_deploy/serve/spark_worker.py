"""What the Spark operator runs on its executors.

Rows are decoded where they lie, then grouped by key and put through that key's stream. Keys
travel as bytes and times as integers, which pandas can neither round nor move to another zone.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from teb_deploy.data.grouping import with_pauses
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.spelling.cells import is_text
from teb_deploy.data.values import decode_cell
from teb_deploy.errors import TebError
from teb_deploy.monitor.lines import Columns, Questions, as_cells, columns_of, parts
from teb_deploy.monitor.snapshot import SavedStream, seal, unseal
from teb_deploy.monitor.stream import MonitoredStream, Stepper
from teb_deploy.runtime.extra_inputs import series_name
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.opened import OpenedFile, Opening
from teb_deploy.runtime.results import Reading
from teb_deploy.schema import Column, Schema

if TYPE_CHECKING:
    from pyspark.sql.streaming.state import GroupState

DECODED = "key binary, time long, cells array<double>, error string"
STATE = "snapshot binary, last_time long"
"""What a checkpoint holds for each key. Spark refuses a checkpoint if this changes."""

NO_TIME = "The row has no time."
_NO_KEY = "The row has no key."
_LATE = "The row is late: a later one of its key has been scored."
_REPEATED = "The row repeats the time of another of its key."
PROBE = "probe"
"""Marks a keyless row that joins every batch. The null key's state names the model, so another
model is refused before its first batch commits, even if that batch holds only new keys."""


class SavedKey(SavedStream, frozen=True):
    """A key's snapshot."""

    seen_ms: int | None = None
    """When it last had a row, by the driver's clock. Format 1 did not save this."""


@lru_cache(maxsize=8)
def open_model(content: bytes) -> Model:
    """Spark keeps its Python workers from task to task, so each loads a model once."""
    return Model(OpenedFile(Opening(Path("model.onnx"), content)))


def decode(columns: list[Column], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches of the key, the time and `columns`, as `DECODED`."""
    for batch in batches:
        key, time, *inputs = batch.columns
        errors = np.full(len(batch), None, object)
        values = [_numbers(*pair, errors) for pair in zip(columns, inputs, strict=True)]
        errors[np.asarray(key.is_null())] = _NO_KEY
        errors[np.asarray(time.is_null())] = NO_TIME
        cells = pa.FixedSizeListArray.from_arrays(np.column_stack(values).ravel(), len(columns))
        decoded = pa.record_batch(
            {
                "key": key,
                "time": time.cast(pa.int64()).fill_null(0),
                "cells": cells.cast(pa.list_(pa.float64())),
                "error": pa.array(errors, pa.string()),
            }
        )
        yield decoded
        probe = {"time": 0, "cells": [0.0] * len(columns), "error": PROBE}
        yield pa.RecordBatch.from_pylist([probe], decoded.schema)


def _numbers(column: Column, cells: pa.Array, errors: Array) -> Array:
    """A column as the model's numbers. Where a cell is neither valid nor missing, set `errors`."""
    if not column.classes and not is_text(cells):
        return np.asarray(cells.cast(pa.float64(), safe=False))
    # Each spelling is decoded once, however many rows have it.
    coded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
    spellings, spelling_of_row = coded.dictionary.to_pylist(), np.asarray(coded.indices)
    numbers, refusals = np.full(len(spellings), np.nan), np.full(len(spellings), None, object)
    for index, spelling in enumerate(spellings):
        try:
            numbers[index] = decode_cell(column, spelling)
        except TebError as error:
            refusals[index] = str(error)
    refused = pd.notna(refusals)[spelling_of_row]
    errors[refused] = refusals[spelling_of_row[refused]]
    return numbers[spelling_of_row]


@dataclass(frozen=True)
class KeyScorer:
    """What travels to the executors, and scores the rows there."""

    content: bytes
    """The model's file."""
    dated: bool
    """Whether times are microseconds. Other integers give an order, but tell of no pause."""
    idle: float | None
    started: float
    """When the query was planned, in seconds since 1970."""
    asked: Questions
    sensitivity: float
    results: tuple[str, ...]
    """The columns that follow the key and the time."""

    @cached_property
    def _stepper(self) -> Stepper:
        model = open_model(self.content)
        return Stepper(model, model.whole(self.sensitivity, self.asked.quantiles, by_source=True))

    def stored(self, chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """The results of a part of a stored table, in which each key's rows stand together.

        Many keys advance in one batch, since a step of one stream is nearly all overhead.
        """
        for rows in _of_whole_keys(chunks):
            count = rows["key"].nunique(dropna=False)
            streams = [MonitoredStream.fresh(self._stepper.model) for _ in range(count)]
            yield from self._advance(streams, None, rows)

    def streamed(
        self, key: bytes | None, chunks: Iterator[pd.DataFrame], state: "GroupState"
    ) -> Iterator[pd.DataFrame]:
        """The results of one key in one micro-batch, carrying on from its `state`."""
        if state.hasTimedOut:
            self._expire(state)
            return
        stream, last = self._restore(state)
        last = yield from self._advance([stream], last, pd.concat(chunks))
        seen_ms = state.getCurrentProcessingTimeMs() if self.idle else None
        saved = SavedKey(**msgspec.structs.asdict(stream.saved()), seen_ms=seen_ms)
        state.update((seal(saved, self._stepper.model.digest), last))
        if self.idle and key is not None:
            state.setTimeoutDuration(math.ceil(1000 * self.idle))

    def _restore(self, state: "GroupState") -> tuple[MonitoredStream, int | None]:
        """A key's stream, and the last time that it scored."""
        model = self._stepper.model
        if not state.exists:
            return MonitoredStream.fresh(model), None
        snapshot, last = state.get
        try:
            saved = unseal(snapshot, SavedKey, model.digest)
        except TebError as error:
            raise TebError(
                f"Cannot carry on from this checkpoint. {error}",
                "Another model needs a new checkpoint folder.",
            ) from None
        # Spark times a key out only in a micro-batch that has no row for it, and there may be none.
        if saved.seen_ms is not None and self._left_ms(state, saved.seen_ms) < 0:
            return MonitoredStream.fresh(model), None
        stream = MonitoredStream.from_saved(saved, model.schema)
        if self.dated:
            stream.last_time = last  # format 1 has it only beside the snapshot
        return stream, last

    def _expire(self, state: "GroupState") -> None:
        if (left_ms := self._left_ms(state)) > 0:
            state.setTimeoutDuration(math.ceil(left_ms))
        else:
            state.remove()

    def _left_ms(self, state: "GroupState", seen_ms: int = 0) -> float:
        """Until a key that last had a row at `seen_ms` is forgotten.

        Time that the query was down is not idle time: the key's rows may be in the backlog.
        """
        if not self.idle:
            return math.inf
        expiry_ms = max(seen_ms, 1000 * self.started) + 1000 * self.idle
        return expiry_ms - state.getCurrentProcessingTimeMs()

    def _advance(
        self, streams: list[MonitoredStream], last: int | None, rows: pd.DataFrame
    ) -> Generator[pd.DataFrame, None, int | None]:
        """Yield the results of `rows`, whose keys have these `streams` in the order of their rows.

        For a lone key, `last` and the value returned are the last time that has been scored.
        """
        model = self._stepper.model
        places, keys = pd.factorize(rows["key"].to_numpy(object), use_na_sentinel=False)
        keys[pd.isna(keys)] = None
        names = tuple(series_name((key or b"").decode(errors="replace")) or "" for key in keys)
        for stream, name in zip(streams, names, strict=True):
            stream.series = name
        places, times, cells, errors = _in_order(places, rows, last)
        good = pd.isna(errors)
        if not good.all():
            refused = {"key": keys[places[~good]], "time": times[~good], "error": errors[~good]}
            yield pd.DataFrame(dict.fromkeys(self.results) | refused)
        if not good.any():
            return last

        places, times = places[good], times[good]
        recording = _recording(model.schema, cells[good], times if self.dated else None)
        recording = with_pauses(replace(recording, series=places, series_names=names))
        # Before the rows are cut into parts, since values ahead may come from later rows.
        recording = model.extras.added_to(recording)
        # Two keys may give one name, such as "a" and "a ", so the streams are found by place.
        recording = replace(recording, series_names=tuple(map(str, range(len(streams)))))
        done = 0
        for part in parts(len(recording), model.schema):
            readings = self._stepper.run(recording[part], lambda place: streams[int(place or 0)])
            own = slice(done, done + len(readings.step))
            done = own.stop
            if len(readings.step):
                identity = {"key": keys[places[own]], "time": times[own]}
                yield pd.DataFrame(identity | self._result_columns(readings))
        return int(times[-1])

    def _result_columns(self, readings: Reading) -> dict[str, object]:
        columns = columns_of(readings, self.asked)
        wanted: Columns = {name: columns.get(name) for name in self.results}
        return {
            name: as_cells(values) if isinstance(values, dict) or np.ndim(values) > 1 else values
            for name, values in wanted.items()
        }


def _of_whole_keys(chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The same rows, cut only where one key ends and the next begins."""
    unfinished: list[pd.DataFrame] = []
    for chunk in filter(len, chunks):
        keys = chunk["key"].tolist()
        last_key_starts = keys.index(keys[-1])
        if last_key_starts or (unfinished and unfinished[-1]["key"].iloc[-1] != keys[-1]):
            yield pd.concat([*unfinished, chunk[:last_key_starts]])
            unfinished = []
        unfinished.append(chunk[last_key_starts:])
    if unfinished:
        yield pd.concat(unfinished)


def _in_order(
    places: Array, rows: pd.DataFrame, last: int | None
) -> tuple[Array, Array, Array, Array]:
    """The places of the rows' keys, and their times, cells and errors: key by key, oldest first.

    The late and the repeated get errors.
    """
    times, cells = rows["time"].to_numpy(), np.stack(rows["cells"].tolist())
    # Values break a tie, so that the row that counts does not depend on the shuffle.
    order = np.lexsort((*cells.T, times, places))
    places, times = places[order].astype(np.int32), times[order]
    errors = rows["error"].to_numpy(object, na_value=None)[order]
    valid = pd.isna(errors).nonzero()[0]
    repeats_previous = (np.diff(times[valid]) == 0) & (np.diff(places[valid]) == 0)
    errors[valid[1:][repeats_previous]] = _REPEATED
    if last is not None:
        errors[valid[times[valid] == last]] = _REPEATED
        errors[valid[times[valid] < last]] = _LATE
    return places, times, cells[order], errors


def _recording(schema: Schema, cells: Array, microseconds: Array | None) -> Recording:
    """After the model's columns come any values ahead, lead by lead, and then the UTC offset."""
    cells, utc_offset = cells[:, :-1], cells[:, -1]
    ends = np.cumsum([signal.size for signal in schema.signals.values()])
    *by_role, ahead = np.hsplit(cells, ends)
    values = dict(zip(schema.signals, by_role, strict=True))
    if ahead.size:
        values["ahead"] = ahead.reshape(len(cells), schema.horizon, -1)
    time = None if microseconds is None else microseconds.astype("datetime64[us]")
    return Recording(schema, values, np.zeros(len(cells), bool), time, utc_offset=utc_offset)

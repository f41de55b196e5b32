"""A live feed's batches to rows, where a bad line is a missing row that carries its error."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.decode.cells import BadCells
from teb_deploy.data.table.decode.decoder import Decoder
from teb_deploy.data.table.order.series import numbered


class Feed:
    """Decodes one pipe's batches in turn."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._series: set[str] = set()
        """Those that good rows have named. A bad line cannot start a series."""

    def decode(self, batch: pa.RecordBatch) -> tuple[Recording, pa.RecordBatch]:
        """All of the rows, and the cells of the good ones."""
        numbers, errors = batch["row"].to_numpy(), np.full(len(batch), None, object)
        if "error" in batch.schema.names:
            errors[:] = batch["error"].to_pylist()
        good = _without(batch, errors)
        self._decoder.learn(good)
        while True:
            try:
                rows = self._decoder(good)
                break
            except BadCells as bad:
                for number, message in bad.by_row():
                    errors[np.searchsorted(numbers, number)] = message
                good = _without(batch, errors)
        self._series.update(rows.series_names)
        return (rows if len(good) == len(batch) else self._with_bad(rows, batch, errors)), good

    def _with_bad(self, rows: Recording, batch: pa.RecordBatch, errors: Array) -> Recording:
        """`rows`, with a blank one in the place of each bad line."""
        assert rows.place is not None
        is_bad = errors.astype(bool)
        place = np.append(rows.place, batch["row"].to_numpy()[is_bad] - 1)
        count = int(is_bad.sum())

        def padded(values: Array, blank: object) -> Array:
            return np.concatenate(
                [values, np.full((count, *values.shape[1:]), blank, values.dtype)]
            )

        joined = Recording(
            rows.layout,
            {role: padded(values, np.nan) for role, values in rows.values.items()},
            padded(rows.breaks, False),
            None if rows.time is None else padded(rows.time, "NaT"),
            place=place,
            errors=np.append(np.full(len(rows), None), errors[is_bad]),
            utc_offset=None if rows.utc_offset is None else padded(rows.utc_offset, NO_OFFSET),
        )
        if rows.series is not None:
            claimed = self._decoder.labels(batch.filter(pa.array(is_bad))).to_pylist()
            labels = [rows.series_names[number] for number in rows.series.tolist()]
            labels += [name if name in self._series else "" for name in claimed]
            series, names = numbered(pa.array(labels, pa.string()))
            joined = replace(joined, series=series, series_names=names)
        return joined[np.argsort(place)]


def _without(batch: pa.RecordBatch, errors: Array) -> pa.RecordBatch:
    is_bad = errors.astype(bool)
    return batch.filter(pa.array(~is_bad)) if is_bad.any() else batch

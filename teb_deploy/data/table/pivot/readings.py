"""Readings: one value of one column at one time. Any number of files are merged in this form.

A batch of them has `time` in microseconds, `utc_offset`, `series`, `column` and `cell`. A cell is
text, which the decoder reads later. It is null where a row merely lacks that column's value.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.recording import Array
from teb_deploy.data.table.pivot.exports import Export, Naming, text_of
from teb_deploy.data.table.settle.parts import Spool, held
from teb_deploy.data.table.spelling.labels import labels_of
from teb_deploy.data.table.split.tables import one_batch

LOST = "NA"
"""The cell of a reading that says that the value is not known."""

_FAULTS = pa.array(
    [
        *("", "unavailable", "unknown", "bad", "bad input", "bad data", "i/o timeout"),
        *("comm fail", "not connect", "scan off", "intf shut", "pt created", "calc failed"),
    ]
)
"""What historians write in place of a value."""
_PIECE = 4096
"""Readings. Merging holds about one piece for each tag and file that covers the same time."""
_MERGED = 65_536
"""The readings that are gathered before any are passed on, since short batches are slow."""


def readings_in(
    cells: pa.RecordBatch, export: Export, naming: Naming, names: Sequence[str], series: str = ""
) -> pa.RecordBatch:
    """In the order of the rows. `column` is a place in `names`.

    Rows without a time are left out. All are of this `series`, unless a column says otherwise.
    """
    tags = list(dict.fromkeys(offer.tag for offer in naming.offers))
    tag_of_row = np.zeros(len(cells), int)
    if naming.key:
        spelled = pc.binary_join_element_wise(*(text_of(cells[str(i)]) for i in naming.key), ".")
        tag_of_row = pc.index_in(spelled, pa.array(tags, pa.string())).fill_null(-1).to_numpy()
        cells, tag_of_row = cells.filter(tag_of_row >= 0), tag_of_row[tag_of_row >= 0]
    times, offsets = export.time.moments(cells)
    rows, columns, texts = [], [], []
    for values in dict.fromkeys(offer.values for offer in naming.offers):
        by_tag = {o.tag: names.index(o.name) for o in naming.offers if o.values == values}
        column = np.array([by_tag.get(tag, -1) for tag in tags], np.int32)[tag_of_row]
        own = np.flatnonzero((column >= 0) & ~np.isnat(times))
        rows.append(own)
        columns.append(column[own])
        texts.append(_values(cells, values, export, naming).take(own))
    order = np.argsort(np.concatenate(rows), kind="stable")
    row = np.concatenate(rows)[order]
    labels = [cells[str(index)] for index in export.by] or [pa.repeat(series, len(cells))]
    return pa.record_batch(
        {
            "time": times[row].astype("M8[us]").view(np.int64),
            "utc_offset": offsets[row],
            "series": labels_of(labels).take(row),
            "column": np.concatenate(columns)[order],
            "cell": pa.concat_arrays(texts).take(order),
        }
    )


def _values(
    cells: pa.RecordBatch, values: Sequence[int], export: Export, naming: Naming
) -> pa.Array:
    texts = [text_of(cells[str(index)]) for index in values]
    text = pc.coalesce(*(pc.if_else(pc.equal(each, ""), None, each) for each in texts))
    if naming.is_by_own_names:
        return text
    is_lost = pc.is_in(pc.utf8_lower(text.fill_null("")), _FAULTS)
    if export.quality is not None:
        quality = text_of(cells[str(export.quality)])
        is_lost = pc.or_(is_lost, pc.starts_with(pc.utf8_lower(quality), "bad"))
    return pc.if_else(is_lost, LOST, text)


def times_of(readings: pa.RecordBatch) -> Array:
    return readings["time"].to_numpy()


class Merged:
    """Readings in any order, to be gone through in time order as often as is needed.

    They wait in sorted pieces, which are taken up by their first times. So memory stays flat for
    a file that lists one tag after another.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch], spool: Spool) -> None:
        self._starts: list[int] = []
        self.utc_offsets: set[float] = set()
        self._pieces = held(self._cut(batches), spool)

    def _cut(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in batches:
            self.utc_offsets.update(pc.unique(batch["utc_offset"]).to_pylist())
            # This number keeps readings of one time in the order in which they were written.
            batch = batch.append_column("number", pa.array(np.arange(done, done + len(batch))))
            done += len(batch)
            order = np.argsort(times_of(batch), kind="stable")
            for start in range(0, len(batch), _PIECE):
                piece = batch.take(order[start : start + _PIECE])
                self._starts.append(int(times_of(piece)[0]))
                yield piece

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        waiting: list[pa.RecordBatch] = []
        fresh = 0
        for place in np.argsort(self._starts, kind="stable").tolist():
            if fresh >= _MERGED:
                readings = _sorted(waiting)
                complete = int(np.searchsorted(times_of(readings), self._starts[place]))
                yield readings[:complete].drop_columns("number")
                waiting, fresh = [readings[complete:]], 0
            waiting.append(self._pieces[place])
            fresh += len(waiting[-1])
        if waiting:
            yield _sorted(waiting).drop_columns("number")


def _sorted(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    readings = one_batch(pieces)
    return readings.take(np.lexsort((readings["number"].to_numpy(), times_of(readings))))

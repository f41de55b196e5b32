"""Leaving out the totals that close a table, which have values but no time."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.console import note
from teb_deploy.data.recording import Array
from teb_deploy.data.table.decode.cells import as_text, is_text
from teb_deploy.data.table.settle.columns import Positions

_MOST_SUMMARY_ROWS = 8
"""As many as pandas' `describe` gives. More are data from a clock that failed."""


def without_summary(
    batches: Iterable[pa.RecordBatch], positions: Positions
) -> Iterator[pa.RecordBatch]:
    """Rows without a time are held back until one with a time follows them, or nothing does.

    Where data lack a time too, as when each date is written only once, the last rows are data.
    """
    batches = iter(batches)
    held: list[pa.RecordBatch] = []
    valued: list[int] = []  # the numbers of the held rows that have values
    for batch in batches if positions.time else ():
        is_untimed = _is_blank(batch, positions.time.values())
        untimed = batch.filter(pa.array(is_untimed))
        valued += untimed["row"].to_numpy()[~_is_blank(untimed, positions.used)].tolist()
        end = len(np.trim_zeros(~is_untimed, "b"))
        is_among_data = bool(end and valued) and valued[0] < batch["row"][end - 1].as_py()
        if is_among_data or len(valued) > _MOST_SUMMARY_ROWS:
            yield from [*held, batch]
            break
        if end:
            yield from [*held, batch[:end]]
            held = []
        if end < len(batch):
            held.append(batch[end:])
    else:
        if valued:
            note(
                f"The values from row {valued[0]} on have no time, as totals do, and are left out."
            )
    yield from batches


def _is_blank(batch: pa.RecordBatch, columns: Iterable[int]) -> Array:
    """For each row, whether all of these cells are missing."""
    is_blank = np.ones(len(batch), bool)
    for index in columns:
        cells = batch[str(index)]
        is_blank &= np.asarray(
            pc.is_null(as_text(cells) if is_text(cells) else cells, nan_is_null=True)
        )
    return is_blank

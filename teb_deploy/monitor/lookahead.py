"""Values known ahead for a table that is read in chunks: a row's come from its series' later rows.

Both ways here keep about `horizon` rows of each series in memory.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from teb_deploy.data.cleaning.repeats import find_repeats
from teb_deploy.data.clock import Moments
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Recording
from teb_deploy.errors import TebError
from teb_deploy.runtime.extra_inputs import ExtraInputs
from teb_deploy.schema import Schema


def from_file(chunks: Iterable[Recording], schema: Schema) -> Iterator[Recording]:
    """The same chunks with `ahead`.

    A series' next row may lie anywhere further on, so the chunks are gone through from the end.
    """
    return _backwards(_given_later_rows(_backwards(chunks), schema))


def from_pipe(chunks: Iterable[Recording], schema: Schema) -> Iterator[Recording]:
    """Each row with `ahead`, as soon as its series has `horizon` later rows or the input ends."""
    extras, waiting = ExtraInputs(schema), None
    try:
        for chunk in chunks:
            rows = chunk if waiting is None else _joined(waiting, chunk)
            grouping = Grouping(rows)
            steps_after = grouping.count_after(~find_repeats(rows))
            is_due = grouping.ungrouped(steps_after >= schema.horizon) | rows.is_stray()
            waiting = rows[~is_due]
            if is_due.any():
                yield _with_ahead(rows, extras)[is_due]
    except (TebError, KeyboardInterrupt):  # the rows so far still get their answers
        if waiting:
            yield _with_ahead(waiting, extras)
        raise
    if waiting:
        yield _with_ahead(waiting, extras)


def _given_later_rows(last_first: Iterable[Recording], schema: Schema) -> Iterator[Recording]:
    extras, later = ExtraInputs(schema), None
    for chunk in last_first:
        rows = chunk if later is None else _joined(chunk, later)
        grouping = Grouping(rows)
        # One more is kept, since the first may prove to repeat the last of an earlier chunk.
        steps_before = grouping.count_before(~find_repeats(rows))
        later = rows[grouping.ungrouped(steps_before <= schema.horizon)]
        ahead = _with_ahead(rows, extras).values["ahead"][: len(chunk)]
        yield replace(chunk, values=chunk.values | {"ahead": ahead})


def _with_ahead(rows: Recording, extras: ExtraInputs) -> Recording:
    """A repeated row is no step, so it is nobody's future and needs none of its own."""
    is_step = ~find_repeats(rows)
    ahead = np.full((len(rows), *extras.signals["ahead"].shape), np.nan)
    ahead[is_step] = extras.added_to(rows[is_step]).values["ahead"]
    return replace(rows, values=rows.values | {"ahead": ahead})


def _backwards(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """Last chunk first, by way of a private temporary file."""
    with tempfile.TemporaryFile() as spool:
        starts = []
        for chunk in chunks:
            starts.append(spool.tell())
            pickle.dump(chunk, spool)
        for start in reversed(starts):
            spool.seek(start)
            yield pickle.load(spool)


def _joined(first: Recording, second: Recording) -> Recording:
    """One after the other. Each numbers its series in its own way."""
    rows = Recording(
        first.layout,
        {name: np.concatenate([first.values[name], second.values[name]]) for name in first.values},
        np.concatenate([first.breaks, second.breaks]),
    )
    if first.time is not None and second.time is not None:
        time, offsets = map(np.concatenate, zip(Moments.of(first), Moments.of(second), strict=True))
        rows = replace(rows, time=time, utc_offset=offsets)
    if first.errors is not None or second.errors is not None:
        errors = [np.full(len(p), None) if p.errors is None else p.errors for p in (first, second)]
        rows = replace(rows, errors=np.concatenate(errors))
    if first.is_absent is not None or second.is_absent is not None:
        rows = replace(rows, is_absent=~np.concatenate([first.is_own(), second.is_own()]))
    if first.series is None or second.series is None:
        return rows
    names = tuple(dict.fromkeys(first.series_names + second.series_names))
    numbers = {name: number for number, name in enumerate(names)}
    renumbered = np.array([numbers[name] for name in second.series_names], np.int32)
    series = np.concatenate([first.series, renumbered[second.series]])
    return replace(rows, series=series, series_names=names)

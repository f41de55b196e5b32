"""Reading tables in chunks, in flat memory, for the monitor."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from teb_deploy.console import note
from teb_deploy.data.cleaning.grids import chunks_on_grid
from teb_deploy.data.cleaning.repeats import without_unanswered_repeats
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.decode.bad_lines import decode_with_errors, well_split
from teb_deploy.data.table.open.sources import Source, sources_of
from teb_deploy.data.table.options import DEFAULTS, TableOptions
from teb_deploy.data.table.order.finishing import Finisher
from teb_deploy.data.table.order.oldest_first import oldest_first
from teb_deploy.data.table.pivot.pipes import widened_pipe
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.pivot.widening import widened_and_settled
from teb_deploy.data.table.settle.columns import names_in, refs_of
from teb_deploy.data.table.settle.hidden_series import OneSeriesCheck
from teb_deploy.data.table.settle.parts import Part, positions_in
from teb_deploy.data.table.settle.plan import Plan, note_limits
from teb_deploy.data.table.split.tables import open_table
from teb_deploy.errors import option
from teb_deploy.schema import Layout


def stream_as(data: Any, layout: Layout, options: TableOptions = DEFAULTS) -> Iterator[Recording]:
    """What `read_as` gives, in chunks, except that series stay interleaved as they are in a file.

    Each chunk has its own `series_names`, and a break concerns only the series of its row.
    A pipe's rows come in their own order, as they arrive, and its bad lines as `errors`.
    """
    names_in(layout)
    with sources_of(data, streaming=True) as sources:
        if sources[0].piped:
            yield from _from_pipe(sources[0], layout, options)
        else:
            yield from _from_files(sources, layout, options)


def _from_files(
    sources: Sequence[Source], layout: Layout, options: TableOptions
) -> Iterator[Recording]:
    with tempfile.TemporaryFile() as spool:
        request = Request(names_in(layout), options, layout)
        wide, files = widened_and_settled(sources, refs_of(layout), request, spool=spool)
        chunks = map(wide.marked, oldest_first(files, wide.options, spool))
        with wide.explaining_rows():
            yield from _finished(chunks, is_dated=files[0].plan.is_dated)


def _from_pipe(source: Source, layout: Layout, options: TableOptions) -> Iterator[Recording]:
    request = Request(names_in(layout), options, layout)
    with (
        open_table(source, options, request.refs, streaming=True) as piped,
        widened_pipe(source, piped, request) as wide,
        open_table(wide.sources[0], wide.options) as table,
    ):
        positions = positions_in(table, refs_of(layout), wide.options, layout)
        part = Part.of(source, table, positions, wide.options)
        plan = Plan.of(part, layout, wide.options)
        chunks = map(wide.marked, _as_they_come(part, plan))
        yield from _finished(chunks, is_dated=plan.is_dated, is_live=True)


def _as_they_come(part: Part, plan: Plan) -> Iterator[Recording]:
    indices, check = part.positions.all, None
    if part.candidates:
        indices = list(dict.fromkeys(indices + part.candidates.counters + part.candidates.labels))
        check = OneSeriesCheck(part.candidates)
    known_series: set[str] = set()
    for cells in part.table.read(indices):
        earlier, plan = plan, plan.settled_by(well_split(cells))
        if plan is not earlier:
            note_limits(plan.with_limits - earlier.with_limits)
        rows, good = decode_with_errors(plan, cells, known_series)
        known_series.update(rows.series_names)
        if check:
            check.add(good, plan.time)
        yield rows


def _finished(
    chunks: Iterable[Recording], *, is_dated: bool, is_live: bool = False
) -> Iterator[Recording]:
    finisher, has_told = Finisher(is_dated=is_dated, is_live=is_live), False
    chunks = chunks_on_grid(without_unanswered_repeats(chunks)) if is_dated else chunks
    for chunk in map(finisher, filter(len, chunks)):
        if not has_told and chunk.breaks.any():
            has_told = True
            note(
                "Rows are missing, or time goes back; the history starts afresh at such rows. "
                f"{option('max_gap')} sets the longest pause that counts as one step."
            )
        yield chunk

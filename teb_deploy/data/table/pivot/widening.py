"""The way in: sources that lack the wanted columns, as one source that has them if any can."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from teb_deploy.console import holding_notes, note
from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.table.open.sources import Source, blaming
from teb_deploy.data.table.order.series import BY_FILE
from teb_deploy.data.table.pivot.change_logs import logged_on_change
from teb_deploy.data.table.pivot.exports import places_of
from teb_deploy.data.table.pivot.files import (
    ALWAYS,
    HeldExport,
    Span,
    as_series_if_they_overlap,
    check_share_time,
    offer_all,
    with_sites,
)
from teb_deploy.data.table.pivot.own_clocks import exports_by_clock, has_own_clocks, note_own_clocks
from teb_deploy.data.table.pivot.readings import Merged
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.pivot.wide_table import Wide, WideTable
from teb_deploy.data.table.raw import (
    ColumnRef,
    RawTable,
    check_size,
    is_pattern,
    listing,
    look_alikes,
    natural_order,
    quote,
)
from teb_deploy.data.table.settle.columns import Refs
from teb_deploy.data.table.settle.parts import Spool, held
from teb_deploy.data.table.settle.plan import Planned, settle
from teb_deploy.data.table.spelling.time_index import in_one_date_order
from teb_deploy.data.table.split.tables import cells_in_chunks, one_batch, open_table
from teb_deploy.errors import TebError


def widened_and_settled(
    sources: Sequence[Source],
    refs: Refs,
    request: Request,
    *,
    categorical: Sequence[ColumnRef] = (),
    spool: Spool = None,
) -> tuple[Wide, list[Planned]]:
    """What `widened` gives, and a plan for each of its sources.

    That goes by the first file, since opening each of many twice is slow. So a later one that has
    a time beside each value shows only now, and then all are read again.
    """

    def settled(wide: Wide) -> tuple[Wide, list[Planned]]:
        return wide, settle(
            wide.sources,
            refs,
            wide.options,
            model=request.model,
            categorical=categorical,
            spool=spool,
        )

    wide, files = settled(widened(sources, request, spool))
    unlike_first = (file.table for file in files if file.table.names != files[0].table.names)
    if any(has_own_clocks(table, request) for table in unlike_first):
        return settled(_as_one_table(sources, request, spool))
    return wide, files


def widened(sources: Sequence[Source], request: Request, spool: Spool = None) -> Wide:
    """Sources that have the columns stay as they are, and so do those from which none can be made.

    With a `spool`, what is read waits in that, and the result is good for as long as it is open.
    """
    if request.options.time in (0, "0") or not _may_need_widening(sources, request):
        return Wide(sources, request.options)
    return _as_one_table(sources, request, spool)


def _as_one_table(sources: Sequence[Source], request: Request, spool: Spool) -> Wide:
    as_given = Wide(sources, request.options)
    files, rows = [], 0
    for source in sources:
        with (
            blaming(source, sources),
            open_table(source, request.options, request.refs, streaming=spool is not None) as table,
        ):
            if has_own_clocks(table, request):
                exports = exports_by_clock(source.name, table, request)
                request = request.by_name(exports[0].table)
            elif export := request.export(source.name, table):
                exports = [export]
            else:
                return as_given
            wanted = ["*"] if request.keeps_all else request.refs
            indices = [index for export in exports for index in export.indices(wanted)]
            chunks = held(cells_in_chunks(table, indices), spool)
            files += [HeldExport.of(export, chunks) for export in exports]
            if spool is None:
                rows += sum(map(len, chunks))
                check_size(rows, len(set(indices)))
    return _joined(files, request, spool, sources[0]) or as_given


def _may_need_widening(sources: Sequence[Source], request: Request) -> bool:
    """Going by the first table. Whatever is wrong with that is reported when it is read."""
    with (
        suppress(TebError),
        holding_notes(),
        open_table(sources[0], request.options, request.refs) as table,
    ):
        if has_own_clocks(table, request):
            return True
        is_named = any(not is_pattern(ref) for ref in request.refs)
        # Whoever wants all the columns of several files wants those that only some of them have.
        if request.keeps_all and _have_other_columns(sources[1:], table, request):
            return request.export(sources[0].name, table) is not None
        if is_named and request.is_met_by(table):
            return False
        export = request.export(sources[0].name, table)
        if not is_named:
            return export is not None and export.looks_tagged
        return export is not None and bool(len(sources) > 1 or (export.labels and export.values))
    return False


def _have_other_columns(others: Sequence[Source], first: RawTable, request: Request) -> bool:
    """Going by the next file: whether it shares at most two columns, for the time and the site."""
    if not others:
        return False
    with open_table(others[0], request.options) as table:
        shared = set(table.names) & set(first.names)
        return len(shared) <= 2 and shared < set(table.names) and shared < set(first.names)


def _joined(files: list[HeldExport], request: Request, spool: Spool, first: Source) -> Wide | None:
    files = [_named(file, request, among=len(files)) for file in files]
    for place, time in in_one_date_order([(f.export.time, f.chunks) for f in files]).items():
        files[place] = files[place].with_time(time)
    if not offer_all(files, request):
        return None
    _note_misspelled_tags(files, request)
    if not request.keeps_all:
        files = [replace(file, naming=file.naming.chosen_by(request.refs)) for file in files]
    for file in files:
        if not file.names:
            note(f"{quote(file.export.name)} has none of the columns, and is left out.")
    files = with_sites([file for file in files if file.names])
    names = sorted({name for file in files for name in file.names}, key=natural_order)
    summed = dict.fromkeys(request.summed(names), ALWAYS)
    if len(files) > 1:
        files, spans = _checked(files)
        summed = {place: _covered(names[place], spans) for place in summed}
    _note_join(files)
    merged = Merged(chain.from_iterable(file.readings(names) for file in files), spool)
    if NO_OFFSET in merged.utc_offsets and len(merged.utc_offsets) > 1:
        note(
            "Some times have a UTC offset, and those without one are taken as UTC. If they are "
            "local times, write their offset too, or else the columns are shifted."
        )
    carried = request.held_on_grid(names)
    if request.model is None and merged.utc_offsets:
        carried |= _change_logs(merged, names, summed)
    by = files[0].by or (BY_FILE if files[0].series else "")
    table = WideTable(files[0].export, names, by, carried, summed)
    return table.in_place_of(first, request.options, merged, merged.utc_offsets)


def _note_misspelled_tags(files: list[HeldExport], request: Request) -> None:
    """The readings under the other spelling would be left out without a word."""
    tags = list(dict.fromkeys(name for file in files if file.naming.key for name in file.names))
    wanted = {tags[place] for ref in request.refs for place in places_of(ref, tags)}
    for one, other in look_alikes(tags):
        if wanted & {one, other}:
            note(f"{quote(one)} and {quote(other)} are two tags. If not, spell them alike.")


def _note_join(files: list[HeldExport]) -> None:
    if any(file.export.timed for file in files):
        note_own_clocks()
    if (count := len({file.export.name for file in files})) > 1:
        note(f"The {count:,} files are joined on their times.")


def _named(file: HeldExport, request: Request, among: int) -> HeldExport:
    naming = file.export.naming_for(request.refs, may_use_file_name=among > 1)
    return replace(file, naming=naming)


def _checked(files: list[HeldExport]) -> tuple[list[HeldExport], list[dict[str, Span]]]:
    if len({file.export.time.is_counter for file in files}) > 1:
        raise TebError(
            "Some of the files have dates and others only count steps, so they cannot be joined.",
            "Give them the same kind of time.",
        )
    spans = []
    for file in files:
        try:
            spans.append(file.spans())
        except TebError as error:
            if not file.export.name:  # It is a table in memory.
                raise
            raise TebError(f"In {file.export.name}: {error.cause}", error.remedy) from error
    if not any(file.naming.key for file in files):
        check_share_time(spans)
    if not files[0].export.by:
        files = as_series_if_they_overlap(files, spans)
    return files, spans


def _covered(name: str, spans: list[dict[str, Span]]) -> Span:
    """The time of the files that have this column. Outside it, no reading is not a total of 0."""
    own = [span for each in spans if name in each for span in each.values()] or [ALWAYS]
    return min(start for start, _ in own), max(end for _, end in own)


def _change_logs(merged: Merged, names: list[str], summed: Collection[int]) -> set[int]:
    found = logged_on_change(one_batch(list(merged))).difference(summed)
    if found:
        note(
            "Written only on change, so that each value is held until the next: "
            f"{listing([names[place] for place in sorted(found)])}."
        )
    return found

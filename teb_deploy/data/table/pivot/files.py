"""The readings of whole files, each read in the way that gives the columns that are asked for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.table.pivot.exports import Export, Naming
from teb_deploy.data.table.pivot.readings import readings_in, times_of
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.raw import listing, quote
from teb_deploy.data.table.settle.parts import Chunks
from teb_deploy.data.table.spelling.time_index import TimeIndex
from teb_deploy.data.table.split.tables import one_batch
from teb_deploy.errors import TebError, option

_CHUNKS_TO_FIND_SITES = 8
"""Some hundred thousand rows, which are held in memory for that."""
_FEW_REPEATS = 0.05
"""The share of readings that may share their time by accident, as when a clock is set back."""

Span = tuple[int, int]
"""A first and a last time, in microseconds."""
ALWAYS: Span = (-(2**62), 2**62)


@dataclass(frozen=True)
class HeldExport:
    export: Export
    chunks: Chunks[pa.RecordBatch]
    naming: Naming = Naming((), ())  # noqa: RUF009  It is frozen.
    series: str = ""
    """That of all its rows, where each file is a site."""

    @classmethod
    def of(cls, export: Export, chunks: Chunks[pa.RecordBatch]) -> "HeldExport":
        for cells in chunks if export.labels else ():
            export = export.having_seen(cells)
        return cls(export, chunks)

    @property
    def names(self) -> list[str]:
        return [offer.name for offer in self.naming.offers]

    @property
    def by(self) -> str:
        return ",".join(self.export.table.names[index] for index in self.export.by)

    def with_time(self, time: TimeIndex) -> "HeldExport":
        return replace(self, export=replace(self.export, time=time))

    def readings(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for cells in self.chunks:
            yield readings_in(cells, self.export, self.naming, names, self.series)

    def spans(self) -> dict[str, Span]:
        """For each of its columns that has readings."""
        first, last = np.full((2, len(self.names)), [[ALWAYS[1]], [ALWAYS[0]]])
        for readings in self.readings(self.names):
            np.minimum.at(first, readings["column"].to_numpy(), times_of(readings))
            np.maximum.at(last, readings["column"].to_numpy(), times_of(readings))
        spans = zip(self.names, first.tolist(), last.tolist(), strict=True)
        return {name: (start, end) for name, start, end in spans if start <= end}


def with_sites(files: list[HeldExport]) -> list[HeldExport]:
    """With the columns that tell sites apart, where the user and the model have named none."""
    if not any(file.export.by for file in files) and (by := _site_columns(files)):
        note(
            f"{quote(by)} tells apart readings of the same time: the table is read as several "
            f"series, as with {option('by', by)}."
        )
        files = [_with_by(file, by) for file in files]
    having = [file for file in files if file.export.by]
    if lacking := having and [file for file in files if not file.export.by]:
        raise TebError(
            f"{quote(having[0].export.name)} has several series, but "
            f"{quote(lacking[0].export.name)} lacks their column {quote(having[0].by)}, so the "
            "two cannot be joined.",
            "Add that column, and repeat its rows for each series that they hold for.",
        )
    return files


def _with_by(file: HeldExport, by: str) -> HeldExport:
    table = file.export.table
    indices = tuple(table.indices(by)) if table.has(by) else ()
    return replace(file, export=replace(file.export, by=indices))


def _site_columns(files: list[HeldExport]) -> str:
    for file in files:
        varying = file.export.varying_labels(file.naming)
        named = [index for index in varying if file.export.is_named_like_a_site(index)]
        by: tuple[int, ...] = ()
        repeats = _share_of_repeats(file, by) if varying else 0
        for index in dict.fromkeys(named + varying):
            if repeats <= _FEW_REPEATS:
                break
            if (fewer := _share_of_repeats(file, (*by, index))) < repeats - _FEW_REPEATS:
                by, repeats = (*by, index), fewer
        # Sites that have clocks of their own, or that stand far apart in the file, repeat no time.
        if by := by or tuple(named[:1]):
            return ",".join(file.export.table.names[index] for index in by)
    return ""


def _share_of_repeats(file: HeldExport, by: tuple[int, ...]) -> float:
    """Of the first readings, those that have the time, column and series of another."""
    trial = replace(file, export=replace(file.export, by=by))
    readings = one_batch(list(islice(trial.readings(file.names), _CHUNKS_TO_FIND_SITES)))
    keys = pa.table(readings).group_by(["time", "column", "series"], use_threads=False)
    return 1 - len(keys.aggregate([])) / len(readings) if len(readings) else 0


def as_series_if_they_overlap(
    files: list[HeldExport], spans: list[dict[str, Span]]
) -> list[HeldExport]:
    """Files that give the same column for the same time are sites, if each has every column."""
    by_column, by_file = defaultdict(list), defaultdict[str, set[str]](set)
    for file, own in zip(files, spans, strict=True):
        by_file[file.export.name].update(own)
        for name, span in own.items():
            by_column[name].append((span, file.export.name))
    for name, offered in by_column.items():
        for ((start, end), one), ((later, last), other) in pairwise(sorted(offered)):
            # Exports of consecutive periods often share their edges.
            if 2 * (min(end, last) - later) <= min(end - start, last - later):
                continue
            if all(own == by_column.keys() for own in by_file.values()):
                note(f"The {len(by_file):,} files are as many series, named after them.")
                return [replace(file, series=file.export.name) for file in files]
            raise TebError(
                f"{quote(one)} and {quote(other)} both have {quote(name)} for the same times, so "
                "the files cannot be joined.",
                f"Leave one out, or give all a column that names the series, with {option('by')}.",
            )
    return files


def check_share_time(spans: list[dict[str, Span]]) -> None:
    """Files that lie apart in time are more likely a slip than a table with nothing to learn."""
    starts, ends = dict[str, int](), dict[str, int]()
    for name, (start, end) in (item for own in spans for item in own.items()):
        starts[name], ends[name] = (
            min(starts.get(name, start), start),
            max(ends.get(name, end), end),
        )
    if starts:
        late, early = max(starts, key=starts.__getitem__), min(ends, key=ends.__getitem__)
        if starts[late] > ends[early]:
            raise TebError(
                f"{quote(early)} ends before {quote(late)} begins, so the two cannot be joined.",
                "Give readings of the same period.",
            )


def offer_all(files: list[HeldExport], request: Request) -> bool:
    """Where tags or several files come near, the refusal lists what they offer."""
    names = list(dict.fromkeys(name for file in files for name in file.names))
    if not (lacking := request.lacking(names)):
        return True
    if any(file.naming.key for file in files):
        raise TebError(
            f"There is no column or tag {lacking[0]!r}. The tags give {listing(names) or 'none'}, "
            f"and the table's own columns are {listing(files[0].export.table.names)}.",
            "Name either tags or columns.",
        )
    if any(file.export.timed for file in files):
        raise TebError(
            f"There is no column {lacking[0]!r} among those with times of their own.",
            f"Give a name or a position among {listing(files[0].export.table.names)}.",
        )
    if (
        len(lacking) < len(request.items(names))
        and len({*(tuple(file.names) for file in files)}) > 1
    ):
        raise TebError(f"There is no column {lacking[0]!r}. The files have {listing(names)}.")
    return False

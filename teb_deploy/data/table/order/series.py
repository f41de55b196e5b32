"""Which series each row belongs to: by a column's cells, or by the file that it is in."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.cleaning.pauses import DAY
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import natural_order

BY_FILE = "series"
"""The `by` of a model whose series were files. A long table names them in such a column."""

_NUMBER_OR_DATE = r"\d+([-_/]\d\d?){0,2}"
_NUMBERING = re.compile(rf"[-_ ./]*(\d{{8}}[-_](?=\d{{8}}$))?{_NUMBER_OR_DATE}$")
"""What closes a name: a number, a date, or the first and the last day."""
_OPENING_NUMBER = re.compile(rf"^{_NUMBER_OR_DATE}[-_ ./]+")
_LONG_WEEKEND = 4 * DAY
_sort_key = lru_cache(maxsize=1 << 16)(natural_order)
"""Each chunk of a long table sorts the same names again."""


def labels_of(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row's series as text, with a slash between the cells of several columns."""
    texts = [pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("") for cells in columns]
    return pc.binary_join_element_wise(*texts, "/")


def numbered(labels: pa.Array) -> tuple[Array, tuple[str, ...]]:
    """Each row's index into the names, and the names in natural order."""
    names = sorted(pc.unique(labels).to_pylist(), key=_sort_key)
    indices = pc.index_in(labels, pa.array(names, pa.string()))
    return indices.to_numpy().astype(np.int32), tuple(names)


@dataclass(frozen=True)
class Span:
    """The first and last time in a file, and its usual step, in seconds."""

    start: float
    end: float
    step: float


def file_order(spans: Sequence[Span | None]) -> list[int]:
    """The files' indices, earliest first. Without times, they stay as they are."""
    starts = [span.start for span in spans if span]
    return sorted(range(len(spans)), key=starts.__getitem__ if all(spans) else None)


def series_of_files(names: Sequence[str], spans: Sequence[Span | None]) -> list[str]:
    """Each file's series. Files that continue one another share one, and the rest have their own.

    That is tried for all files, and then for those whose names differ only in a number at an end.
    """
    if len(names) > 1 and _continue(spans):
        stems = {_NUMBERING.sub("", name) for name in names}
        return [stems.pop() if len(stems) == 1 else ""] * len(names)
    series = list(names)
    for numbering in (_OPENING_NUMBER, _NUMBERING):
        families = defaultdict(list)
        for index, name in enumerate(names):
            families[numbering.sub("", name)].append(index)
        for family, members in families.items():
            if family and len(members) > 1 and _continue([spans[index] for index in members]):
                for index in members:
                    series[index] = family
    return series


def _continue(spans: Sequence[Span | None]) -> bool:
    """Whether none overlaps the next, and most are followed at once, or after a night off."""
    known = sorted((span for span in spans if span), key=lambda span: span.start)
    if len(known) < len(spans):
        return False
    gaps = [later.start - earlier.end for earlier, later in pairwise(known)]
    length = median(span.end - span.start for span in known)
    # A working day of six hours is followed by three times as long a night.
    longest = max(10 * max(span.step for span in known), min(3 * length, _LONG_WEEKEND))
    return min(gaps) >= 0 and median(gaps) <= (longest or np.inf)

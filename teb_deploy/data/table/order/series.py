"""Which files continue one another, and so are one series."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from teb_deploy.data.cleaning.pauses import DAY

BY_FILE = "series"
"""The `by` of a model whose series were files. A long table names them in such a column."""

_NUMBER_OR_DATE = r"\d+([-_/]\d\d?){0,2}"
_NUMBERING = re.compile(rf"[-_ ./]*(\d{{8}}[-_](?=\d{{8}}$))?{_NUMBER_OR_DATE}$")
"""What closes a name: a number, a date, or the first and the last day."""
_OPENING_NUMBER = re.compile(rf"^{_NUMBER_OR_DATE}[-_ ./]+")
_LONG_WEEKEND = 4 * DAY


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

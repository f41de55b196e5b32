"""Which columns are the key of a table of several series, going by its times and labels."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa

from teb_deploy.data.cleaning.pauses import seconds
from teb_deploy.data.names import any_word, words_of
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import HEAD_ROWS, RawTable
from teb_deploy.data.table.settle.columns import Positions
from teb_deploy.data.table.settle.time_search import CALENDAR_NAME, TimeFinder
from teb_deploy.data.table.spelling.cells import Numbers, as_text, first_cells, is_number
from teb_deploy.data.table.spelling.dates import time_of_day
from teb_deploy.data.table.spelling.labels import labels_of
from teb_deploy.data.table.spelling.signs_of_time import holds_clock
from teb_deploy.errors import TebError

_ID_NAME = any_word(
    "id|no|code|site|station|unit|trial|run|subject|patient|series|tag|sensor|device|machine|node"
)
_MOST_COUNTERS = 3
_MOST_TO_PAIR = 8
_BEYOND_LUCK = 7
"""Where this many clashes are expected, none occurs by luck about once in a thousand tables."""
_MANY_REPEATS = 20
"""Fewer are slips, unless they are a tenth of the rows."""


@dataclass(frozen=True)
class KeyCandidates:
    """The columns that could show a table to be several series, going by its first rows."""

    names: list[str]
    counters: list[int]
    """In a table without times, those that may count each series' steps."""
    labels: list[int]
    """Those that may name the series."""
    plain_labels: frozenset[int]
    """Those of them that are text, or are named as ids are, and so are no measurements."""
    alternating: list[int]
    """Those named as ids are that change in most rows, as when sites report in turn."""

    @classmethod
    def of(cls, table: RawTable, positions: Positions) -> "KeyCandidates | None":
        """None if the table has no labels, or nothing that could show them to be a key."""
        names, time = table.names, positions.time.values()
        samples = [first_cells(cells, HEAD_ROWS) for cells in table.head]
        free = [i for i in range(len(names)) if i not in time and samples[i]]
        numeric = {i for i in free if all(map(is_number, set(samples[i])))}
        counters = []
        if not time:
            counters = TimeFinder(table, positions.used).counters()
            counters += [i for i in free if CALENDAR_NAME.search(names[i]) and i not in counters]
            counters = [
                i
                for i in counters
                if i not in positions.used and (i in numeric or holds_clock(table.head[i]))
            ]
        labels = [
            i
            for i in free
            if i not in positions.roles["target"]
            and names.count(names[i]) == 1
            and not pa.types.is_binary(table.head[i].type)
            and (_ID_NAME.search(names[i]) or not CALENDAR_NAME.search(names[i]))
            and (i not in numeric or _are_codes(samples[i]))
        ]
        plain = frozenset(i for i in labels if i not in numeric or _ID_NAME.search(names[i]))
        labels = [i for i in labels if i in plain or i not in positions.used]
        alternating = [i for i in labels if time and _is_alternating_id(names[i], samples[i])]
        if not (labels and (time or counters)):
            return None
        return cls(names, counters[:_MOST_COUNTERS], labels, plain, alternating)

    def clocks(self, times: Array | None, cells: pa.RecordBatch) -> dict[int | None, Array]:
        """The times, under None, or else the counters by column, if they could be mixed."""
        clocks: dict[int | None, Array] = {} if times is None else {None: seconds(times)}
        for index in self.counters:
            with suppress(TebError):  # A column that is not used may hold anything.
                clocks[index] = _ticks(cells[str(index)], cells["row"].to_numpy())
        if self.alternating:
            return clocks
        return {key: ticks for key, ticks in clocks.items() if _is_mixed(ticks)}

    def by(self, clocks: Mapping[int | None, Array], cells: pa.RecordBatch) -> str | None:
        """The column, or else the two, within each of whose series a clock runs properly."""
        codes = {index: _codes([cells[str(index)]]) for index in self.labels}
        ranked = sorted(codes, key=lambda i: (i not in self.plain_labels, codes[i].max()))
        for counter, ticks in clocks.items():
            known = ~np.isnan(ticks)
            candidates = [i for i in ranked if i != counter] if _is_mixed(ticks) else []
            for columns in _singles_then_pairs(candidates):
                series = _codes([cells[str(index)] for index in columns])
                is_sure = counter is None and self.plain_labels.issuperset(columns)
                if _tells_apart(series[known], ticks[known], is_sure):
                    return ",".join(self.names[index] for index in columns)
            for index in self.alternating:
                if _each_keeps_time(codes[index][known], ticks[known]):
                    return self.names[index]
        return None


def _is_alternating_id(name: str, cells: list[str]) -> bool:
    is_id = _ID_NAME.search(words_of(name)) and not CALENDAR_NAME.search(words_of(name))
    changes = sum(earlier != later for earlier, later in pairwise(cells))
    return bool(is_id) and 2 * changes > len(cells) >= 2 * len(set(cells))


def _steps_within(series: Array, ticks: Array) -> Array:
    order = np.lexsort((ticks, series))
    return np.diff(ticks[order])[np.diff(series[order]) == 0]


def _each_keeps_time(series: Array, ticks: Array) -> bool:
    """Whether each series steps evenly and the table does not, as with clocks that differ.

    Where the whole table steps evenly too, the label may only be counting round a cycle.
    """

    def are_even(steps: Array) -> bool:
        usual = np.median(steps)
        return bool(usual > 0 and np.mean(np.abs(steps - usual) <= usual / 4) >= 0.75)

    own = _steps_within(series, ticks)
    return len(own) >= _MANY_REPEATS and are_even(own) and not are_even(np.diff(np.sort(ticks)))


def _ticks(cells: pa.Array, rows: Array) -> Array:
    if holds_clock(cells):
        return time_of_day(as_text(cells)) / np.timedelta64(1, "s")
    return Numbers("", None)(cells, rows)


def _are_codes(numbers: list[str]) -> bool:
    is_whole = all(re.fullmatch(r"\d+(\.0)?", number) for number in numbers)
    return is_whole or 2 * len(set(numbers)) <= len(numbers)


def _codes(columns: list[pa.Array]) -> Array:
    """A number for each label, in the order of first appearance."""
    return labels_of(columns).dictionary_encode().indices.to_numpy()


def _singles_then_pairs(indices: list[int]) -> Iterator[tuple[int, ...]]:
    yield from combinations(indices, 1)
    yield from combinations(sorted(indices[:_MOST_TO_PAIR]), 2)


def _steps_back(ticks: Array) -> Array:
    """Where a step goes against the direction of most."""
    steps = np.diff(ticks)
    return steps < 0 if (steps > 0).sum() >= (steps < 0).sum() else steps > 0


def _repeats(ticks: Array) -> int:
    """How many rows have the time of another, if they are many."""
    count = len(ticks) - len(np.unique(ticks))
    return count if count >= min(_MANY_REPEATS, max(len(ticks) / 10, 2)) else 0


def _is_mixed(ticks: Array) -> bool:
    ticks = ticks[~np.isnan(ticks)]
    return bool(_steps_back(ticks).any() or ((np.diff(ticks) == 0).any() and _repeats(ticks)))


def _clashes_by_chance(series: Array, ticks: Array) -> float:
    """How many pairs of rows would share both their time and their label, were labels random."""
    rows_at_a_time = np.unique(ticks, return_counts=True)[1].astype(float)
    pairs = (rows_at_a_time * (rows_at_a_time - 1) / 2).sum()
    return float(pairs * ((np.bincount(series) / len(series)) ** 2).sum())


def _tells_apart(series: Array, ticks: Array, is_sure: bool) -> bool:
    """Unless it `is_sure` that these are labels and times, each series must also step evenly.

    Otherwise any measurement would tell apart the rows that a coarse clock gives one time.
    """
    count = len(np.unique(series))
    if not 2 <= count <= len(ticks) / 2:
        return False
    steps = _steps_within(series, ticks)
    changes, back = np.diff(series) != 0, _steps_back(ticks)
    is_stacked = (
        changes.sum() == count - 1
        and (back & changes).sum() >= max(changes.sum() / 4, back.sum() / 2)
        and np.mean(steps == 0) < 0.5
    )
    has_few_clashes = (steps == 0).sum() <= _repeats(ticks) / 100
    is_interleaved = has_few_clashes and _clashes_by_chance(series, ticks) >= _BEYOND_LUCK
    if not (is_stacked or is_interleaved):
        return False
    if is_sure:
        return True
    # Weekends leave four steps in five as they were.
    usual = np.median(steps)
    is_even = usual > 0 and np.mean(steps <= 1.5 * usual) >= 0.75
    return bool(is_even and (is_stacked or usual <= 3 * np.median(np.diff(np.unique(ticks)))))

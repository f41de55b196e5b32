"""Tables with a time column beside each value column, as in `time_a,a,time_b,b`.

Cells of one row have nothing to do with each other there. So each time column and its values are
an export of their own, and those are joined as files are.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.names import words_of
from teb_deploy.data.table.pivot.exports import QUALITY_NAME, Export, places_of
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.raw import HEAD_ROWS, NoRows, RawTable, default_name, quote
from teb_deploy.data.table.spelling.cells import first_cells
from teb_deploy.data.table.spelling.dates import PLAIN_NUMBER
from teb_deploy.data.table.spelling.signs_of_time import (
    EDIT_NAME,
    TIME_NAME,
    holds_clock,
    holds_dates,
    is_named_time,
)
from teb_deploy.data.table.split.header import is_word
from teb_deploy.errors import TebError, option

_WORD = re.compile(r"[^\W\d_]+")
_FILLERS = {"column", "unnamed", "duplicated", "index"}
"""What this reader, pandas and Polars put into a name that is blank or repeated."""


@dataclass(frozen=True)
class _Group:
    """Neighbouring columns of a table that share a clock."""

    times: list[int]
    """One column, or a date beside a time of day."""
    values: list[int]


def has_own_clocks(table: RawTable, request: Request) -> bool:
    """Whether the wanted columns would be misread on the table's first clock."""
    if request.options.time is not None or not (groups := _groups(table)):
        return False
    named = _with_own_names(table, groups)
    used = _in_use(named, groups, request)
    is_plain = used == groups[:1] and all(named.names[i] == table.names[i] for i in used[0].values)
    return bool(used) and not is_plain


def exports_by_clock(name: str, table: RawTable, request: Request) -> list[Export]:
    """For a table that `has_own_clocks`, an export for each clock that times a wanted column."""
    if not any(map(len, table.head)):
        raise NoRows
    groups = _groups(table)
    _check_sides(table, groups)
    _check_are_clocks(table, groups)
    named = _with_own_names(table, groups)
    # A column before all the groups, such as the site, belongs to each.
    leading = range(min(groups[0].times + groups[0].values))
    exports = []
    for group in _in_use(named, groups, request):
        options = replace(request.options, time=_time_column(table, group) + 1)
        export = replace(request, options=options, refs=()).export(name, named)
        assert export is not None
        exports.append(export.of_one_clock(group.values, leading))
    return exports


def last_clock(table: RawTable) -> list[int]:
    """For such a table too: its last column of times, and the values that go by it."""
    group = _groups(table)[-1]
    return group.times + group.values


def note_own_clocks() -> None:
    note(
        "Each column is read at the times beside it. "
        f"If one clock holds for whole rows, name it with {option('time')}."
    )


def _groups(table: RawTable) -> list[_Group]:
    """Empty unless several time columns stand among the values, and are of one kind."""
    times = {index for index in range(len(table.names)) if _is_time(table, index)}
    times = {i for i in times if not EDIT_NAME.search(words_of(table.names[i]))} or times
    filled = (
        index
        for index, name in enumerate(table.names)
        if _words(name) or first_cells(table.head[index], 1)
    )
    runs = [list(run) for _, run in groupby(filled, times.__contains__)]
    if len(runs) < 4:
        return []
    opens_with_time, closes_with_time = runs[0][0] in times, runs[-1][0] in times
    if closes_with_time and not opens_with_time:
        values_first = list(map(_Group, runs[1::2], runs[::2]))
        # In `site,start,x,y,end`, the times merely stand around the values.
        is_regular = len({len(group.values) for group in values_first}) == 1
        is_measured = not any(map(is_word, first_cells(table.head[runs[0][0]], 1)))
        if is_regular and is_measured and _are_alike(table, values_first):
            return values_first
    runs = runs if opens_with_time else runs[1:]
    times_first = list(map(_Group, runs[::2], runs[1::2]))
    return times_first if _are_alike(table, times_first) else []


def _is_time(table: RawTable, index: int) -> bool:
    """Anything but dates needs a time's plain name, since `run_time` may be a measurement."""
    name, head = table.names[index], table.head[index]
    if holds_dates(name, head):
        return True
    if not TIME_NAME.search(words_of(name)):
        return False
    beside = table.names[max(index - 1, 0) : index] + table.names[index + 1 : index + 2]
    tags = {word for other in beside for word in _words(other) if not TIME_NAME.search(word)}
    if not is_named_time(" ".join(word for word in _words(name) if word not in tags)):
        return False
    cells = first_cells(head, HEAD_ROWS)
    if not all(map(PLAIN_NUMBER.fullmatch, cells)):
        return holds_clock(head)
    return bool((np.diff([float(cell.replace(",", ".")) for cell in cells]) >= 0).all())


def _are_alike(table: RawTable, groups: list[_Group]) -> bool:
    """Beside a plain `date`, a column such as `sunrise` or `due_date` is a fact about the row."""

    def style(index: int) -> tuple[bool, bool]:
        name, head = table.names[index], table.head[index]
        may_hold_dates = holds_dates(name, head) or not first_cells(head, 1)
        return bool(TIME_NAME.search(words_of(name))), may_hold_dates

    if len(groups) < 2 or len({style(group.times[0]) for group in groups}) > 1:
        return False
    names = (_words(table.names[group.times[0]]) for group in groups)
    has_plain_time = any(all(map(TIME_NAME.search, words)) for words in names)
    return not (has_plain_time and any(_is_of_an_event(table, each, groups) for each in groups))


def _is_of_an_event(table: RawTable, group: _Group, groups: list[_Group]) -> bool:
    """Whether its name says what happened then, as `due_date` does, and `time_max` after `max`."""
    own_tags = _tags(table, group)
    words = [word for word in _words(table.names[group.times[0]]) if word not in own_tags]
    names_other_values = any(_tags(table, other).intersection(words) for other in groups)
    return bool(words) and (names_other_values or not TIME_NAME.search(words[0]))


def _words(name: str) -> list[str]:
    return [word for word in _WORD.findall(words_of(name).lower()) if word not in _FILLERS]


def _tags(table: RawTable, group: _Group) -> set[str]:
    """The words in the names of a group's values."""
    words = (word for index in group.values for word in _words(table.names[index]))
    return {word for word in words if not TIME_NAME.search(word)}


def _check_sides(table: RawTable, groups: list[_Group]) -> None:
    """A time may follow its values only if it is named after them.

    A DataFrame's index is read as its last column, which gives `a,time,b,time` for `time,a,time,b`.
    """
    for group in groups:
        name = table.names[group.times[0]]
        if group.times[0] > group.values[0] and not set(_words(name)) & _tags(table, group):
            raise TebError(
                f"There are several columns of times, and {quote(name)} may be for the values "
                "before it or for others.",
                "Put each before its values, and none in a DataFrame's index. If one of them "
                f"holds for whole rows, name it with {option('time')}.",
            )


def _check_are_clocks(table: RawTable, groups: list[_Group]) -> None:
    """Nothing tells `inlet_date,valve,outlet_date,temp` from `order_date,units,ship_date,price`."""
    if len({frozenset(_tags(table, group)) for group in groups}) == 1:
        return  # The values' names repeat or are blank, so a time's name is their tag.
    stems = {tuple(_words(table.names[group.times[0]])) for group in groups}
    if len(stems) > 1 and all(_is_of_an_event(table, group, groups) for group in groups):
        first, second = (quote(table.names[group.times[0]]) for group in groups[:2])
        raise TebError(
            f"There are several columns of times, such as {first} and {second}, and their names "
            "do not say whether each is the clock of the values after it.",
            f"If one holds for whole rows, name it with {option('time')}. Otherwise call each "
            "'time'.",
        )


def _with_own_names(table: RawTable, groups: list[_Group]) -> RawTable:
    """A value without a name of its own takes the tag above its time, or else its position."""
    names, counts = list(table.names), Counter(table.names)
    for group in groups:
        measured = [i for i in group.values if not QUALITY_NAME.search(words_of(names[i]))]
        nameless = [i for i in group.values if counts[names[i]] > 1 or names[i] == default_name(i)]
        for index in nameless:
            names[index] = default_name(index) if index in measured else f"quality_{index + 1}"
        time = group.times[0]
        tag = TIME_NAME.sub("", names[time]).strip(" _.-")
        has_tag = counts[names[time]] == 1 and _words(tag)
        if has_tag and len(measured) == 1 and measured[0] in nameless:
            names[time], names[measured[0]] = f"{tag} time", tag
        for index in group.times:
            if holds_clock(table.head[index]):
                names[index] = "time"  # Under this name, it is always added to the date beside it.
    return replace(table, names=names)


def _in_use(table: RawTable, groups: list[_Group], request: Request) -> list[_Group]:
    if request.keeps_all:
        return groups
    wanted = {at for ref in request.by_name(table).refs for at in places_of(ref, table.names)}
    return [group for group in groups if wanted.intersection(group.values)]


def _time_column(table: RawTable, group: _Group) -> int:
    for index in group.times:
        if first_cells(table.head[index], 1) and not holds_clock(table.head[index]):
            return index
    raise TebError(
        f"Column {group.values[0] + 1} has times of its own, but column {group.times[0] + 1} "
        "shows no date for it in the first rows.",
        f"Write whole dates there. If one clock holds for whole rows, pass {option('time')}.",
    )

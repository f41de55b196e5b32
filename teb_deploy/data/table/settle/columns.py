"""Where in a table the columns stand that were asked for by name, position, list or pattern."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, RawTable, is_pattern, quote
from teb_deploy.data.table.settle.time_search import TimeFinder
from teb_deploy.data.table.spelling.labels import labels_of, numbered
from teb_deploy.data.table.spelling.time_index import TimeColumns
from teb_deploy.errors import TebError, option
from teb_deploy.schema import MAX_COLUMNS, MAX_TARGETS, Layout

Refs = Mapping[str, Sequence[ColumnRef]]
"""By role, the columns as the user or a model names them."""


@dataclass(frozen=True)
class Positions:
    """Indices into one table's columns."""

    roles: dict[str, list[int]]
    time: TimeColumns
    by: list[int]
    matched: frozenset[int]
    """Those of `roles` that no one named, but a pattern matched."""
    falling: list[int]
    """Where there is no `time`, the columns that show the rows to be newest first, if any do."""

    @property
    def used(self) -> list[int]:
        return [index for indices in self.roles.values() for index in indices]

    @property
    def all(self) -> list[int]:
        return list(dict.fromkeys([*self.used, *self.time.values(), *self.by]))

    def without(self, role: str, places: list[int]) -> "Positions":
        kept = [index for place, index in enumerate(self.roles[role]) if place not in places]
        return replace(self, roles=self.roles | {role: kept})


def find_positions(
    table: RawTable, refs: Refs, options: TableOptions, model: Layout | None = None
) -> Positions:
    """With a `model`, `refs` are its own names, which are never lists or patterns."""
    by = [] if options.by is None else table.indices(options.by)
    if not by and model and model.by and table.has(model.by):
        by = table.indices(model.by)
    items = {role: refs[role] if model else _items(table, refs[role]) for role in refs}
    patterns = {
        item
        for role in items
        for item in items[role]
        if not model and is_pattern(item) and table.find(item) is None
    }
    named = [table.index(item) for role in items for item in items[role] if item not in patterns]
    heads = [table.head[index] for index in by]
    series = numbered(labels_of(heads))[0] if len({*map(len, heads)}) == 1 else None
    finder = TimeFinder(table, [*named, *by], series, model.step_seconds if model else None)
    time = finder.find(options.time)
    taken = {*named, *by, *time.values()}
    roles: dict[str, list[int]] = {role: [] for role in refs}
    # The source comes last, since its pattern is the likeliest to mean "all the rest".
    for role in sorted(items, key=["target", "given", "source"].index):
        for item in items[role]:
            roles[role] += _free(table, item, taken) if item in patterns else [table.index(item)]
            taken.update(roles[role])
    matched = {index for indices in roles.values() for index in indices} - set(named)
    falling = [] if time or options.time is not None else finder.falling_columns()
    return Positions(roles, time, by, frozenset(matched), falling)


def columns_of(table: RawTable, refs: Sequence[ColumnRef]) -> set[int]:
    """All columns that the names, lists and patterns stand for."""
    items = _items(table, refs)
    return {
        index
        for item in items
        for index in (table.matching(str(item)) if is_pattern(item) else ()) or [table.index(item)]
    }


def check_width(positions: Positions) -> None:
    targets = len(positions.roles.get("target", ()))
    if targets > MAX_TARGETS:
        raise TebError(
            f"{targets:,} targets are over the limit of {MAX_TARGETS}.",
            "Fit them in groups, or save them as frames in a NumPy file.",
        )
    if (others := len(positions.used) - targets) > MAX_COLUMNS:
        raise TebError(
            f"{others:,} source and given columns are over the limit of {MAX_COLUMNS}.",
            "Choose fewer.",
        )


def check_roles(table: RawTable, positions: Positions) -> None:
    roles = positions.roles
    for index, count in Counter(positions.used).items():
        name = table.names[index]
        if count > 1:
            both = " and as ".join(role for role in roles for i in roles[role] if i == index)
            raise TebError(f"Column {quote(name)} is named as {both}.", "Give it one role.")
        if index in positions.by and index in roles["target"]:
            raise TebError(f"The target {quote(name)} cannot also be {option('by')}.")
        table.index(name)  # a model finds its columns by name, so this one must be unique


def names_in(layout: Layout) -> list[str]:
    if not all(signal.columns for signal in layout.signals.values()):
        raise TebError("This model takes frames, not a table's columns.")
    return [name for signal in layout.signals.values() for name in signal.names]


def refs_of(layout: Layout) -> Refs:
    return {role: signal.names for role, signal in layout.signals.items()}


def _items(table: RawTable, refs: Sequence[ColumnRef]) -> list[ColumnRef]:
    return [item for ref in refs for item in table.split(ref)]


def _free(table: RawTable, pattern: ColumnRef, taken: set[int]) -> list[int]:
    matches = table.matching(str(pattern))
    if not matches:
        table.index(pattern)  # It lists the columns.
    if free := [index for index in matches if index not in taken]:
        return free
    raise TebError(f"Every column that matches {quote(pattern)} has another role.")

"""What one file offers: its own columns, or a column for each of its tags."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, permutations

import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.names import any_word, words_of
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, RawTable, fold, is_pattern
from teb_deploy.data.table.settle.columns import find_positions
from teb_deploy.data.table.spelling.cells import first_cells
from teb_deploy.data.table.spelling.signs_of_time import holds_dates
from teb_deploy.data.table.spelling.time_index import TimeIndex
from teb_deploy.data.table.split.header import is_word

_TAG_NAME = any_word(
    "tag(name|id|path)?|field|metric|variable|parameter|entity|point|signal|channel|key|series|name"
)
_SITE_NAME = any_word("site|station|host|device|machine|asset|location|plant|store|sensor")
_TYPE = "int|long|float|double|dbl|num|numeric|str|string|text|bool|boolean"
_VALUE_NAMES = [
    re.compile(rf"_?({name}) ?([(\[].*)?")
    for name in (
        "value|val|v",
        f"({_TYPE})[ _]?(value|val|v)|value[ _]?({_TYPE})",
        "(state|reading|avg|average|mean)([ _]?value)?",
    )
]
"""The likeliest first. Databases have a column for each type, and fill one of them in each row."""
QUALITY_NAME = any_word("quality|status")
_ID_NAME = any_word("id")
_ASIDE_NAME = any_word("table|index|units?|uom|flags?|comment|annotation|description")
"""Such a column says something about a reading, and is neither its value nor its tag."""
_MOST_LABELS = 8
"""Columns that may name a tag. Each pair of them is tried too."""
_MOST_TAGS = 50_000
"""A column with more different cells holds free text or serial numbers, and is no label."""


@dataclass(frozen=True)
class Offer:
    """A column that can be made from a file."""

    name: str
    tag: str | None
    """That of its rows. None takes them all."""
    values: tuple[int, ...]
    """The file's columns, of which the first that is filled has the value."""


@dataclass(frozen=True)
class Naming:
    """One way of reading a file."""

    key: tuple[int, ...]
    """The columns that spell a row's tag, with a dot between them."""
    offers: tuple[Offer, ...]
    is_by_own_names: bool = False
    """Whether the offers are simply the columns of a plain table."""

    def chosen_by(self, refs: Iterable[ColumnRef]) -> "Naming":
        """With only the offers that these names, lists and patterns stand for."""
        names = [offer.name for offer in self.offers]
        places = {place for ref in refs for place in places_of(ref, names)}
        return replace(self, offers=tuple(self.offers[place] for place in sorted(places)))


@dataclass(frozen=True)
class Export:
    """What the columns of one file are for, going by their names and first cells."""

    name: str
    table: RawTable
    time: TimeIndex
    by: tuple[int, ...]
    labels: tuple[int, ...]
    """Those that may hold tags or sites, the likeliest tags first."""
    values: tuple[int, ...]
    quality: int | None
    combinations: frozenset[tuple[str, ...]] = frozenset()
    """Of the labels' cells, as far as they have been seen."""
    timed: tuple[int, ...] = ()
    """Where the file has several clocks, the columns that go by this one."""

    @classmethod
    def of(
        cls, name: str, table: RawTable, options: TableOptions, refs: Sequence[ColumnRef]
    ) -> "Export | None":
        """None for a table without times."""
        by = options.by if options.by is not None and table.has(options.by) else None
        items = (item for ref in refs for item in table.split(ref))
        own = [item for item in items if not is_pattern(item) and places_of(item, table.names)]
        main = _main_values(table.names)
        roles = {
            index: "value" if index in main else _role(column, table.head[index])
            for index, column in enumerate(table.names)
        }
        positions = find_positions(table, {"target": own}, replace(options, by=by))
        time = positions.time
        if not time and (labels := _labels(roles)):
            # A counter that starts again for each tag shows itself only within one.
            time = find_positions(table, {"target": own}, replace(options, by=labels[0] + 1)).time
        if not time:
            return None
        roles = {
            at: role for at, role in roles.items() if at not in (*time.values(), *positions.by)
        }
        return cls(
            name,
            table,
            TimeIndex.of(table, time, options.date_order),
            by=tuple(positions.by),
            labels=_labels(roles),
            values=_having(roles, "value"),
            quality=next(iter(_having(roles, "quality")), None),
        )

    def of_one_clock(self, timed: Sequence[int], shared: Sequence[int]) -> "Export":
        """With only the columns that go by its time, and the labels that all clocks share."""
        qualities = (at for at in timed if len(timed) > 1 and self._is_named(at, QUALITY_NAME))
        return replace(
            self,
            timed=tuple(timed),
            labels=tuple(index for index in self.labels if index in shared),
            values=(),
            quality=next(qualities, None),
        )

    @property
    def looks_tagged(self) -> bool:
        """Whether its very names say that it has a row for each tag and time."""
        return bool(self.labels and self._main_values()) and any(
            self._is_named(index, _TAG_NAME) or self._is_named(index, _SITE_NAME)
            for index in self.labels
        )

    def indices(self, refs: Sequence[ColumnRef]) -> list[int]:
        """The columns that any way of reading it may need."""
        own = [offer.values[0] for offer in self._own_columns().chosen_by(refs).offers]
        quality = [] if self.quality is None else [self.quality]
        found = [*self.time.columns.values(), *self.by, *self.labels, *self.values, *own, *quality]
        return list(dict.fromkeys(found))

    def having_seen(self, cells: pa.RecordBatch) -> "Export":
        if not self.labels:
            return self
        labels = pa.table({str(index): text_of(cells[str(index)]) for index in self.labels})
        distinct = labels.group_by(labels.column_names, use_threads=False).aggregate([])
        new = zip(*(distinct[name].to_pylist() for name in labels.column_names), strict=True)
        seen = replace(self, combinations=self.combinations.union(new))
        return seen._without_free_text() if len(seen.combinations) > _MOST_TAGS else seen

    def _without_free_text(self) -> "Export":
        by_label = zip(*self.combinations, strict=True)
        is_label = [len(set(cells)) <= _MOST_TAGS for cells in by_label]
        combinations = frozenset(tuple(compress(each, is_label)) for each in self.combinations)
        return replace(
            self, labels=tuple(compress(self.labels, is_label)), combinations=combinations
        )

    def naming_for(self, refs: Sequence[ColumnRef], *, may_use_file_name: bool) -> Naming:
        """The first way of reading it that gives most of the columns that are asked for by name."""

        def merit(naming: Naming) -> tuple[int, int]:
            names = [offer.name for offer in naming.offers]
            items = (item for ref in refs for item in table_of(names).split(ref))
            found = [item for item in items if places_of(item, names)]
            return sum(not is_pattern(ref) for ref in found), len(found)

        by_tags = [*map(self._by_tags, self._keys())] if self.values else []
        others = [self._own_columns()]
        if may_use_file_name and not self.timed:
            by_name = Naming((), self._offers(self.name, None))
            others.insert(0 if self._main_values() else 1, by_name)
        return max(by_tags + others if self.looks_tagged else others + by_tags, key=merit)

    def varying_labels(self, naming: Naming) -> list[int]:
        """The other labels that take several values for one of the tags on offer."""
        tags = {offer.tag for offer in naming.offers}
        cells = defaultdict(set)
        for combination in self.combinations:
            tag = self._tag(naming.key, combination) if naming.key else None
            for index, cell in zip(self.labels, combination, strict=True):
                if tag in tags:
                    cells[index, tag].add(cell)
        varying = {index for (index, _), seen in cells.items() if len(seen) > 1}
        own = {index for offer in naming.offers for index in offer.values}
        return [index for index in self.labels if index in varying - own]

    def is_named_like_a_site(self, index: int) -> bool:
        return self._is_named(index, _SITE_NAME)

    def _keys(self) -> Iterator[tuple[int, ...]]:
        yield from permutations(self.labels, 1)
        yield from permutations(self.labels, 2)

    def _own_columns(self) -> Naming:
        taken = (*self.time.columns.values(), *self.by)
        names = self.table.names
        columns = (at for at in self.timed or range(len(names)) if at not in taken)
        offers = tuple(Offer(names[at], None, (at,)) for at in columns)
        return Naming((), offers, is_by_own_names=not self.timed)

    def _by_tags(self, key: tuple[int, ...]) -> Naming:
        tags = sorted({self._tag(key, combination) for combination in self.combinations} - {""})
        return Naming(key, tuple(offer for tag in tags for offer in self._offers(tag, tag)))

    def _tag(self, key: tuple[int, ...], combination: tuple[str, ...]) -> str:
        return ".".join(combination[self.labels.index(index)] for index in key)

    def _offers(self, name: str, tag: str | None) -> tuple[Offer, ...]:
        """The value goes by the plain name, and any other, such as a maximum, as "name.max"."""
        main = self._main_values() or (self.values if len(self.values) == 1 else ())
        others = (index for index in self.values if index not in main)
        dotted = tuple(Offer(f"{name}.{self.table.names[at]}", tag, (at,)) for at in others)
        return (Offer(name, tag, main), *dotted) if main else dotted

    def _main_values(self) -> tuple[int, ...]:
        return tuple(index for index in _main_values(self.table.names) if index in self.values)

    def _is_named(self, index: int, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(words_of(self.table.names[index])))


def table_of(names: Sequence[str]) -> RawTable:
    """A table without rows, in which names are looked up as in any other."""
    return RawTable(names=list(names), head=[], read=lambda _: iter(()))


def places_of(ref: ColumnRef, names: Sequence[str]) -> list[int]:
    """Where a name, list or pattern stands among `names`. A number is a name, as a tag's is."""
    table, places = table_of(names), []
    for item in map(str, table.split(ref)):
        if item.isdecimal():
            places += [place for place, name in enumerate(names) if name == item]
        elif (place := table.find(item)) is not None:
            places.append(place)
        elif is_pattern(item):
            places += table.matching(item)
    return places


def text_of(cells: pa.Array) -> pa.Array:
    """Trimmed, and empty where a cell is null. A number keeps all its digits."""
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def _main_values(names: Sequence[str]) -> list[int]:
    for pattern in _VALUE_NAMES:
        if found := [index for index, name in enumerate(names) if pattern.fullmatch(fold(name))]:
            return found
    return []


def _having(roles: dict[int, str], role: str) -> tuple[int, ...]:
    return tuple(index for index in roles if roles[index] == role)


def _labels(roles: dict[int, str]) -> tuple[int, ...]:
    """A bare id more often numbers the rows, so it is tried only where there is nothing else."""
    labels = _having(roles, "tag") + _having(roles, "label") or _having(roles, "id")
    return labels[:_MOST_LABELS]


def _role(name: str, head: pa.Array) -> str:
    if pa.types.is_nested(head.type) or holds_dates(name, head):
        return "aside"
    named = {
        "quality": QUALITY_NAME,
        "tag": _TAG_NAME,
        "label": _SITE_NAME,
        "id": _ID_NAME,
        "aside": _ASIDE_NAME,
    }
    for role, pattern in named.items():
        if pattern.search(words_of(name)):
            return role
    if not (cells := first_cells(head)):
        return "aside"
    return "label" if all(map(is_word, cells)) else "value"

"""What a reading asks of tables that may have to be pivoted or joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from teb_deploy.data.table.options import TableOptions, listed
from teb_deploy.data.table.pivot.exports import Export, places_of, table_of
from teb_deploy.data.table.raw import ColumnRef, RawTable
from teb_deploy.data.table.settle.columns import find_positions
from teb_deploy.errors import TebError
from teb_deploy.schema import Layout


@dataclass(frozen=True)
class Request:
    """The columns that are wanted, and all that is known of how to read them."""

    refs: Sequence[ColumnRef]
    options: TableOptions
    model: Layout | None = None
    keeps_all: bool = False
    """Whether the columns that `refs` do not name are wanted too."""

    def export(self, name: str, table: RawTable) -> Export | None:
        by = self.options.by or (self.model.by if self.model else None)
        return Export.of(name, table, replace(self.options, by=by), self.refs)

    def by_name(self, table: RawTable) -> "Request":
        """With names for its positions in this table, since among tags a number is a name."""

        def names(refs: Sequence[ColumnRef]) -> list[ColumnRef]:
            items = (item for ref in refs for item in table.split(ref))
            return [item if (at := table.find(item)) is None else table.names[at] for item in items]

        held, summed = (names(listed(refs)) for refs in (self.options.hold, self.options.sum))
        options = replace(self.options, hold=held or None, sum=summed or None)
        return replace(self, refs=names(self.refs), options=options)

    def is_met_by(self, table: RawTable) -> bool:
        try:
            options = replace(self.options, by=None)
            find_positions(table, {"target": self.refs}, options, self.model)
        except TebError:
            return False
        return True

    def lacking(self, names: Sequence[str]) -> list[ColumnRef]:
        return [ref for ref in self.items(names) if not places_of(ref, names)]

    def items(self, names: Sequence[str]) -> list[ColumnRef]:
        """The `refs`, with each list taken apart."""
        return [item for ref in self.refs for item in table_of(names).split(ref)]

    def summed(self, names: Sequence[str]) -> set[int]:
        known = (
            [column.name for column in self.model.columns if column.summed] if self.model else []
        )
        return {at for ref in [*known, *listed(self.options.sum)] for at in places_of(ref, names)}

    def held_on_grid(self, names: Sequence[str]) -> set[int]:
        if not (self.options.every or (self.model and self.model.grid)):
            return set()
        known = [column.name for column in self.model.columns if column.hold] if self.model else []
        return {at for ref in [*known, *listed(self.options.hold)] for at in places_of(ref, names)}

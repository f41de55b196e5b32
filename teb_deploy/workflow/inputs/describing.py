"""What training adds to the reader's work: the user's word on each column, and the cleaning."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from teb_deploy.data.calendar import cycles_of
from teb_deploy.data.cleaning.bounds import with_bounds
from teb_deploy.data.cleaning.interpolation import INFORMING, without_interpolation
from teb_deploy.data.cleaning.kinds import with_kinds, with_kinds_for_grid
from teb_deploy.data.cleaning.outliers import without_wild_values
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.raw import columns_named, find_name, items_of
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Bounds, Kind, Layout, Schema
from teb_deploy.workflow.inputs.arguments import Selection, require_source
from teb_deploy.workflow.inputs.inheriting import kinds_of, with_codes_of


@dataclass(frozen=True)
class Description:
    """The two steps that a table takes: one before any grid, and one when it has been read."""

    selection: Selection
    model: Schema | None = None
    """A prior's or an earlier model's."""
    informing: Collection[str] = INFORMING
    """The roles whose columns may serve as sources, and so must not be interpolated."""

    def before_grid(self, rows: Recording) -> Recording:
        """All that decides what goes into a mean, or that could not be seen in one."""
        missing_words = self.selection.table.missing_words
        if self.model and "none" not in missing_words:
            rows = with_codes_of(self.model, rows)
        rows = self._with_ahead(rows)
        if rows.layout.grid is None:
            return rows
        kinds = kinds_of(self.model, rows.layout) if self.model else {}
        for name, kind in self._kinds(rows.layout).items():
            kinds[name] = kind if isinstance(kind, str) else "real"
        rows = with_kinds_for_grid(rows, kinds)
        return without_interpolation(rows, missing_words, self.informing)

    def finished(self, rows: Recording) -> Recording:
        """Less wild and interpolated values, and with all that the layout says of each column."""
        selection, model = self.selection, self.model
        if selection.source is not None and rows.layout.source is None:
            require_source(None)
        rows, kinds = without_wild_values(rows), self._kinds(rows.layout)
        if selection.calendar:
            rows = replace(rows, layout=replace(rows.layout, calendar=cycles_of(rows)))
        rows = without_interpolation(rows, selection.table.missing_words, self.informing)
        named_kinds = {name: kind for name, kind in kinds.items() if isinstance(kind, str)}
        earlier = {c.name: c.bounds for c in model.target.columns if c.range} if model else {}
        return with_bounds(with_kinds(rows, named_kinds), kinds, earlier)

    def _kinds(self, layout: Layout) -> dict[str, Kind | Bounds]:
        names = [column.name for column in layout.columns]
        return {
            name: kind
            for ref, kind in self.selection.kinds.items()
            for name in _matching([ref], names, "kind", "a source, target or given")
        }

    def _with_ahead(self, rows: Recording) -> Recording:
        columns = [c for c in rows.layout.columns if c.name not in rows.layout.target.names]
        names = [column.name for column in columns]
        ahead = _matching(self.selection.ahead, names, "ahead", "a source or given")
        for column in columns:
            if column.name in ahead:
                rows = rows.with_column(replace(column, ahead=True))
        return rows


def _matching(refs: Iterable[str], names: list[str], keyword: str, roles: str) -> list[str]:
    """The columns that names, patterns or lists of those stand for."""
    found = []
    for ref in refs:
        for item in items_of(ref) if find_name(names, ref) is None else [ref]:
            if not (places := columns_named(names, item)):
                raise TebError(f"{option(keyword)} names {item!r}, which is not {roles} column.")
            found += [names[place] for place in places]
    return found

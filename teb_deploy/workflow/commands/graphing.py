"""`scan` without a target: the graph of direct links among all of a table's columns."""

from dataclasses import asdict, dataclass
from typing import Any

from teb_deploy.console import note
from teb_deploy.data.table.raw import listing, quote
from teb_deploy.errors import TebError
from teb_deploy.graph.copies import without_copies
from teb_deploy.graph.links import Link, direct_links, longest_delay
from teb_deploy.graph.selection import FEWEST_ROWS
from teb_deploy.train.resources import one_thread
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.every_column import read_every_column


@dataclass(frozen=True)
class Graph:
    columns: tuple[str, ...]
    history: int
    """The longest delay that was searched."""
    links: tuple[Link, ...]
    """The strongest first. The chance that any of them is false is 1%."""
    skipped: dict[str, str]
    """By column, why it is not in the graph."""

    def figures(self) -> dict[str, Any]:
        return asdict(self)


def graph_of(selection: Selection, history: int | None) -> Graph:
    recording, skipped = read_every_column(selection)
    if (rows := int((recording.is_own() & ~recording.breaks)[1:].sum())) < FEWEST_ROWS:
        raise TebError(
            f"Too few rows for a graph: {rows} follow on from another, and it takes {FEWEST_ROWS}.",
            "Give more rows.",
        )
    recording, copies = without_copies(recording)
    skipped |= {copy: f"It only repeats {quote(first)}." for copy, first in copies.items()}
    columns = recording.layout.signals["source"]
    if columns.size < 2:
        copy, first = map(quote, copies.popitem())
        raise TebError(f"A graph takes two columns that differ, and {copy} only repeats {first}.")
    # Held values would pass for perfect forecasts, unless the reader found them written on change.
    on_change = recording.carried if selection.table.hold is None else frozenset()
    if held := [each.name for each in columns.columns if each.hold and each.name not in on_change]:
        note(f"Tried only as sources, since their values are held: {listing(held)}.")
    names, history = columns.names, longest_delay(recording, history)
    targets = [name for name in names if name not in held]
    note(f"Searching {len(names)} columns for direct links, with delays of up to {history}.")
    with one_thread():
        links = direct_links(recording, names, targets, history)
    return Graph(names, history, tuple(links), skipped)

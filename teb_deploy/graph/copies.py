"""Columns that only repeat another.

Neither of two copies informs when the other is given, so both would lose their links.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import first_rows
from teb_deploy.graph.channels import each_column
from teb_deploy.schema import Signal

_COPY_CORRELATION = 0.9995
"""Of ranks. The same measurement in other units, and rounded to three digits, lies above it."""
_LIKELY_CORRELATION = 0.9
"""Pairs above this get a closer look. Blanks in one of two copies hardly bring them so low."""


def without_copies(recording: Recording) -> tuple[Recording, dict[str, str]]:
    """Less each source that repeats an earlier column; and by its name, that earlier column."""
    copies, source = _find_copies(recording), recording.layout.signals["source"]
    is_kept = [name not in copies for name in source.names]
    layout = replace(recording.layout, source=Signal.of(*compress(source.columns, is_kept)))
    values = recording.values | {"source": recording.values["source"][:, is_kept]}
    return replace(recording, layout=layout, values=values), copies


def _find_copies(recording: Recording) -> dict[str, str]:
    """A copy ranks the rows as its original does, and no step of it goes the other way.

    So its units do not matter, and they may differ between series.
    """
    table = pd.DataFrame({column.name: cells for column, cells in each_column(recording)})
    stretch = first_rows(recording)
    # All meters would pass for copies, so a column that never turns is judged by its steps.
    steps = table.groupby(stretch).diff()
    never_turns = table.columns[(steps.min() >= 0) | (steps.max() <= 0)]
    table[never_turns] = steps[never_turns]

    names, sources = list(table.columns), recording.layout.signals["source"].names
    is_alike = np.abs(_rank_correlations(table, stretch)) > _LIKELY_CORRELATION
    copies: dict[str, str] = {}
    for row, column in np.argwhere(np.tril(is_alike, -1)):
        later, earlier = names[row], names[column]
        is_open = later in sources and later not in copies and earlier not in copies
        if is_open and _are_copies(table[[later, earlier]], stretch):
            copies[later] = earlier
    return copies


def _are_copies(pair: pd.DataFrame, stretch: Array) -> bool:
    """On the rows that both have, since a blank shifts the ranks of the other values."""
    pair = pair.where(pair.notna().all(axis=1), axis=0)
    agreement = np.sign(pair.groupby(stretch).diff().to_numpy()).prod(1)
    keeps_pace = not ((agreement > 0).any() and (agreement < 0).any())
    return keeps_pace and abs(_rank_correlations(pair, stretch)[0, 1]) > _COPY_CORRELATION


def _rank_correlations(table: pd.DataFrame, stretch: Array) -> Array:
    return table.groupby(stretch).rank(pct=True).corr().to_numpy()

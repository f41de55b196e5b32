"""Columns that only repeat another.

Neither of two copies informs when the other is given, so both would lose their links.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from teb_deploy.data.recording import Recording
from teb_deploy.data.windows import first_rows
from teb_deploy.graph.channels import each_column
from teb_deploy.schema import Signal

_COPY_CORRELATION = 0.9995
"""Of ranks. The same measurement in other units, and rounded to three digits, lies above it."""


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

    ranks = table.groupby(stretch).rank(pct=True)
    is_alike = np.abs(ranks.corr().to_numpy()) > _COPY_CORRELATION
    directions = np.sign(table.groupby(stretch).diff().to_numpy())
    names, sources = list(table.columns), recording.layout.signals["source"].names
    copies: dict[str, str] = {}
    for later, earlier in np.argwhere(np.tril(is_alike, -1)):
        agreement = directions[:, later] * directions[:, earlier]
        keeps_pace = not ((agreement > 0).any() and (agreement < 0).any())
        if keeps_pace and names[later] in sources and names[earlier] not in copies:
            copies.setdefault(names[later], names[earlier])
    return copies

"""Which columns grow or shrink by percentages, and so are read in units of their level."""

import numpy as np

from teb_deploy.data.dynamics import drifts
from teb_deploy.data.recording import Array, Recording
from teb_deploy.train.table.settings import TABLES


def least_levels(recording: Recording, role: str) -> tuple[float, ...]:
    """`Units.least_level` for a role's columns. Most of the long series must agree on one."""
    series = longest_series(recording)
    found = []
    for column, values in zip(
        recording.layout.signals[role].columns, recording.values[role].T, strict=True
    ):
        least = 0.0
        if column.kind not in ("class", "angle") and not (values < 0).any():
            by_series = [values[rows][np.isfinite(values[rows])] for rows in series]
            if np.mean([*map(_changes_by_percentages, by_series)]) > 0.5:
                least = TABLES.least_level_share * float(np.quantile(values[values > 0], 0.05))
                least = max(least, 1.0) if column.kind == "count" else least
        found.append(least)
    return tuple(found) if any(found) else ()


def longest_series(recording: Recording) -> list[Array]:
    """The rows of those that are long enough to show a drift, or else all the rows as one."""
    by_length = sorted((rows for _, rows in recording.rows_by_series()), key=len, reverse=True)
    longest = by_length[: TABLES.series_for_drift]
    long = [rows for rows in longest if len(rows) >= TABLES.rows_for_drift]
    return long or [np.arange(len(recording))]


def _changes_by_percentages(values: Array) -> bool:
    """Whether the level moves away, and the steps may well keep in proportion to it.

    Where the level has moved too little to tell, the two ways of reading are much the same.
    """
    count = len(values) // TABLES.level_block
    blocks = values[: count * TABLES.level_block].reshape(count, TABLES.level_block)
    levels, steps = blocks.mean(1), abs(np.diff(blocks)).mean(1)
    moves = steps > 0
    if moves.sum() < max(count / 2, TABLES.fewest_level_blocks) or not np.ptp(levels[moves]):
        return False
    log_levels = np.log(levels[moves])
    # A strong season hides a trend from the single values, but not from the blocks.
    has_trend = abs(np.corrcoef(moves.nonzero()[0], log_levels)[0, 1]) > TABLES.trend_correlation
    (power, _), covariance = np.polyfit(
        log_levels - log_levels.mean(), np.log(steps[moves]), 1, cov=True
    )
    is_in_proportion = power + np.sqrt(covariance[0, 0]) > TABLES.least_proportion
    return bool(is_in_proportion and (has_trend or drifts(np.log(values + levels[moves].min()))))

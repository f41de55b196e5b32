"""Which rows each member learns from, and which it scores.

A row stands for the forecast that is made on it. The rows are cut into blocks, which the folds take
in turn. Each fold has a member that learns from the other folds. A few more, the forward members,
learn from the first four fifths alone.
"""

from dataclasses import dataclass

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import FOLDS, is_in_last_fifth, positions, typical_length

FORWARD_MEMBERS = 3
"""The file is several members together, which one alone would understate by about 5% of RMSE."""
MEMBERS = FOLDS + FORWARD_MEMBERS
IN_THE_FILE, FORWARD = slice(FOLDS), slice(FOLDS, MEMBERS)

_ROUNDS = 3
"""With three blocks to a fold, none holds a whole season of a year that the others lack."""
_HORIZONS_IN_A_BLOCK = 4
"""A horizon on each side of a block is lost to training, so shorter blocks give way to fewer."""


@dataclass(frozen=True)
class Folds:
    fold: Array
    """For each row, the member that scores its forecast."""
    is_later: Array
    """For each row, whether its forecast is one for the forward members to score."""
    trains: Array
    """(members, rows): whether that member may learn from it."""

    @classmethod
    def of(cls, recording: Recording, horizon: int) -> "Folds":
        affordable = typical_length(recording) // (FOLDS * _HORIZONS_IN_A_BLOCK * horizon)
        rounds = int(np.clip(affordable, 1, _ROUNDS))
        fold = (positions(recording) * rounds * FOLDS).astype(int) % FOLDS
        is_later = np.roll(is_in_last_fifth(recording), -1)
        held_out = np.vstack([fold == np.arange(FOLDS)[:, None], *[is_later] * FORWARD_MEMBERS])
        return cls(fold, is_later, ~_shares_an_outcome(held_out, recording, horizon))


def _shares_an_outcome(held_out: Array, recording: Recording, horizon: int) -> Array:
    """For masks of rows, those rows and all whose horizon overlaps that of one of them."""
    rows, stretch = np.arange(len(recording)), np.cumsum(recording.breaks)
    first = np.maximum(rows - horizon + 1, np.searchsorted(stretch, stretch))
    stop = np.minimum(rows + horizon, np.searchsorted(stretch, stretch, side="right"))
    before = np.pad(held_out.cumsum(1), ((0, 0), (1, 0)))
    return before[:, stop] > before[:, first]

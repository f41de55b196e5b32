"""Choosing how far back an estimate looks, by cross-validating forecasts of a closed form."""

import numpy as np

from teb_deploy.data.least_squares import held_out_errors
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import FOLDS, positions
from teb_deploy.data.windows import Windows
from teb_deploy.estimators.features import features_of
from teb_deploy.evidence.means import beats, nats_saved

_HISTORIES = (1, 2, 3, 4, 6, 8)
_ROWS_PER_INPUT, _MOST_INPUTS, _MOST_ROWS = 12, 128, 20_000
"""Outside these, least squares is too noisy or too slow to rank the candidates."""
_KEPT_WINDOWS = 0.6
"""Where values are missing, a longer history must leave this share of the windows."""
_NEGLIGIBLE_GAIN = 0.002
"""Nats a step that are not worth a longer history, which blunts a classifier."""
_BLOCKS = 6 * FOLDS


def choose_history(recording: Recording) -> int:
    """The shortest that no longer one clearly beats, with the source or without."""
    features = features_of(recording)
    affordable = [each for each in _HISTORIES if _is_affordable(each, recording, features)]
    if len(affordable) < 2:
        return 1
    ends = Windows.of(recording, affordable[-1]).at_most(_MOST_ROWS).ends
    fold = (positions(recording)[ends] * _BLOCKS).astype(int) % FOLDS
    outcomes, chosen = features["target"][ends + 1], []
    for columns in (features["target"], np.hstack(list(features.values()))):
        errors = {
            history: _errors(columns[ends[:, None] - np.arange(history)], outcomes, fold)
            for history in affordable
        }
        holder = 1
        for history in affordable[1:]:
            if beats(nats_saved(errors[history], errors[holder]), _NEGLIGIBLE_GAIN):
                holder = history
        chosen.append(holder)
    return max(chosen)


def _is_affordable(history: int, recording: Recording, features: dict[str, Array]) -> bool:
    inputs = history * sum(each.shape[1] for each in features.values())
    windows = len(Windows.of(recording, history))
    least = max(_ROWS_PER_INPUT * inputs, _KEPT_WINDOWS * len(Windows.of(recording, 1)))
    return inputs <= _MOST_INPUTS and windows >= least


def _errors(windows: Array, outcomes: Array, fold: Array) -> Array:
    """Of a forecast from the values and their sizes, so that a mild bend is seen too."""
    values = windows.reshape(len(windows), -1)
    return held_out_errors(
        np.hstack([values, abs(values), np.ones((len(values), 1))]), outcomes, fold
    )

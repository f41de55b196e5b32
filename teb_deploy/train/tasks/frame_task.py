"""A user's own frames as a task, and the checks that they can be trained on."""

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.raw import listing
from teb_deploy.data.task import RecordedTask
from teb_deploy.errors import TebError, option
from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.outputs import Categorical
from teb_deploy.nn.prior import Prior
from teb_deploy.nn.scaling import OUTCOME, Units
from teb_deploy.schema import Schema

_FEWEST_FRAME_WINDOWS = 4
_MOST_NAMED_CLIPS = 5
_FRAME_HISTORY = 2
"""Enough to see a motion."""
_MOST_FRAME_VALUES = 1 << 19
"""Of one stream, over the history and the horizon: 512 such windows are held, to validate on."""
_MOST_OUTSIDE = 0.01
"""The share of a frame's values that may lie more than a whole range outside its prior's range."""
_NARROWEST = 0.01
"""The share of its prior's range that a frame's values must span."""


def frame_task(recording: Recording, history: int | None, horizon: int) -> RecordedTask:
    history = history or _FRAME_HISTORY
    for role, signal in recording.layout.signals.items():
        if (size := (history + horizon) * signal.size) > _MOST_FRAME_VALUES:
            raise TebError(
                f"{history + horizon} steps of the {role} have {size:,} values, over the limit of "
                f"{_MOST_FRAME_VALUES:,}.",
                f"Shorten {option('history')} or {option('horizon')}, or shrink the frames.",
            )
    classes = tuple(len(column.classes) for column in recording.layout.target.columns)
    schema = Schema(
        **vars(recording.layout), history=history, horizon=horizon, outcome=classes or None
    )
    _check_clip_lengths(recording, history + horizon)
    task = RecordedTask(recording, schema)
    if min(map(len, task.windows.values())) < _FEWEST_FRAME_WINDOWS:
        raise TebError(
            f"Too few steps to train: these {len(recording):,} leave under "
            f"{_FEWEST_FRAME_WINDOWS} complete windows of {history + horizon} to validate or test "
            "on.",
            f"Give more or a shorter {option('history')}, and fill masked pixels: any NaN voids a "
            "step.",
        )
    return task


def _check_clip_lengths(recording: Recording, window: int) -> None:
    if recording.series is None:
        return
    lengths = {name: len(rows) for name, rows in recording.rows_by_series()}
    short = [name for name, length in lengths.items() if length < window]
    if len(short) == len(lengths):
        raise TebError(
            f"No clip is long enough to train on: the longest has {max(lengths.values())} steps, "
            f"and {option('history')} and {option('horizon')} together take {window}.",
            "Shorten those, or give longer clips.",
        )
    if short:
        note(
            f"{len(short):,} of {len(lengths):,} clips are shorter than a window of {window} "
            f"steps, and are not trained on: {listing(short, _MOST_NAMED_CLIPS)}."
        )


def check_frame_units(prior: FrozenPrior, task: RecordedTask) -> None:
    """Refuse frames that are plainly in other units than the prior forecasts."""
    if not isinstance(prior.network, Prior) or isinstance(prior.network.likelihood, Categorical):
        return
    units = (prior.scaling or {}).get(OUTCOME, Units((0,), (1,)))
    low, span = units.centre[0], units.spread[0]
    values = task.training.values["target"]
    values = values[np.isfinite(values)]
    outside = np.mean((values < low - span) | (values > low + 2 * span))
    if outside > _MOST_OUTSIDE or np.ptp(values) < _NARROWEST * span:
        raise TebError(
            f"The prior forecasts values from {low:g} to {low + span:g}, and this target spans "
            f"{values.min():g} to {values.max():g}.",
            "Rescale it, or train a new prior.",
        )

"""What a model carries from its training rows, beside its weights."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.values import FEWEST_BLANK_ROWS
from teb_deploy.data.recording import Array
from teb_deploy.data.task import RecordedTask, Task
from teb_deploy.evidence.provenance import provenance_of
from teb_deploy.evidence.thresholds import first_thresholds
from teb_deploy.schema import Calibration, Schema
from teb_deploy.train.scoring import Scores

_ByRole = dict[str, tuple[float, ...]]


def calibrate_on_task(task: Task, validation: Scores, beta: float, samples: int) -> Calibration:
    """For frames, classes and the paper's tasks, from a head's scores on `validation` samples."""
    thresholds = first_thresholds(validation.kl, [validation.gain[:, 0]])
    # A task's samples are no stream that could freeze. A recording's limits come with `arm`.
    columns = len(watched_names(task.schema))
    thresholds = replace(
        thresholds, blank_rows=(FEWEST_BLANK_ROWS,) * columns, frozen_rows=(None,) * columns
    )
    windows = (each.windows for each in task.chunks("validation", samples))
    newest = ({role: steps[:, -1] for role, steps in each.items()} for each in windows)
    centre, spread = usual_values(task.schema, newest)
    return Calibration(
        beta=beta,
        calibrated=False,
        thresholds=thresholds,
        centre=centre,
        spread=spread,
        training_rows=task.training_rows or 0,
        provenance=provenance_of(task.training) if isinstance(task, RecordedTask) else None,
    )


def usual_values(schema: Schema, parts: Iterable[Mapping[str, Array]]) -> tuple[_ByRole, _ByRole]:
    """Each column's mean and standard deviation, from rows by role. A frame has one of each."""
    parts, centre, spread = list(parts), {}, {}
    for role, signal in schema.signals.items():
        rows = [part[role].reshape(-1, len(signal.columns) or 1) for part in parts]
        values = np.ma.masked_invalid(np.concatenate(rows, dtype=float))
        centre[role] = tuple(values.mean(0).filled(0).tolist())
        spread[role] = tuple(np.where(values.ptp(0).filled(0) > 0, values.std(0), 1).tolist())
    return centre, spread

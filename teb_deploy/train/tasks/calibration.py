"""The calibration of a head that was trained on a task."""

from dataclasses import replace

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.values import FEWEST_BLANK_ROWS
from teb_deploy.data.task import RecordedTask, Task
from teb_deploy.evidence.provenance import provenance_of
from teb_deploy.evidence.thresholds import first_thresholds
from teb_deploy.schema import Calibration
from teb_deploy.train.calibration import usual_values
from teb_deploy.train.tasks.scoring import SampleScores


def calibrate_on_task(
    task: Task, validation: SampleScores, beta: float, samples: int
) -> Calibration:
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

"""The user's own frames or classes, as a task."""

import numpy as np

from teb_deploy.data.recording import Recording
from teb_deploy.data.samples import Samples
from teb_deploy.data.tasks.base import Split, Task
from teb_deploy.data.windows import Splits, Windows, first_test_row
from teb_deploy.errors import TebError
from teb_deploy.schema import Schema


class OwnTask(Task):
    """A recording, split as tables are: its last 20% is held out."""

    def __init__(self, recording: Recording, history: int, horizon: int) -> None:
        classes = [len(column.classes) for column in recording.layout.target.columns]
        outcome = tuple(classes) or None
        self.schema = Schema(
            **vars(recording.layout), history=history, horizon=horizon, outcome=outcome
        )
        self.description = f"Arrays of {len(recording):,} steps. Figures are from their last 20%."
        self.held_out = recording[max(first_test_row(recording) - history, 0) :]
        early = Splits.of(recording, history, horizon)
        late = Windows.of(self.held_out, history, horizon)
        self.windows = {"train": early.train, "validation": early.validation, "test": late}
        if min(map(len, self.windows.values())) < 4:
            raise TebError(
                f"Too few steps to train: these {len(recording):,} leave under 4 complete windows "
                f"of {history + horizon} to validate or test on. Give more, or a shorter --history."
            )

    def sample(self, split: Split, count: int, rng: np.random.Generator) -> Samples:
        return self.windows[split].draw(count, rng)

    def replay(self, steps: int) -> Recording:
        return self.held_out[:steps]

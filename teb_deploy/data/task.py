"""A task is what a trainer learns from: a user's recording, or one of the paper's generators."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

import numpy as np

from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import FOLDS, is_in_last_fifth, keep_rows
from teb_deploy.data.windows import Samples, Windows
from teb_deploy.schema import Schema

Split = Literal["train", "validation", "test"]

_BLOCKS, _VALIDATION_FOLD = 30, 3
"""Validation takes every fifth of this many blocks, so that it sees every regime."""


class Task(ABC):
    schema: Schema
    description: str
    """A sentence or two for model cards, with credit for the data."""
    training_rows: int | None = None
    """How many training samples there are. None where they are generated without end."""

    @abstractmethod
    def sample(self, split: Split, count: int, rng: np.random.Generator) -> Samples:
        """Independent random samples."""

    @abstractmethod
    def chunks(self, split: Split, most: int) -> Iterator[Samples]:
        """About `most` samples, or all that there are: the same ones, in order, on every call."""


class RecordedTask(Task):
    """A user's frames or classes. Their networks take minutes to train, so they are not
    cross-fitted as a table's are: the last fifth is held out.
    """

    def __init__(self, recording: Recording, schema: Schema) -> None:
        self.recording, self.schema = recording, schema
        self.is_held_out = is_in_last_fifth(recording)
        self.training = keep_rows(recording, ~self.is_held_out)
        """The rows for training and validation."""
        whole = Windows.of(recording, schema.history, schema.horizon)
        seen = whole.where(~self.is_held_out[whole.ends + schema.horizon])
        validates = seen.ends * _BLOCKS // max(len(self.training), 1) % FOLDS == _VALIDATION_FOLD
        self.windows: dict[Split, Windows] = {
            "train": seen.where(~validates),
            "validation": seen.where(validates),
            "test": whole.where(self.is_held_out[whole.ends + 1]),
        }
        self.training_rows: int = len(self.windows["train"])
        self.description = f"Arrays of {len(recording):,} rows. Figures are from held-out rows."

    def sample(self, split: Split, count: int, rng: np.random.Generator) -> Samples:
        return self.windows[split].draw(count, rng)

    def chunks(self, split: Split, most: int) -> Iterator[Samples]:
        return (chunk.samples() for chunk in self.windows[split].at_most(most).chunks())

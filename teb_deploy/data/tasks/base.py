"""What a built-in task provides."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from teb_deploy.data.recording import Recording
from teb_deploy.data.samples import Samples
from teb_deploy.schema import Schema

Split = Literal["train", "validation", "test"]

SWITCH_PROBABILITY = 0.5


class Task(ABC):
    """Generated data in which the source announces a switch in the target."""

    schema: Schema
    description: str
    """One sentence for model cards, with credit for the data."""
    transfer_entropy: float | None = None
    """In nats, where it is known."""

    @abstractmethod
    def sample(self, split: Split, count: int, rng: np.random.Generator) -> Samples:
        """Independent samples, as the paper's appendix B defines them."""

    @abstractmethod
    def replay(self, steps: int) -> Recording:
        """A held-out stream to monitor, the same on every call."""

"""Training examples: a window of each stream, and what the target did next."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from teb_deploy.data.recording import Array


@dataclass(frozen=True)
class Samples:
    """A batch, in the data's own units."""

    windows: dict[str, Array]
    """By role: (batch, history, *shape), oldest step first."""
    future: Array
    """(batch, horizon, *target shape)."""
    switched: NDArray[np.bool_] | None = None
    """For a built-in task: whether the source had news in this sample."""
    colour: Array | None = None
    """For the needle task: the class of the future's colour."""

    def __len__(self) -> int:
        return len(self.future)


class Sampler(Protocol):
    """Draws `count` random samples."""

    def __call__(self, count: int, rng: np.random.Generator, /) -> Samples: ...

"""Aligned streams in memory, whatever they were read from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teb_deploy.schema import Layout

Array = NDArray[Any]


@dataclass(frozen=True)
class Recording:
    """Consecutive rows, oldest first. A missing value is NaN, and a class is its index."""

    layout: Layout
    values: dict[str, Array]
    """By role, as in `layout.signals`: (rows, *shape), in the layout's dtype."""
    breaks: NDArray[np.bool_]
    """True where a row does not follow on from the one before it."""
    time: NDArray[np.datetime64] | None = None

    def __len__(self) -> int:
        return len(self.breaks)

    def __getitem__(self, rows: slice) -> "Recording":
        return replace(
            self,
            values={role: values[rows] for role, values in self.values.items()},
            breaks=self.breaks[rows],
            time=None if self.time is None else self.time[rows],
        )

"""A task's samples as batches of tensors, with the work of the frozen stages already done."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from teb_deploy.data.task import Split, Task
from teb_deploy.data.windows import Samples
from teb_deploy.nn.belief import Belief
from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.layers import map_tensors
from teb_deploy.nn.scaling import Scaling

_MOST_HELD_BYTES = 150e6
"""Training samples are prepared once and held if they fit in this, and else for every batch."""


class Batch(NamedTuple):
    """`Samples` in standard units, with the future flattened."""

    windows: Inputs
    future: Tensor
    frozen: Belief | None = None
    """What the frozen stage below says about the windows."""

    @classmethod
    def of(cls, samples: Samples, scaling: Scaling, device: torch.device | None = None) -> "Batch":
        windows = {role: torch.as_tensor(v, device=device) for role, v in samples.windows.items()}
        standard, units = scaling(windows)
        future = torch.as_tensor(samples.future, device=device).flatten(1)
        return cls(standard, (future - units.centre) / units.spread if units else future)


class BatchFeed:
    """Batches for one stage of training. `scaling` and `frozen` must already be on `device`."""

    def __init__(
        self,
        task: Task,
        scaling: Scaling,
        validation_samples: int,
        device: torch.device,
        frozen: Callable[[Inputs], Belief] | None = None,
    ) -> None:
        self.task, self.device = task, device
        self._scaling, self._frozen = scaling, frozen
        self.validation = _joined(self.batches("validation", validation_samples))
        self._held = None
        rows = task.training_rows
        if rows and rows * _bytes_per_sample(self.validation) <= _MOST_HELD_BYTES:
            self._held = _joined(self.batches("train", rows))

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        """Random training samples."""
        if self._held is None:
            return self._prepare(self.task.sample("train", count, rng))
        chosen = torch.as_tensor(rng.integers(len(self._held.future), size=count))
        chosen = chosen.to(self.device)
        return map_tensors(lambda tensor: tensor.index_select(0, chosen), self._held)

    def batches(self, split: Split, most: int) -> Iterator[Batch]:
        """The same samples, in order, on every call."""
        return map(self._prepare, self.task.chunks(split, most))

    @torch.no_grad()
    def _prepare(self, samples: Samples) -> Batch:
        batch = Batch.of(samples, self._scaling, self.device)
        return batch._replace(frozen=self._frozen(batch.windows)) if self._frozen else batch


def _joined(batches: Iterable[Batch]) -> Batch:
    return map_tensors(lambda *tensors: torch.cat(tensors), *batches)


def _bytes_per_sample(batch: Batch) -> int:
    sizes: list[int] = []
    map_tensors(lambda tensor: sizes.append(tensor[0].nbytes), batch)
    return sum(sizes)

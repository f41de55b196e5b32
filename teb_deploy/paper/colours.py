"""The needle task's judge: appendix B.1's classifier of the balls' colour."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.data.recording import Array
from teb_deploy.data.task import Split, Task
from teb_deploy.data.windows import Samples
from teb_deploy.nn.scaling import Scaling
from teb_deploy.paper.needle import COLOURS, SIDE, balls
from teb_deploy.schema import Schema, Signal
from teb_deploy.train.resources import seeded
from teb_deploy.train.tasks.feed import Batch, BatchFeed
from teb_deploy.train.tasks.loop import train
from teb_deploy.train.tasks.objectives import Objective
from teb_deploy.train.tasks.recipe import Budget

_BUDGET = Budget(150, 32, 2e-3, checks=3)
"""Enough to name the colour of every true frame."""
_VALIDATION_FRAMES = 128


class _TrueFrames(Task):
    """Frames of the two balls, with their colour in the place of a future."""

    schema = Schema(target=Signal((3, SIDE, SIDE)), dtype="float32", history=1)

    def sample(self, split: Split, count: int, rng: np.random.Generator) -> Samples:
        colour = rng.integers(len(COLOURS), size=(count, 1))
        return Samples({"target": balls(colour, rng)[:, 0]}, colour)

    def chunks(self, split: Split, most: int) -> Iterator[Samples]:
        yield self.sample(split, most, np.random.default_rng(0))


class ColourClassifier(Objective):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, size in ((3, 16, 5), (16, 32, 3), (32, 64, 3)):
            layers += [
                nn.Conv2d(before, after, size, padding=size // 2),
                nn.ReLU(),
                nn.MaxPool2d(2),
            ]
        self.layers = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(64 * (SIDE // 8) ** 2, len(COLOURS))
        )

    def forward(self, batch: Batch, done: float) -> Tensor:
        logits = self.layers(batch.windows["target"])
        return nn.functional.cross_entropy(logits, batch.future[:, 0], reduction="none")


@torch.no_grad()
def colours_of(frames: Array) -> Array:
    """The class of each (3, 32, 32) frame, which may be flattened."""
    return (
        _classifier().layers(torch.as_tensor(frames).reshape(-1, 3, SIDE, SIDE)).argmax(1).numpy()
    )


@cache
def _classifier() -> ColourClassifier:
    """Trained on true frames alone, the same way every time."""
    task, cpu = _TrueFrames(), torch.device("cpu")
    with seeded(0, cpu):
        classifier = ColourClassifier()
        feed = BatchFeed(task, Scaling({}, task.schema), _VALIDATION_FRAMES, cpu)
        train(classifier, feed, _BUDGET, "colour classifier")
    return classifier

"""The training loop, on a problem whose answer is known: one number that should become 2."""

from types import SimpleNamespace

import pytest
import torch

from teb_deploy.train.resources import seeded
from teb_deploy.train.tasks.feed import Batch
from teb_deploy.train.tasks.loop import train
from teb_deploy.train.tasks.objectives import Objective
from teb_deploy.train.tasks.recipe import Budget


class Level(Objective):
    def __init__(self, start):
        super().__init__()
        self.level = torch.nn.Parameter(torch.tensor(start))

    def forward(self, batch, done):
        return (batch.future - self.level).square()


def trained_level(start, **budget):
    batch = Batch({}, 2 + torch.linspace(-1, 1, 100)[torch.arange(100) * 37 % 100])
    feed = SimpleNamespace(device=torch.device("cpu"), validation=batch, draw=lambda *_: batch)
    objective = Level(start)
    with seeded(0, feed.device):
        train(objective, feed, Budget(200, 100, learning_rate=0.1, **budget), "level")
    return objective.level.item()


@pytest.mark.parametrize("must_beat_start", [False, True])
def test_a_stage_moves_to_the_answer(must_beat_start):
    assert trained_level(1.0, must_beat_start=must_beat_start) == pytest.approx(2, abs=0.01)


def test_a_stage_stays_at_its_start_without_evidence():
    assert trained_level(1.99, must_beat_start=True) == pytest.approx(1.99, abs=1e-6)
    assert trained_level(1.99) == pytest.approx(2, abs=0.005)

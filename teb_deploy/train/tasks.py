"""Training on a built-in task, which is data plus the configuration here."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.stats import rankdata

from teb_deploy.data.recording import Array
from teb_deploy.data.samples import Samples
from teb_deploy.data.tasks.base import Split, Task
from teb_deploy.nn.architectures import FrameHead, FramePrior
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.prior import Prior
from teb_deploy.schema import Calibration
from teb_deploy.serve.alarms import calibrate
from teb_deploy.train.loop import Batch, Budget, Feed, seeded, train
from teb_deploy.train.objectives import BackwardEncoder, Ceb, Teb
from teb_deploy.train.scoring import forecast
from teb_deploy.train.trained import TrainedHead, TrainedPrior, scaling

HELD_OUT_SAMPLES = 4000


@dataclass(frozen=True)
class Recipe:
    prior: FramePrior
    prior_budget: Budget
    gamma: float
    head: FrameHead
    head_budget: Budget
    beta: float


RECIPES = {
    "rotmnist": Recipe(
        prior=FramePrior(),
        prior_budget=Budget(steps=12_000, batch_size=128, learning_rate=2e-3, weight_decay=0.2),
        gamma=10,
        head=FrameHead(),
        head_budget=Budget(steps=3000, batch_size=128, learning_rate=2e-3, checks=10),
        beta=1,
    ),
}


class TaskTrainer:
    """Trains on fresh samples of a task's training split. `steps` overrides the recipe's."""

    def __init__(self, task: Task, seed: int, device: torch.device, steps: int | None = None):
        self.task, self.seed, self.device, self.steps = task, seed, device, steps
        self.recipe = RECIPES[str(task.schema.task)]
        self.feed = Feed(partial(task.sample, "train"), held_out(task, "validation", 2000), device)

    def prior(self) -> TrainedPrior:
        schema, recipe = self.task.schema.without_source(), self.recipe
        budget = self._budget(recipe.prior_budget)
        with seeded(self.seed, self.device):
            prior = recipe.prior.build(schema)
            backward = BackwardEncoder(math.prod(schema.forecast_shape), 128, prior.latent_size)
            train(Ceb(prior, backward, recipe.gamma), self.feed, budget, "prior")
        notes = {"loss": "CEB", "gamma": recipe.gamma, **self._notes(budget)}
        return TrainedPrior(freeze(prior), recipe.prior, schema, notes)

    def head(self, prior: Prior, beta: float | None) -> TrainedHead:
        schema, recipe = self.task.schema, self.recipe
        beta, budget = beta or recipe.beta, self._budget(recipe.head_budget)
        with seeded(self.seed, self.device):
            model = recipe.head.build(schema, prior)
            train(Teb(model, beta), self.feed, budget, "head")
        _, scores = forecast(freeze(model), self.feed.validation)
        calibration = Calibration(
            beta=beta,
            calibrated=model.likelihood.calibrated,
            thresholds=calibrate(scores.kl, scores.gain, linked=True),
            **scaling(self.feed.validation.windows, schema),
        )
        notes = {"loss": "TEBc", "beta": beta, **self._notes(budget)}
        return TrainedHead(model, recipe.head, schema, notes, calibration)

    def _budget(self, budget: Budget) -> Budget:
        return replace(budget, steps=self.steps or budget.steps)

    def _notes(self, budget: Budget) -> dict[str, object]:
        return {"data": self.task.description, "seed": self.seed, **asdict(budget)}


def held_out(task: Task, split: Split, count: int = HELD_OUT_SAMPLES) -> Samples:
    """The same samples every time."""
    return task.sample(split, count, np.random.default_rng(["validation", "test"].index(split)))


@torch.no_grad()
def prior_figures(prior: Prior, samples: Samples) -> dict[str, float]:
    batch = Batch.of(samples)
    forecasts = prior.forecast(prior.embed(batch.windows).flatten(1))
    return {"log_likelihood": float(prior.likelihood.score(forecasts, batch.future).mean())}


def head_figures(model: Forecaster, samples: Samples) -> dict[str, float]:
    """Log-likelihoods are the paper's: at variance 0.1, summed over a forecast's values."""
    assert samples.switched is not None
    forecasts, scores = forecast(model, samples)
    informed, blind = model.likelihood.score(forecasts.both, Batch.of(samples).future).numpy()
    return {
        "log_likelihood": float(informed.mean()),
        "log_likelihood_switching": float(informed[samples.switched].mean()),
        "log_likelihood_baseline": float(blind.mean()),
        "kl": float(scores.kl.mean()),
        "kl_auroc": auroc(scores.kl, samples.switched),
    }


def auroc(scores: Array, positive: Array) -> float:
    """The chance that a positive case outscores a negative one."""
    hits = int(positive.sum())
    return float((rankdata(scores)[positive].mean() - (hits + 1) / 2) / (len(scores) - hits))

"""The trainer for frames and the paper's tasks. It takes one through a recipe's three stages."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace as rebuilt
from torch import nn

from teb_deploy.console import note
from teb_deploy.data.task import Task
from teb_deploy.evidence.means import beats
from teb_deploy.nn.architecture import FrozenPrior, HeadArchitecture, TunedControlPart
from teb_deploy.nn.belief import Belief
from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.prior import BlindModel, Prior
from teb_deploy.nn.scaling import Scaling, StoredScaling
from teb_deploy.train.resources import seeded
from teb_deploy.train.tasks.calibration import calibrate_on_task
from teb_deploy.train.tasks.feed import BatchFeed
from teb_deploy.train.tasks.loop import train
from teb_deploy.train.tasks.objectives import (
    BackwardEncoder,
    ForecastObjective,
    Objective,
    PriorBottleneck,
    TransferBottleneck,
)
from teb_deploy.train.tasks.recipe import Budget, HeadRecipe, Recipe
from teb_deploy.train.tasks.scoring import SampleScores, score_batch
from teb_deploy.train.trained import TrainedHead, TrainedPrior


@dataclass(frozen=True)
class TaskBaseline:
    """What a head stands on and is measured against."""

    prior: FrozenPrior
    blind: BlindModel
    """The trained control, or the prior itself where the recipe has none."""
    control: TunedControlPart | None = None


class _Candidate(NamedTuple):
    """A head that was trained at one β."""

    architecture: HeadArchitecture
    model: Forecaster
    beta: float
    validation: SampleScores

    @property
    def finds_link(self) -> bool:
        return beats(self.validation.gain.mean(1))


@dataclass(frozen=True)
class Trainer:
    """Each method returns a new result from its arguments, and changes nothing that it is given."""

    task: Task
    recipe: Recipe
    seed: int
    device: torch.device

    def prior(self) -> TrainedPrior:
        """A model of the target from its own past."""
        stage, networks = self.recipe.prior, self.recipe.networks
        with seeded(self.seed, self.device):
            prior = networks.prior()
            with self._feeding(prior, networks.scaling(None)) as feed:
                train(self._prior_objective(prior), feed, stage.budget, "prior")
        notes = {"loss": stage.loss, "gamma": stage.gamma} | self._notes(stage.budget)
        return self._as_trained(freeze(prior), notes)

    def baseline(self, prior: FrozenPrior) -> TaskBaseline:
        """A source-blind control over the prior, which stays frozen."""
        assert isinstance(prior.network, Prior)
        if self.recipe.control is None:
            return TaskBaseline(prior, prior.network)
        with seeded(self.seed, self.device):
            part, scaling = self.recipe.networks.control(), self.recipe.networks.scaling(prior)
            control = part.build(self.task.schema, prior)
            with self._feeding(control, scaling, prior.network.read) as feed:
                objective = ForecastObjective(control)
                train(objective, feed, self.recipe.control, "control")
        return TaskBaseline(prior, freeze(control), part)

    def head(self, baseline: TaskBaseline) -> TrainedHead:
        """TEBc, the paper's Theorem 2: a head over a baseline that stays frozen."""
        stage, better_beta = self.recipe.head, None
        with seeded(self.seed, self.device):
            kept = self._candidate(baseline, stage, baseline.blind.read)
            others = () if kept.finds_link else self._more_sensitive(baseline)
            found = [each for each in others if each.finds_link]
        other = max(found, key=lambda each: each.validation.gain.mean(), default=None)
        if other and other.beta == kept.beta:
            kept = other
        elif other and stage.is_beta_chosen:
            better_beta = other.beta
        elif other:
            note(f"Using β = {other.beta:g}, since the head collapsed under {stage.beta:g}.")
            kept = other
        return self._finished(kept, baseline, stage, better_beta)

    def end_to_end(self) -> tuple[TrainedPrior, TrainedHead]:
        """TEB, the paper's Theorem 1: a prior and a head learn together."""
        stage = self.recipe.head
        stage = replace(
            stage, beta_start=stage.beta_start or max(stage.beta, stage.end_to_end_start)
        )
        with seeded(self.seed, self.device):
            network = self.recipe.networks.prior()
            prior = self._as_trained(network, {})
            baseline = TaskBaseline(prior.frozen, network)
            head = self._finished(self._candidate(baseline, stage, None), baseline, stage, None)
        return replace(prior, notes=head.notes), head

    def _as_trained(self, network: Prior, notes: dict[str, Any]) -> TrainedPrior:
        networks, schema = self.recipe.networks, self.task.schema
        scaling = networks.scaling(None)
        if not networks.prior_architecture.joined:
            schema = schema.without_source()
            scaling = {role: units for role, units in scaling.items() if role != "source"}
        architecture = rebuilt(networks.prior_architecture, scaling=dict(scaling))
        return TrainedPrior(network, architecture, schema, notes)

    def _prior_objective(self, prior: Prior) -> Objective:
        stage = self.recipe.prior
        if stage.loss == "deterministic":
            return ForecastObjective(prior)
        backward = None
        if stage.loss == "ceb":
            outcomes = math.prod(self.task.schema.forecast_shape)
            backward = BackwardEncoder(outcomes, stage.backward_hidden, prior.latent_size)
        return PriorBottleneck(prior, stage.gamma, backward)

    def _more_sensitive(self, baseline: TaskBaseline) -> Iterator[_Candidate]:
        """The heads to try where the usual one finds no link."""
        recipe, stage = self.recipe, self.recipe.head
        if stage.loss != "teb" or stage.sensitive_beta is None:
            return
        sensitive = replace(stage, beta=max(stage.beta, stage.sensitive_beta))
        if sensitive.beta > stage.beta:
            yield self._candidate(baseline, sensitive, baseline.blind.read)
        if recipe.linear_head:
            linear = replace(self, recipe=replace(recipe, networks=recipe.linear_head))
            yield linear._candidate(baseline, sensitive, baseline.blind.read)

    def _candidate(
        self, baseline: TaskBaseline, stage: HeadRecipe, believe: Callable[[Inputs], Belief] | None
    ) -> _Candidate:
        scaling = self.recipe.networks.scaling(baseline.prior)
        architecture, model = self.recipe.networks.head(scaling, baseline.blind)
        objective = ForecastObjective(model)
        if stage.loss == "teb":
            objective = TransferBottleneck(model, stage.beta, stage.beta_start or stage.beta)
        with self._feeding(model, scaling, believe) as feed:
            train(objective, feed, stage.budget, f"head at β = {stage.beta:g}")
            validation = score_batch(model, self.task.schema, feed.validation)
        return _Candidate(architecture, model, stage.beta, validation)

    def _finished(
        self, kept: _Candidate, baseline: TaskBaseline, stage: HeadRecipe, better_beta: float | None
    ) -> TrainedHead:
        samples = self.recipe.validation_samples
        calibration = calibrate_on_task(self.task, kept.validation, kept.beta, samples)
        notes = {"loss": stage.loss, "beta": kept.beta, "beta_start": stage.beta_start}
        return TrainedHead(
            network=freeze(kept.model),
            architecture=rebuilt(kept.architecture, control=baseline.control),
            schema=self.task.schema,
            notes={k: v for k, v in notes.items() if v is not None} | self._notes(stage.budget),
            calibration=replace(calibration, better_beta=better_beta),
            prior=baseline.prior,
        )

    def _notes(self, budget: Budget) -> dict[str, Any]:
        task = self.task
        notes = {"data": task.description, "arch": self.recipe.name, "seed": self.seed}
        notes |= {"training_rows": task.training_rows, **asdict(budget)}
        return {name: value for name, value in notes.items() if value is not None}

    @contextmanager
    def _feeding(
        self,
        network: nn.Module,
        scaling: StoredScaling,
        frozen: Callable[[Inputs], Belief] | None = None,
    ) -> Iterator[BatchFeed]:
        """A feed on the training device. `network` is there too, until the feed is done with."""
        network.to(self.device)
        try:
            scaler = Scaling(scaling, self.task.schema).to(self.device)
            yield BatchFeed(self.task, scaler, self.recipe.validation_samples, self.device, frozen)
        finally:
            network.cpu()

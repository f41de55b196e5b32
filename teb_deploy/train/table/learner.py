"""The stages of a table's training, in turn: prior, control and head.

Each starts at the one below, adds a regression in closed form, and then trains its networks. All
the members do so at once, and the same procedure serves a record of any length.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace as rebuilt
from torch import Tensor, nn

from teb_deploy.data.calendar import schedule_of
from teb_deploy.data.recording import Recording
from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.scaling import StoredScaling
from teb_deploy.nn.table.features import BlindFeatures, Lags, Normaliser
from teb_deploy.nn.table.left_out import LeftOutStage
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.model import Control, Features, TableModel
from teb_deploy.nn.table.output import Output
from teb_deploy.nn.table.stages import Sizes
from teb_deploy.nn.table.standard import Standardiser, View
from teb_deploy.nn.table_architecture import TableHeadArchitecture, TablePriorArchitecture
from teb_deploy.schema import MAX_SOURCES_TOLD_APART, NARROW_TARGETS, Schema
from teb_deploy.train.resources import one_thread, seeded
from teb_deploy.train.table.priors import reading_of
from teb_deploy.train.table.rows.examples import Examples, Rows
from teb_deploy.train.table.rows.folds import MEMBERS, Folds
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.stages.blanks import fit_blank_widening
from teb_deploy.train.table.stages.descent import train_networks
from teb_deploy.train.table.stages.left_out import fit_shares, fit_stand_ins
from teb_deploy.train.table.stages.linear import fit_linear_part
from teb_deploy.train.table.stages.objective import (
    BlindObjective,
    HeadObjective,
    LeftOutObjective,
    StageObjective,
)
from teb_deploy.train.table.start.survey import (
    Survey,
    start_blind_features,
    start_memory,
    start_normaliser,
    start_output,
    start_source,
)
from teb_deploy.train.trained import TrainedPrior

_SAMPLED_ROWS = 3000
"""Enough to measure the centre and the spread of a network's inputs."""


@dataclass(frozen=True)
class Baseline:
    """What a head stands on and is measured against. Heads for several sources can share one."""

    prior: FrozenPrior
    control: Control
    architecture: TableHeadArchitecture


@dataclass(frozen=True)
class Learner:
    """Each method returns a new result, and changes nothing that it is given, unless it says so."""

    recording: Recording
    schema: Schema
    scaling: StoredScaling
    lags: Lags
    seed: int
    device: torch.device
    ode: bool = False

    def prior(self) -> TrainedPrior:
        """A model of the target from its own past."""
        schema = self.schema.without_source()
        scaling = {role: self.scaling[role] for role in schema.signals}
        lags = rebuilt(self.lags, source=(), bends=TABLES.bends)
        architecture = TablePriorArchitecture(lags=lags, sizes=self.sizes, scaling=scaling)
        with self._reproducibly(0):
            prior = architecture.build(schema)
            self._start_blind(prior.features, prior.output)
            examples = self._examples(lambda view: Features(prior.features(view)), prior.features)
            objective = BlindObjective(prior.stage, lambda *_: prior.start(), prior.output)
            steps = round(TABLES.prior_share * self.steps)
            self._train(prior, [(objective, examples)], prior.features, steps, "prior")
        return TrainedPrior(freeze(prior), architecture, schema, self.notes)

    def baseline(self, prior: FrozenPrior) -> Baseline:
        """A source-blind control over the prior, which stays frozen."""
        with self._reproducibly(1):
            conversion, prior_features = reading_of(
                prior, self.rows, self.lags, self.survey, self.scaling
            )
            architecture = TableHeadArchitecture(
                lags=rebuilt(self.lags, bends=TABLES.bends),
                sizes=self.sizes,
                scaling=dict(self.scaling),
                conversion=dict(conversion),
                prior_features=prior_features,
            )
            control = architecture.control(self.schema, prior)
            self._start_blind(control.features, control.output)
            self._train_control(control, is_new=True)
        return Baseline(prior, freeze(control), architecture)

    def head(self, baseline: Baseline, beta: float) -> tuple[TableHeadArchitecture, TableModel]:
        """TEBc, the paper's Theorem 2: a head over a baseline that stays frozen."""
        return self.heads([self], baseline, beta)[0]

    @staticmethod
    def heads(
        learners: Sequence["Learner"], baseline: Baseline, beta: float
    ) -> list[tuple[TableHeadArchitecture, TableModel]]:
        """A head for each one's source. Heads of one shape train as a batch."""
        first = learners[0]
        with first._reproducibly(2):
            new = [learner._new_head(baseline) for learner in learners]
            alike = defaultdict(list)
            for learner, (_, model) in zip(learners, new, strict=True):
                shapes = tuple(tensor.shape for tensor in model.head.state_dict().values())
                alike[shapes].append((learner, model))
            for pairs in alike.values():
                first._train_heads(pairs, beta, is_new=True)
        return [(architecture, freeze(model)) for architecture, model in new]

    def train_on(self, model: TableModel, beta: float) -> None:
        """Carry the training of an earlier model's control and head on. This changes `model`."""
        with self._reproducibly(3):
            self._train_control(model.control, is_new=False)
            self._train_heads([(self, model)], beta, is_new=False)

    @cached_property
    def folds(self) -> Folds:
        return Folds.of(self.recording, self.schema.horizon)

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.recording, self.schema, self.scaling)

    @cached_property
    def rows(self) -> Rows:
        memory = Memory(self.schema, self.lags.periods)
        start_memory(memory, self.survey)
        return Rows(self.recording, self.folds, memory, Standardiser(self.scaling, self.schema))

    @property
    def sizes(self) -> Sizes:
        target = self.schema.target
        width = min(round(TABLES.width * target.size ** (1 / 3)), TABLES.most_width)
        # Each further target, or class of one, needs a location and a spread.
        latent = min(TABLES.latent + 2 * (target.width - 1), TABLES.most_latent)
        return Sizes(MEMBERS, width, latent, self.ode)

    @property
    def steps(self) -> int:
        factor = math.sqrt(len(self.recording) / TABLES.reference_rows)
        return round(TABLES.steps * float(np.clip(factor, *TABLES.step_factors)))

    @property
    def notes(self) -> dict[str, Any]:
        """How it was trained, for a card."""
        names = self.recording.series_names
        series = f" in {len(names):,} series" if names[1:] else ""
        data = f"A table of {self.recording.own_count():,} rows{series}. "
        data += "Figures are from held-out rows."
        return {"data": data, "arch": "table", "seed": self.seed, "steps": self.steps}

    def _start_blind(self, features: BlindFeatures, output: Output) -> None:
        start_blind_features(features, self.survey)
        start_output(output, self.survey)
        rounded = features.consultant.size if features.consultant else 0
        self._normalise(features.normaliser, lambda v: features.unnormalised(v).inputs, rounded)

    def _normalise(
        self, normaliser: Normaliser, inputs_of: Callable[[View], Tensor], rounded: int = 0
    ) -> None:
        inputs = [inputs_of(part.view) for part in self.rows.parts(_SAMPLED_ROWS)]
        start_normaliser(normaliser, torch.cat(inputs), rounded)

    def _train_control(self, control: Control, *, is_new: bool) -> None:
        examples = self._examples(control.read, control.features)
        objective = BlindObjective(control.stage, control.start, control.output)
        self._train(
            control, [(objective, examples)], control.features, self.steps, "control", is_new
        )

    def _new_head(self, baseline: Baseline) -> tuple[TableHeadArchitecture, TableModel]:
        hours = schedule_of(self.recording, "source") if self.schema.calendar else None
        lags = rebuilt(baseline.architecture.lags, source=self.lags.source, source_hours=hours)
        by_source = 1 < self.schema.signals["source"].size <= MAX_SOURCES_TOLD_APART
        architecture = rebuilt(
            baseline.architecture, lags=lags, scaling=dict(self.scaling), by_source=by_source
        )
        model = architecture.over(self.schema, baseline.control)
        start_memory(model.memory, self.survey)
        start_source(model.source, self.survey)
        source = model.source
        self._normalise(source.normaliser, lambda view: source.unnormalised(view).inputs)
        return architecture, model

    def _train_heads(
        self, pairs: list[tuple["Learner", TableModel]], beta: float, *, is_new: bool
    ) -> None:
        """The models share a control, and each learns from the rows of the learner beside it."""
        control, lessons = pairs[0][1].control, []
        for learner, model in pairs:
            examples = learner._examples(model.read, control.features, model.source.size)
            lessons.append((HeadObjective(model.head, control, control.output, beta), examples))
        models = nn.ModuleList(model for _, model in pairs)
        self._train(models, lessons, control.features, self.steps, "head", is_new)
        for (learner, model), (_, examples) in zip(pairs, lessons, strict=True):
            fit_blank_widening(model, learner.recording)
            if model.left_out:
                self._train_left_out(model, model.left_out, examples)

    def _train_left_out(self, model: TableModel, stage: LeftOutStage, examples: Examples) -> None:
        with self._on_device(model):
            fit_stand_ins(stage.stand_ins, examples)
            fit_shares(model, examples)
            objective = LeftOutObjective(stage, model, model.control.output)
            steps = round(TABLES.left_out_share * self.steps)
            train_networks([(objective, examples)], steps, "sources", is_new=True)

    def _examples(
        self, read: Callable[[View], Features], features: BlindFeatures, more_inputs: int = 0
    ) -> Examples:
        # A prior of ours has about as many features as the control, and terms are inputs too.
        outputs = math.prod(self.schema.forecast_shape)
        numbers = 4 * features.size + 2 * more_inputs + (2 + 2 * features.seasonal_terms) * outputs
        # A wide table gets more memory, or it would be left with a few hundred rows.
        budget = TABLES.most_numbers * max(self.schema.target.size / NARROW_TARGETS, 1)
        return self.rows.examples(read, int(budget // numbers)).to(self.device)

    def _train(
        self,
        network: nn.Module,
        lessons: Sequence[tuple[StageObjective, Examples]],
        features: BlindFeatures,
        steps: int,
        label: str,
        is_new: bool = True,
    ) -> None:
        with self._on_device(network):
            for objective, examples in lessons:
                fit_linear_part(objective, examples, features)
            train_networks(lessons, steps, label, is_new=is_new)

    @contextmanager
    def _on_device(self, network: nn.Module) -> Iterator[None]:
        network.eval().to(self.device)
        try:
            yield
        finally:
            network.cpu()

    @contextmanager
    def _reproducibly(self, stage: int) -> Iterator[None]:
        """Each stage has a seed of its own, or two networks would start alike."""
        with seeded(4 * self.seed + stage, self.device), one_thread(), torch.no_grad():
            yield

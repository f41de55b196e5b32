"""A table's whole prior, and the whole model over a prior."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from teb_deploy.nn.likelihoods import Report
from teb_deploy.nn.table.blanks import BlankWidening
from teb_deploy.nn.table.consulting import Translator
from teb_deploy.nn.table.features import Blind, BlindFeatures, Source, SourceFeatures
from teb_deploy.nn.table.memory import Memory, Past
from teb_deploy.nn.table.output import Output, averaged
from teb_deploy.nn.table.stages import BlindStage, Draft, HeadStage, Start
from teb_deploy.nn.table.standard import Standardiser, View


class Features(NamedTuple):
    """All that a model's stages read. Training works it out once, for every row."""

    blind: Blind
    prior: Blind | None = None
    """What a `TablePrior` reads, where the model stands on one."""
    source: Source | None = None


class TablePrior(nn.Module):
    """One source-blind stage over persistence."""

    def __init__(self, features: BlindFeatures, output: Output, stage: BlindStage) -> None:
        super().__init__()
        self.features, self.output, self.stage = features, output, stage

    def start(self) -> Start:
        return Start(None, self.output.first_shape)

    def forward(self, blind: Blind, leads: Tensor | None = None) -> Draft:
        return self.stage(blind, self.start(), leads)

    def predict(self, blind: Blind) -> Tensor:
        """The members' point forecast, in the data's units: (batch, horizon, targets)."""
        draft = averaged(self.output.widened(self(blind), self.stage.widening))
        mean, _ = self.output.likelihood.moments(self.output(draft, blind.anchor))
        return mean[0].unflatten(0, (-1, self.output.horizon))

    def with_members(self, members: slice) -> Self:
        return type(self)(self.features, self.output, self.stage.with_members(members))


class Control(nn.Module):
    """A frozen prior, and the source-blind stage that adapts it to the user's data."""

    def __init__(
        self,
        features: BlindFeatures,
        output: Output,
        stage: BlindStage,
        prior: TablePrior | None,
        translator: Translator | None,
    ) -> None:
        """Any other prior than a `TablePrior` is consulted by `features`."""
        super().__init__()
        self.features, self.output, self.stage = features, output, stage
        self.prior, self.translator = prior, translator

    def read(self, view: View) -> Features:
        if self.prior is None or self.translator is None:
            return Features(self.features(view))
        return Features(self.features(view), self.prior.features(self.translator(view)))

    def start(self, features: Features, leads: Tensor | None = None) -> Start:
        """The prior's forecast, in the control's units and for its horizon."""
        if self.prior is None or features.prior is None:
            return Start(features.blind.advice, self.output.first_shape)
        move, _, raw = self.prior(features.prior, leads)
        if self.prior.output.horizon > self.output.horizon:
            move, raw = move[:, :, : self.output.horizon], raw[:, :, : self.output.horizon]
        if self.translator and self.translator.converted:
            move = move * (features.prior.anchor.spread / features.blind.anchor.spread)
        if self.prior.output.likelihood.raw_layout != self.output.likelihood.raw_layout:
            raw = self.output.first_shape  # The prior's is for another kind of target.
        return Start(move, raw)

    def forward(self, features: Features, leads: Tensor | None = None) -> Draft:
        return self.stage(features.blind, self.start(features, leads), leads)

    def prior_forecast(self, features: Features) -> Tensor | None:
        """The prior's own, in the data's units: (batch, horizon, targets). An encoder has none."""
        if self.prior and features.prior:
            return self.prior.predict(features.prior)[:, : self.output.horizon]
        anchor, advice = features.blind.anchor, features.blind.advice
        return None if advice is None else anchor.last + advice * anchor.spread

    def with_members(self, members: slice) -> Self:
        prior = self.prior.with_members(members) if self.prior else None
        stage = self.stage.with_members(members)
        return type(self)(self.features, self.output, stage, prior, self.translator)


class Answer(NamedTuple):
    report: Report
    kl: Tensor


class TableModel(nn.Module):
    """A stream's past -> the forecast of all the members together, with the source and without."""

    def __init__(
        self,
        memory: Memory,
        standardiser: Standardiser,
        control: Control,
        source: SourceFeatures,
        head: HeadStage,
        for_blanks: BlankWidening,
    ) -> None:
        super().__init__()
        self.memory, self.standardiser, self.control = memory, standardiser, control
        self.source, self.head, self.for_blanks = source, head, for_blanks
        self.likelihood = control.output.likelihood

    def read(self, view: View) -> Features:
        return self.control.read(view)._replace(source=self.source(view))

    def forward(self, past: Past) -> Answer:
        features, output = self.read(self.standardiser(past)), self.control.output
        baseline = self.control(features)
        informed, kl = self.head(features.blind, features.source, baseline)
        informed = averaged(output.widened(informed, self.head.widening))
        baseline = averaged(output.widened(baseline, self.control.stage.widening))

        both = Draft(*(torch.cat(pair) for pair in zip(informed, baseline, strict=True)))
        forecast = output(output.widened(both, self.for_blanks(past.doubts)), features.blind.anchor)
        mean, deviation, distribution = self.likelihood.report(forecast, None)

        # To the likelihood, each lead was a row of its own.
        outputs = output.horizon * self.likelihood.values
        by_lead = (-1, output.horizon, 2, self.likelihood.memory_size // 2)
        report = Report(
            mean.reshape(2, -1, outputs),
            deviation.reshape(2, -1, outputs),
            distribution.reshape(by_lead).transpose(1, 2),
        )
        return Answer(report, kl.mean(0).relu())  # Rounding can take it just below 0.

    def with_members(self, members: slice) -> Self:
        """The same model with only some of its members."""
        control, head = self.control.with_members(members), self.head.with_members(members)
        parts = self.memory, self.standardiser, control, self.source, head, self.for_blanks
        return type(self)(*parts).eval()

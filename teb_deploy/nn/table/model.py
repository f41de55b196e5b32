"""A table's whole prior, and the whole model over a prior."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from teb_deploy.nn.likelihoods import Report
from teb_deploy.nn.table.blanks import BlankWidening
from teb_deploy.nn.table.consulting import Translator
from teb_deploy.nn.table.features import Blind, BlindFeatures, Source, SourceFeatures
from teb_deploy.nn.table.left_out import LeftOutStage, Unmended, toward_control
from teb_deploy.nn.table.members import at_leads
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.output import Output, Placed, averaged
from teb_deploy.nn.table.past import Past
from teb_deploy.nn.table.stages import BlindStage, Draft, HeadStage, Start
from teb_deploy.nn.table.standard import Standardiser, View
from teb_deploy.nn.table.tracking import Judgement, Seen, Trackers


class Features(NamedTuple):
    """All that a model's stages read. Training works it out once, for every row."""

    blind: Blind
    prior: Blind | None = None
    """What a `TablePrior` reads, where the model stands on one."""
    source: Source | None = None

    def for_stages(self) -> "Features":
        """Without the shape of a prior's forecast, which is large, and which no stage reads."""
        counsel = self.blind.counsel._replace(raw=None)
        return self._replace(blind=self.blind._replace(counsel=counsel))


class Context(NamedTuple):
    """All that a row's forecasts are made from."""

    features: Features
    for_blanks: Tensor
    """(batch, 2, horizon, targets): the widening for blanks, with the source and without."""

    def for_stages(self) -> "Context":
        return self._replace(features=self.features.for_stages())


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
            counsel = features.blind.counsel
            return Start(counsel.move, self.output.first_shape, counsel.length)
        move, length, raw = draft = self.prior(features.prior, leads)
        if self.prior.output.horizon > self.output.horizon:
            move, length, raw = (part[:, :, : self.output.horizon] for part in draft)
        if self.translator and self.translator.converted:
            factor = features.prior.anchor.spread / features.blind.anchor.spread
            move, length = move * factor, length * factor
        if self.prior.output.likelihood.raw_layout != self.output.likelihood.raw_layout:
            raw = self.output.first_shape  # The prior's is for another kind of target.
        return Start(move, raw, length)

    def forward(self, features: Features, leads: Tensor | None = None) -> Draft:
        return self.stage(features.blind, self.start(features, leads), leads)

    def fallback(self, features: Features, start: Start, own: Draft) -> Draft:
        """The prior's whole forecast. What it does not give is like the control's `own`."""
        raw = start.raw
        if (mixtures := features.blind.counsel.raw) is not None:
            raw = self.output.from_mixtures(mixtures)
        move = 0 * own.move if start.move is None else start.move
        parts = move, own.length if start.length is None else start.length, raw
        # Some parts have an axis of members, some lack it, and a first shape has no axes at all.
        means = (part.mean(0, keepdim=True) if part.ndim == 4 else part for part in parts)
        return Draft(*(part.expand_as(like) for part, like in zip(means, own, strict=True)))

    def prior_forecast(self, features: Features) -> Tensor | None:
        """The prior's own, in the data's units: (batch, horizon, targets). An encoder has none."""
        if self.prior and features.prior:
            return self.prior.predict(features.prior)[:, : self.output.horizon]
        anchor, advice = features.blind.anchor, features.blind.counsel.move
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
        left_out: LeftOutStage | None,
    ) -> None:
        super().__init__()
        self.memory, self.standardiser, self.control = memory, standardiser, control
        self.source, self.head, self.for_blanks = source, head, for_blanks
        self.left_out, self.likelihood = left_out, control.output.likelihood
        self.trackers = Trackers(memory.schema, control.output)

    def read(self, view: View) -> Features:
        return self.control.read(view)._replace(source=self.source(view))

    def context(self, past: Past) -> Context:
        features = self.read(self.standardiser(past))
        return Context(features, self.for_blanks(past.doubts).transpose(0, 1))

    def stages(self, context: Context) -> tuple[Placed, Tensor]:
        """The forecast with the source, that without it and the prior's; and `kl`."""
        features, control = context.features, self.control
        start, output = control.start(features), control.output
        baseline = control.stage(features.blind, start)
        informed, kl = self.head(features.blind, features.source, baseline)
        informed = averaged(output.widened(informed, self.head.widening))
        baseline = averaged(output.widened(baseline, control.stage.widening))
        prior = control.fallback(features, start, baseline)

        all_three = Draft(
            *(torch.cat(parts) for parts in zip(informed, baseline, prior, strict=True))
        )
        with_source, without = context.for_blanks.transpose(0, 1).split(1)
        for_blanks = torch.cat([with_source, without, without])
        widened = all_three._replace(raw=output.spread_out(all_three.raw, for_blanks))
        # Rounding can take `kl` just below 0.
        return Placed.of(widened, features.blind.anchor), kl.mean(0).relu()

    def unmended(
        self, features: Features, omitted: Tensor, leads: Tensor | None
    ) -> tuple[Unmended, Draft]:
        """The first two steps of `teb_deploy.nn.table.left_out`, and the control's forecast."""
        assert self.left_out is not None and features.source is not None
        blind, output = features.blind, self.control.output
        stand_ins = self.left_out.stand_ins(blind, features.source, omitted)
        source = self.source.with_terms(features.source, stand_ins)
        below = self.control(features, leads)
        prepared = self.head.prepare(blind, source, below, leads)
        informed, _, _ = self.head.finish(prepared)
        informed = output.widened(informed, at_leads(self.head.widening, leads))
        baseline = Draft(at_leads(below.move, leads), at_leads(below.length, leads), below.raw)
        baseline = output.widened(baseline, at_leads(self.control.stage.widening, leads))
        share = at_leads(self.left_out.share(omitted), leads)
        move = ((informed.move - baseline.move) / baseline.length)[:, :, 0].float()
        draft = toward_control(informed, baseline, share, output)
        return Unmended(draft, share, prepared.common.inputs, move, omitted, leads), baseline

    def forward(self, context: Context) -> Answer:
        """The two trained stages as they are, for rows in any order."""
        stages, kl = self.stages(context)
        return Answer(self.control.output.report(stages.trained()), kl)

    def seen(self, past: Past, stages: Placed) -> Seen:
        target = past.roles["target"]
        judged = stages.at_leads(self.trackers.leads)
        is_ready = torch.stack([past.is_ready, past.has_baseline], 1)
        # A stage that reads only the target's changes does not mind where its level has gone.
        strangeness = (past.strangeness * self.control.features.has_level)[:, None]
        return Seen(judged, is_ready, target.newest(), target.is_present[:, None], strangeness)

    def tracked(self, stages: Placed, judgement: Judgement) -> tuple[Report, Tensor]:
        """The forecast and its baseline after the trackers, and the stages' own distributions."""
        adjusted = self.trackers.adjusted(stages, judgement)
        both = Placed(*(torch.cat(pair) for pair in zip(adjusted, stages.trained(), strict=True)))
        mean, deviation, distribution = self.control.output.report(both)
        final, own = distribution.split(2, 1)
        return Report(mean[:2], deviation[:2], final), own

    def with_members(self, members: slice) -> Self:
        """The same model with only some of its members."""
        control, head = self.control.with_members(members), self.head.with_members(members)
        parts = self.memory, self.standardiser, control, self.source, head, self.for_blanks
        left_out = self.left_out.with_members(members) if self.left_out else None
        return type(self)(*parts, left_out).eval()

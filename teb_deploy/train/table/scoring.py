"""A table model's forecasts for many rows at once, as the runtime gives them step by step."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from teb_deploy.answers.left_out import LeftOutFunction
from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.trace import Forecasts
from teb_deploy.nn.likelihoods import Report
from teb_deploy.nn.table.by_source import BySource, packed
from teb_deploy.nn.table.model import Context, TableModel
from teb_deploy.nn.table.output import Placed
from teb_deploy.nn.table.past import Past
from teb_deploy.nn.table.recall import RecordingRecall
from teb_deploy.nn.table.tracking import Judgement, Seen
from teb_deploy.runtime.results import Step
from teb_deploy.schema import ModelInfo
from teb_deploy.train.resources import one_thread
from teb_deploy.train.table.rows.examples import in_chunks, recall
from teb_deploy.train.table.rows.folds import FORWARD, IN_THE_FILE, Folds


class TableScorer:
    """A `Scorer`, for which each row has its own choice among some versions of one model."""

    def __init__(self, versions: list[TableModel], info: ModelInfo, choice: Array | None) -> None:
        """With a `choice`, the versions take turns, so no tracker could follow one of them."""
        self.versions, self.info, self.choice = versions, info, choice
        self._by_source = cache(BySource)

    @classmethod
    def of_the_file(cls, model: TableModel, info: ModelInfo) -> "TableScorer":
        return cls([model.with_members(IN_THE_FILE)], info, None)

    @classmethod
    def forward(cls, model: TableModel, info: ModelInfo) -> "TableScorer":
        return cls([model.with_members(FORWARD)], info, None)

    @classmethod
    def cross_fitted(cls, model: TableModel, info: ModelInfo, folds: Folds) -> "TableScorer":
        """For the rows that it was trained on: each is scored by the member that held it out."""
        members = range(IN_THE_FILE.stop)
        return cls([model.with_members(slice(k, k + 1)) for k in members], info, folds.fold)

    def __call__(self, recording: Recording, rows: Array, places: Array) -> Iterator[Forecasts]:
        with torch.no_grad(), one_thread():
            past = recall(self.versions[0].memory, recording)
        if self.choice is None:
            return self._tracked(past, rows, recording.breaks)
        return self._by_turns(past, rows, self.choice[places])

    def _by_turns(self, past: Past, rows: Array, choice: Array) -> Iterator[Forecasts]:
        is_ready = past.is_ready.numpy()[rows]
        for number, model in enumerate(self.versions):
            own = torch.as_tensor(rows[is_ready & (choice == number)])
            for chunk in in_chunks(model.memory, own):
                with torch.no_grad(), one_thread():
                    context = model.context(past.take(chunk))
                    report, kl = model(context)
                yield self._forecasts(model, chunk, context, report, kl)

    def _tracked(self, past: Past, rows: Array, breaks: Array) -> Iterator[Forecasts]:
        """The trackers start afresh wherever `rows` leave some out."""
        (model,), starts = self.versions, breaks[rows] | (np.diff(rows, prepend=-2) != 1)
        chosen = torch.as_tensor(rows)
        if not len(rows):
            return
        with torch.no_grad(), one_thread():
            judgement = judge(model, past.take(chosen), torch.as_tensor(starts))
        for places in in_chunks(model.memory, past.is_ready[chosen].nonzero()[:, 0]):
            with torch.no_grad(), one_thread():
                context = model.context(past.take(chosen[places]))
                stages, kl = model.stages(context)
                report, of_stages = model.tracked(stages, judgement.take(places))
            yield self._forecasts(model, chosen[places], context, report, kl, stages=of_stages)

    def _forecasts(
        self,
        model: TableModel,
        rows: Tensor,
        context: Context,
        report: Report,
        kl: Tensor,
        **others: Tensor,
    ) -> Forecasts:
        shape = (2, len(rows), *self.info.schema.forecast_shape)
        (prediction, baseline), (scale, _) = (
            each.reshape(shape) for each in (report.mean, report.deviation)
        )
        outputs = {"prediction": prediction, "scale": scale, "baseline": baseline, **others}
        outputs |= {"kl": kl.double(), "distribution": report.distribution}
        outputs |= {"gain": torch.full_like(outputs["kl"], np.nan)}
        outputs |= {"ready": torch.ones_like(kl, dtype=torch.bool)}
        left_out = None
        if model.left_out:
            outputs["context"] = packed(context.for_stages())
            left_out = left_out_function(self._by_source(model))
        arrays = {name: each.numpy() for name, each in outputs.items()}
        return Forecasts(rows.numpy(), Step.of(self.info, arrays, None, left_out))

    @torch.no_grad()
    def prior_forecasts(self, recording: Recording, rows: Array) -> Array | None:
        """Of the next step, by the prior alone: (rows, targets). A mere encoder has none."""
        (model,), parts = self.versions, []
        with one_thread():
            past = recall(model.memory, recording)
            for chunk in in_chunks(model.memory, torch.as_tensor(rows)):
                features = model.control.read(model.standardiser(past.take(chunk)))
                if (forecast := model.control.prior_forecast(features)) is None:
                    return None
                parts.append(forecast[:, 0])
        return torch.cat(parts).numpy()


def left_out_function(by_source: BySource) -> LeftOutFunction:
    def function(*arguments: Array) -> list[Array]:
        with torch.no_grad(), one_thread():
            return [each.numpy() for each in by_source(*map(torch.as_tensor, arguments))]

    return function


def judge(model: TableModel, past: Past, starts: Tensor) -> Judgement:
    """The trackers' on every row of `past`. Only the leads that they judge are held at once."""
    chunks = map(past.take, in_chunks(model.memory, torch.arange(len(starts))))
    stages, *others = zip(
        *(model.seen(part, model.stages(model.context(part))[0]) for part in chunks), strict=True
    )
    by_row = Placed(*(torch.cat(parts, 1) for parts in zip(*stages, strict=True)))
    return model.trackers(Seen(by_row, *map(torch.cat, others)), RecordingRecall(starts))

"""A table model's forecasts for many rows at once, as the runtime gives them step by step."""

from collections.abc import Iterator

import numpy as np
import torch

from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.trace import Forecasts
from teb_deploy.nn.table.model import TableModel
from teb_deploy.runtime.results import Step
from teb_deploy.schema import ModelInfo
from teb_deploy.train.resources import one_thread
from teb_deploy.train.table.examples import in_chunks, recall
from teb_deploy.train.table.folds import FORWARD, IN_THE_FILE, Folds


class TableScorer:
    """A `Scorer`, for which each row has its own choice among some versions of one model."""

    def __init__(self, versions: list[TableModel], info: ModelInfo, choice: Array | None) -> None:
        self.versions, self.info, self.choice = versions, info, choice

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
        memory = self.versions[0].memory
        with torch.no_grad(), one_thread():
            past = recall(memory, recording)
        is_ready = past.is_ready.numpy()[rows]
        choice = np.zeros(len(rows)) if self.choice is None else self.choice[places]
        for number, model in enumerate(self.versions):
            for chunk in in_chunks(memory, torch.as_tensor(rows[is_ready & (choice == number)])):
                with torch.no_grad(), one_thread():
                    report, kl = model(past.take(chunk))
                shape = (2, len(chunk), *self.info.schema.forecast_shape)
                (prediction, baseline), (scale, _) = (
                    each.numpy().reshape(shape) for each in (report.mean, report.deviation)
                )
                outputs = {"prediction": prediction, "scale": scale, "baseline": baseline}
                outputs |= {"kl": kl.double().numpy(), "distribution": report.distribution.numpy()}
                outputs |= {"gain": np.full(len(chunk), np.nan), "ready": np.ones(len(chunk), bool)}
                yield Forecasts(chunk.numpy(), Step.of(self.info, outputs, None))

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

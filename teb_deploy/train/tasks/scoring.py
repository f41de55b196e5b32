"""A network's forecasts and scores on a batch of a task's samples."""

from typing import NamedTuple

import torch

from teb_deploy.data.recording import Array
from teb_deploy.nn.forecaster import Forecaster, ForecastPair
from teb_deploy.schema import Schema
from teb_deploy.train.tasks.feed import Batch


class SampleScores(NamedTuple):
    """One entry for each sample."""

    kl: Array
    gain: Array
    """At each lead: (samples, horizon)."""


@torch.no_grad()
def forecast_batch(model: Forecaster, batch: Batch) -> ForecastPair:
    belief = batch.frozen or model.blind.read(batch.windows)
    return model.inform(belief, model.head.embed(batch.windows).flatten(1))


@torch.no_grad()
def score_batch(model: Forecaster, schema: Schema, batch: Batch) -> SampleScores:
    both, kl = forecast_batch(model, batch)
    informed, blind = model.likelihood.log_prob(both, batch.future)
    gain = (informed - blind).unflatten(1, (schema.horizon, -1)).sum(2)
    return SampleScores(kl.double().numpy(force=True), gain.double().numpy(force=True))

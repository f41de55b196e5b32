"""A network's scores on whole windows, as the runtime gives them step by step."""

from dataclasses import replace

import numpy as np
import torch

from teb_deploy.data.extras import with_extras
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import keep_rows
from teb_deploy.data.windows import Windows
from teb_deploy.evidence import trace
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.table.model import TableModel
from teb_deploy.runtime.ports import Ports
from teb_deploy.runtime.results import Step
from teb_deploy.schema import ModelInfo
from teb_deploy.train.table.scoring import TableScorer
from teb_deploy.train.trained import TrainedHead


def scorer_of_network(head: TrainedHead) -> trace.Scorer:
    """It gives what the head's exported file would, and sooner where the prior is large."""
    network, info = head.network, head.info
    if isinstance(network, TableModel):
        return TableScorer.of_the_file(network, info)

    def score(recording: Recording, rows: Array, places: Array) -> list[trace.Forecasts]:
        # The rows are needed with the history before them, and with the row that scores them.
        needed = np.zeros(len(recording) + 1, bool)
        needed[(rows[:, None] + np.arange(1 - info.schema.history, 2)).clip(min=0)] = True
        steps = _score_recording(network, info, keep_rows(recording, needed[:-1]))
        return [trace.Forecasts(np.flatnonzero(needed[:-1]), steps)]

    return score


@torch.no_grad()
def _score_recording(model: Forecaster, info: ModelInfo, recording: Recording) -> Step:
    """What `Model.run` gives for the exported file, computed from windows instead of a state."""
    schema, rows = info.schema, len(recording)
    targets = recording.values["target"]
    outputs = {
        name: np.full((rows, *port.shape), np.nan, schema.dtype)
        for name, port in Ports.of(info).outputs.items()
    }
    ready = outputs["ready"] = np.zeros(rows, bool)
    next_gain = np.full(rows, np.nan)
    for chunk in Windows.of(with_extras(recording, schema), schema.history, horizon=0).chunks():
        ends = chunk.ends
        windows = {name: torch.as_tensor(v) for name, v in chunk.samples().windows.items()}
        report, kl, units = model(windows)
        mean, deviation = (
            moment.reshape(2, -1, *schema.forecast_shape).numpy()
            for moment in (report.mean, report.deviation)
        )
        outputs["prediction"][ends], outputs["baseline"][ends] = mean
        outputs["scale"][ends], outputs["kl"][ends], ready[ends] = deviation[0], kl.numpy(), True
        if "distribution" in outputs:
            outputs["distribution"][ends] = report.distribution.numpy()
        following = torch.as_tensor(targets[np.minimum(ends + 1, rows - 1)])
        memory = report.distribution[:, :, 0].flatten(1)
        next_gain[ends] = model.likelihood.gain(memory, following, units).numpy()

    # A forecast is scored one step later, if the stream goes on unbroken.
    streams = {role: recording.values[role] for role in schema.signals}
    scored = Windows.of(replace(recording, values=streams), schema.history + 1, horizon=0).ends
    scored = scored[ready[scored - 1]]
    outputs["gain"][scored] = next_gain[scored - 1]
    if "distribution" in outputs:
        outputs["last_distribution"][scored] = outputs["distribution"][scored - 1, 0, 0]
    return Step.of(info, outputs, targets)

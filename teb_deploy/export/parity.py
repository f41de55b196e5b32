"""Comparing an exported file with PyTorch before anyone relies on it."""

import numpy as np
import torch

from teb_deploy.answers.left_out import LeftOutFunction, gains
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.export.step import StepModule
from teb_deploy.export.table_step import TableStep
from teb_deploy.runtime.comparison import (
    TOLERANCES,
    answers_beside_formulas,
    difference,
    probe,
    probe_extras,
    stepped,
)
from teb_deploy.runtime.engine import Engines
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import ModelInfo
from teb_deploy.train.table.scoring import left_out_function

BATCH_SIZES = (1, 2, 17)
_COMPARED_TICKS = 24


@torch.no_grad()
def check_parity(
    step: StepModule | TableStep, engines: Engines, left_out: LeftOutFunction | None
) -> float:
    """Run both from a fresh state, past a missing value. Returns the largest difference."""
    info, rng, worst = engines.info, np.random.default_rng(0), 0.0
    for batch in BATCH_SIZES:
        # One batch of a table shows a whole history, and the others a stream's start.
        is_long = batch == BATCH_SIZES[1] or (batch > 1 and not isinstance(step, TableStep))
        lead_in = info.schema.history if is_long else 0
        streams = probe(info, lead_in + _COMPARED_TICKS, batch, rng)
        streams["target"][-_COMPARED_TICKS // 2, -1] = np.nan
        extras, engine = probe_extras(info, batch, rng).numbers, engines(batch)
        ticks = [
            dict(zip(streams, t, strict=True)) | extras for t in zip(*streams.values(), strict=True)
        ]
        found = [stepped(engine, inputs) for inputs in ticks]
        for name, wanted in _in_pytorch(step, streams, extras, Ports.of(info.bare)).items():
            ours = [outputs[name] for outputs in found[-len(wanted) :]]
            worst = max(worst, _checked(name, np.stack(ours), wanted, info, batch))
        if isinstance(step, TableStep) and step.by_source and left_out:
            by_source, wanted = (
                gains(function, info, found[-1]["last_context"], ticks[-1]["target"])
                for function in (left_out, left_out_function(step.by_source))
            )
            worst = max(worst, _checked("gain", by_source, wanted, info, batch))
        for each in (engine, engines(batch)):  # The second is fresh, and so not ready.
            for name, answer, wanted in answers_beside_formulas(each, ticks[-1], left_out):
                worst = max(worst, _checked(name, answer, wanted, info, batch))
    return worst


def _checked(name: str, found: Array, wanted: Array, info: ModelInfo, batch: int) -> float:
    gap = difference(name, found, wanted, info)
    if not gap <= TOLERANCES[name]:
        raise TebError(
            f"The exported {name} differs from the model's by {gap:.2g} in a batch of {batch}, so "
            "no file was written.",
            "Please report this as a bug.",
        )
    return gap


def _in_pytorch(
    step: StepModule | TableStep, streams: dict[str, Array], extras: dict[str, Array], ports: Ports
) -> dict[str, Array]:
    """Each output at the last ticks: (ticks, batch, ...).

    A table's come from the path that training took, so that is checked as well as the file.
    """
    steps, batch = streams["target"].shape[:2]
    if isinstance(step, TableStep):
        inputs = streams | {name: np.stack([values] * steps) for name, values in extras.items()}
        by_stream = {name: torch.tensor(values.swapaxes(0, 1)) for name, values in inputs.items()}
        results = step.at_once(by_stream, _COMPARED_TICKS)
        return {
            n: each.numpy().swapaxes(0, 1) for n, each in zip(ports.outputs, results, strict=True)
        }
    state, ticks = ports.state.zeros(batch), []
    for tick in zip(*streams.values(), strict=True):
        results = step(*map(torch.tensor, (*tick, state, *extras.values())))
        outputs = {n: each.numpy() for n, each in zip(ports.graph_outputs, results, strict=True)}
        state = outputs.pop("next_state")
        ticks.append(outputs)
    return {name: np.stack([each[name] for each in ticks]) for name in ports.outputs}

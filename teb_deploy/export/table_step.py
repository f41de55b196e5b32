"""One tick of a table's stream as a pure function. `step` has the same for all other models."""

import torch
from torch import Tensor, nn

from teb_deploy.export.step import Results, with_state
from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.memory import Past
from teb_deploy.nn.table.model import TableModel
from teb_deploy.nn.table.recall import Recall, RecordingRecall, StreamRecall
from teb_deploy.schema import Schema
from teb_deploy.train.table.folds import IN_THE_FILE


class TableStep(nn.Module):
    """The function that docs/formats.md describes, from a tick's inputs and a state to results.

    The state holds the model's memory, and then the last forecast and whether that was ready.
    """

    def __init__(self, model: TableModel, schema: Schema) -> None:
        super().__init__()
        self.model, self.schema = model.with_members(IN_THE_FILE), schema
        self.parts = [*model.memory.state_sizes, model.likelihood.memory_size + 1]
        self.state_size = sum(self.parts)
        self.last = constant([1])
        self.results = Results(schema, model.likelihood)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        schema = self.schema
        inputs = dict(zip((*schema.signals, "state", *schema.extras), arguments, strict=True))
        recall = StreamRecall(list(inputs["state"].split(self.parts, 1)))
        results = self._results(self.model.memory(inputs, recall), recall)
        return with_state(results, torch.cat(recall.next_parts, 1))

    def at_once(self, inputs: dict[str, Tensor], ticks: int) -> list[Tensor]:
        """The results of the last `ticks` of fresh streams, worked out as in training.

        The inputs are (streams, steps, ...), and so are the results, which lack the state.
        """
        streams, steps = inputs["target"].shape[:2]
        step = torch.arange(steps).repeat(streams)
        rows = {name: values.flatten(0, 1) for name, values in inputs.items()}
        past = self.model.memory(rows, RecordingRecall(step == 0))
        # One more is forecast, for the sake of the first one's gain.
        kept = (step >= steps - ticks - 1).nonzero()[:, 0]
        results = self._results(past.take(kept), RecordingRecall(step[kept] == 0))
        return [each.unflatten(0, (streams, -1))[:, -ticks:] for each in results]

    def _results(self, past: Past, recall: Recall) -> list[Tensor]:
        likelihood, target = self.model.likelihood, past.roles["target"]
        report, kl = self.model(past)
        ready = past.is_ready[:, None]
        first_lead = torch.where(ready, report.distribution[:, :, 0].flatten(1), 0)
        kept = recall.window(torch.cat([first_lead, ready.double()], 1), 2).at(self.last)[:, 0]
        memory, was_ready = kept.split([likelihood.memory_size, 1], 1)

        # A forecast is scored if the stream goes on from it, and every target has a value.
        goes_on = target.is_known(self.last)[:, 0].double()
        scored = (was_ready * target.is_present * goes_on).amin(1, keepdim=True) > 0
        gain = likelihood.gain(memory, target.newest()[:, 0], None)
        return self.results(report, kl, gain, memory, ready, scored)

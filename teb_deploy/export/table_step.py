"""One tick of a table's stream as a pure function. `step` has the same for all other models."""

import torch
from torch import Tensor, nn

from teb_deploy.export.step import Results, with_state
from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.by_source import BySource, packed
from teb_deploy.nn.table.model import Context, TableModel
from teb_deploy.nn.table.output import Placed
from teb_deploy.nn.table.past import Past
from teb_deploy.nn.table.recall import Recall, RecordingRecall, StreamRecall
from teb_deploy.nn.table.tracking import Judgement
from teb_deploy.schema import Schema
from teb_deploy.train.table.rows.folds import IN_THE_FILE
from teb_deploy.train.table.scoring import judge


class TableStep(nn.Module):
    """The function that docs/formats.md describes, from a tick's inputs and a state to results.

    The state holds the model's memory, that of its trackers, and the last forecasts. With several
    sources, it holds the last context too.
    """

    def __init__(self, model: TableModel, schema: Schema) -> None:
        super().__init__()
        self.model, self.schema = model.with_members(IN_THE_FILE), schema
        last_forecasts = model.likelihood.memory_size
        self.parts = [*model.memory.state_sizes, *model.trackers.state_sizes, last_forecasts]
        self.by_source = BySource(self.model) if model.left_out else None
        self.context_size = self.by_source.context_size if self.by_source else 0
        self.parts += [self.context_size] if self.context_size else []
        self.state_size = sum(self.parts)
        self.last = constant([1])
        self.results = Results(schema, model.likelihood)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        schema = self.schema
        inputs = dict(zip((*schema.signals, "state", *schema.extras), arguments, strict=True))
        recall = StreamRecall(list(inputs["state"].split(self.parts, 1)))
        past = self.model.memory(inputs, recall)
        context = self.model.context(past)
        stages, kl = self.model.stages(context)
        judgement = self.model.trackers(self.model.seen(past, stages), recall)
        results = self._results(past, context, stages, kl, judgement, recall)
        return with_state(results, torch.cat(recall.next_parts, 1))

    def at_once(self, inputs: dict[str, Tensor], ticks: int) -> list[Tensor]:
        """The results of the last `ticks` of fresh streams, worked out as in training.

        The inputs are (streams, steps, ...), and so are the results, which lack the state.
        """
        streams, steps = inputs["target"].shape[:2]
        step = torch.arange(steps).repeat(streams)
        rows = {name: values.flatten(0, 1) for name, values in inputs.items()}
        past = self.model.memory(rows, RecordingRecall(step == 0))
        # One more is forecast, for the sake of the first one's last distribution.
        kept = (step >= steps - ticks - 1).nonzero()[:, 0]
        judgement, past = judge(self.model, past, step == 0).take(kept), past.take(kept)
        recall = RecordingRecall(step[kept] == 0)
        context = self.model.context(past)
        results = self._results(past, context, *self.model.stages(context), judgement, recall)
        return [each.unflatten(0, (streams, -1))[:, -ticks:] for each in results]

    def _results(
        self,
        past: Past,
        context: Context,
        stages: Placed,
        kl: Tensor,
        judgement: Judgement,
        recall: Recall,
    ) -> list[Tensor]:
        ready, was_ready = past.is_ready[:, None], judgement.was_ready
        report, of_stages = self.model.tracked(stages, judgement)
        first_leads = torch.cat([report.distribution[:, 0, 0], of_stages[:, 0, 0]], 1)
        kept = recall.window(torch.where(ready, first_leads, 0), 2).at(self.last)[:, 0]
        last_forecast, last_stage = kept.split(self.results.forecast_size, 1)

        # A forecast is scored if every target has a value. An absurd one has only its surprise.
        is_rejected = past.is_rejected.double()
        is_present = past.roles["target"].is_present
        has_value = is_present + is_rejected.index_select(1, self.model.memory.targets)
        scored, has_gain = (
            (was_ready * each).amin(1, keepdim=True) > 0 for each in (has_value, is_present)
        )
        unready, unscored, no_gain = map(self.results.nan_unless, (ready, scored, has_gain))
        gain = judgement.gain + no_gain[:, 0]
        results = self.results(report, kl, gain, last_forecast, ready, scored)
        of_stages, last_stage = of_stages + unready[..., None, None], last_stage + unscored
        misses = judgement.misses + no_gain[..., None]
        results += [of_stages, last_stage, is_rejected, misses]
        if self.by_source:
            numbers = packed(context.for_stages())
            last = recall.window(torch.where(ready, numbers, 0), 2).at(self.last)[:, 0]
            results += [numbers + unready, last + no_gain]
        return results

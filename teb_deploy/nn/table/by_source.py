"""A step's second function, which only those who ask about each source have to run.

The step hands out its *context*: all that its stages read, as one row of numbers. From that, this
function gives the trained stages' forecast with any one source left out.
"""

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant, map_tensors, tensors_in
from teb_deploy.nn.table.members import at_leads
from teb_deploy.nn.table.model import Context, TableModel
from teb_deploy.nn.table.output import Placed, averaged
from teb_deploy.nn.table.recall import RecordingRecall


def packed(context: Context) -> Tensor:
    """(batch, numbers), in float64."""
    # Units that all the streams share are repeated for each by adding zeros, since the exported
    # graph must not ask for the size of its batch.
    zeros = 0 * context.features.blind.anchor.last[:, 0, :1]
    parts = (each.flatten(1).double() for each in tensors_in(context))
    return torch.cat([part + zeros if part.shape[0] == 1 else part for part in parts], 1)


class BySource(nn.Module):
    def __init__(self, model: TableModel) -> None:
        super().__init__()
        self.model, self.first_lead = model, constant([0])
        self.example = _example_context(model)
        self.sizes = [each[0].numel() for each in tensors_in(self.example)]
        self.context_size = sum(self.sizes)

    def forward(self, context: Tensor, omitted: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """docs/formats.md describes the results. `target` is the outcome at the first lead."""
        output, unpacked = self.model.control.output, self._unpacked(context)
        placed, unit = self._forecast(unpacked, omitted, None)
        mean, deviation, distribution = output.report(placed)
        prediction, scale = (
            each[0].unflatten(1, (output.horizon, -1)) for each in (mean, deviation)
        )
        if output.horizon > 1:
            # The alarms read only the scores, and their graph is then spared the later leads.
            placed, unit = self._forecast(unpacked, omitted, self.first_lead)
        log_likelihood = output.log_prob(placed, target[:, None])[0, :, 0].sum(1)
        miss = output.misses(placed, target[:, None], unit)[0, :, 0]
        return prediction, scale, distribution[:, 0], log_likelihood, miss

    def _forecast(
        self, context: Context, omitted: Tensor, leads: Tensor | None
    ) -> tuple[Placed, Tensor]:
        """At these `leads`, or at all; and the length of the control's, in the data's units."""
        model, output, (features, for_blanks) = self.model, self.model.control.output, context
        assert model.left_out is not None
        unmended, baseline = model.unmended(features, omitted, leads)
        draft, share = averaged(model.left_out.finish(unmended, output)), unmended.share

        # Blanks widen this forecast as they do the two trained stages, by its share of each.
        with_source, without = at_leads(for_blanks.transpose(0, 1), leads).split(1)
        for_blanks = torch.lerp(with_source, without, share.mean(0, keepdim=True))
        draft = draft._replace(raw=output.spread_out(draft.raw, for_blanks))
        anchor = features.blind.anchor
        return Placed.of(draft, anchor), baseline.length.mean(0, keepdim=True) * anchor.spread

    def _unpacked(self, context: Tensor) -> Context:
        parts = iter(context.split(self.sizes, 1))
        return map_tensors(
            lambda like: next(parts).reshape(-1, *like.shape[1:]).to(like.dtype), self.example
        )


@torch.no_grad()
def _example_context(model: TableModel) -> Context:
    """That of one row of zeros, which shows the shape and the type of each part."""
    schema = model.memory.schema
    signals = schema.signals | schema.extras
    row = {name: torch.zeros(1, *each.shape, dtype=torch.float64) for name, each in signals.items()}
    return model.context(model.memory(row, RecordingRecall(torch.tensor([True])))).for_stages()

"""Two trackers, which judge a running model by its latest forecasts and adjust the next.

One is its *trust* in each trained stage over the prior. On rows that are unlike the training ones,
a stage does worse than the prior, and the forecast falls back on that. The other widens or narrows
the forecast until its outcomes lie as far out as it says.

Neither reads its own result, so each is a running sum that forgets. The forecast with the source
and the baseline have trackers of their own, so nothing of a source reaches the baseline.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import UNBOUNDED, constant
from teb_deploy.nn.table.members import interpolation
from teb_deploy.nn.table.memory import SPANS
from teb_deploy.nn.table.output import CONTROL, PRIOR, TRAINED, Output, Placed
from teb_deploy.nn.table.recall import Recall
from teb_deploy.schema import Schema

_TRUST_SPAN, _SPREAD_SPAN = SPANS[-1], 48
"""In rows. Trust did as well with half or twice its memory. A band that is corrected more slowly
holds its level on fewer series, and one that is corrected faster forecasts worse."""
_FARTHEST_LEAD = 24
"""The first lead is judged, and the last, or else this one. Its forecasts wait in the state."""

_LOG_ODDS_PER_NAT, _FIRST_LOG_ODDS = 12.0, 0.7
"""Trust starts at 67%, and is under 10% once a stage trails the prior by 0.25 nats a step."""
_LOG_ODDS_PER_STRANGENESS = 4.0
"""A target that lies twice as far out as in training brings trust from 67% to 11% at once."""
_MOST_NATS = 5.0
"""What one row counts for at most, so that an outlier moves the log odds by about 1."""

_USUAL_REMOTENESS, _MOST_REMOTENESS = 1.37, 5.0
"""An outcome's remoteness is the size of the log odds of its rank. The first is the mean for a
sound forecast, with each cut off at the second. So one wild value widens a band by 5%."""
_ASSUMED_SHARE = 0.15
"""The weight of the belief that the forecast is sound, beside that of a full memory."""
_MOST_WIDENING = 0.9
"""As a logarithm, either way. Errors of over 2.5 times the spread stay surprising."""


class Seen(NamedTuple):
    """What the trackers are told on each row."""

    stages: Placed
    """With the source, without it, and by the prior, at the leads that are judged."""
    is_ready: Tensor
    """(batch, 2): whether the first two have enough for a forecast."""
    outcome: Tensor
    has_outcome: Tensor
    strangeness: Tensor
    """These three are (batch, 1, targets). `Screened` explains the last."""


class Judgement(NamedTuple):
    trust: Tensor
    widening: Tensor
    """These two are (2, batch, judged leads, targets), with the source first."""
    gain: Tensor
    """(batch,): the last forecast's, from one stage to the other."""
    was_ready: Tensor
    """(batch, 1): whether there was a last forecast."""
    misses: Tensor
    """(batch, 2, targets): by how much each stage's last forecast missed; see `Output.misses`."""

    def take(self, rows: Tensor) -> "Judgement":
        by_variant = self.trust[:, rows], self.widening[:, rows]
        return Judgement(*by_variant, self.gain[rows], self.was_ready[rows], self.misses[rows])


class Trackers(nn.Module):
    def __init__(self, schema: Schema, output: Output) -> None:
        super().__init__()
        self.output, self.targets = output, schema.target.size
        self.delays = sorted({1, min(schema.horizon, _FARTHEST_LEAD)})
        self.leads, self.waits = constant([each - 1 for each in self.delays]), constant(self.delays)
        between = interpolation([delay - 1 for delay in self.delays], schema.horizon)
        self.to_all_leads = constant(between, torch.float64)
        rates = (1 / _TRUST_SPAN, 1 / _SPREAD_SPAN, 1)
        self.trust_rate, self.spread_rate, self.one = (constant(n, torch.float64) for n in rates)

    @property
    def state_sizes(self) -> list[int]:
        """Of what `forward` asks a `Recall` for, in that order."""
        stages = [delay * (3 * self.output.placed_size + 2) for delay in self.delays]
        trusts = [delay * 2 * self.targets for delay in self.delays]
        one_sum = 2 * len(self.delays) * self.targets
        return [*stages, 1, 3 * one_sum, *trusts, 2 * one_sum]

    def forward(self, seen: Seen, recall: Recall) -> Judgement:
        due, was_ready = self._due_forecasts(seen, recall)
        counts, outcome = (
            was_ready * seen.has_outcome,
            torch.cat([seen.outcome] * len(self.delays), 1),
        )

        log_prob = self.output.log_prob(due, outcome)
        log_odds = self._log_odds_of_trust(log_prob, due.length[PRIOR], counts, recall)
        trust = (log_odds - _LOG_ODDS_PER_STRANGENESS * seen.strangeness).sigmoid()

        trust_then = self._due(trust.permute(1, 2, 0, 3).flatten(2), recall)
        trust_then = trust_then.unflatten(2, (2, self.targets)).permute(2, 0, 1, 3)
        widening = self._widening(self._blended(due, trust_then), outcome, counts, recall)
        gain = (log_prob[0] - log_prob[1])[:, 0].sum(1)
        misses = self.output.misses(due, outcome, due.length[CONTROL])[TRAINED, :, 0]
        return Judgement(trust, widening, gain, was_ready[0, :, 0], misses.transpose(0, 1))

    def adjusted(self, stages: Placed, judgement: Judgement) -> Placed:
        """From the three stages at every lead to the forecast and its baseline."""
        trust, widening = judgement.trust, judgement.widening
        if len(self.delays) > 1:
            trust, widening = self.to_all_leads @ trust, self.to_all_leads @ widening
        blended = self._blended(stages, trust)
        return blended._replace(raw=self.output.spread_out(blended.raw, widening.float()))

    def _due_forecasts(self, seen: Seen, recall: Recall) -> tuple[Placed, Tensor]:
        """Those that were made for this row, and 1 where there was one: (2, batch, leads, 1)."""
        packed = self.output.packed(seen.stages)
        # A prior from elsewhere may give NaN, which would stay in the running sums for good.
        is_finite = packed.abs().sum(2, keepdim=True) < UNBOUNDED
        is_ready = (seen.is_ready[:, None] & is_finite).double()
        waiting = torch.where(is_finite, torch.cat([packed, is_ready], 2), 0)
        packed, was_ready = self._due(waiting, recall).split([3 * self.output.placed_size, 2], 2)
        # Rows are counted, since a forecast from before the stream's start is not for this row.
        ones = 0 * is_ready[:, 0, :1] + 1  # One for each stream, without asking for a shape.
        rows = recall.running(self.one, ones, most=self.delays[-1] + 1)
        was_ready = (was_ready * (rows > self.waits.double()).double()[..., None]).permute(2, 0, 1)
        # Any forecast that can be scored stands in for one that is lacking.
        due = self.output.unpacked(torch.where(was_ready[1, ..., None] > 0, packed, 1))
        return due, was_ready[..., None]

    def _log_odds_of_trust(
        self, log_prob: Tensor, length: Tensor, counts: Tensor, recall: Recall
    ) -> Tensor:
        """A row weighs as the prior's spread, or a calm month would outvote a flood."""
        lead_over_prior = (log_prob[TRAINED] - log_prob[PRIOR]).clamp(-_MOST_NATS, _MOST_NATS)
        weight = length * counts
        terms = torch.cat([lead_over_prior * weight, weight, counts])
        lead, weight, share = _running_means(terms, self.trust_rate, recall).split(2)
        return _FIRST_LOG_ODDS + _LOG_ODDS_PER_NAT * share * lead / weight.clamp(min=1 / UNBOUNDED)

    def _widening(self, blended: Placed, outcome: Tensor, counts: Tensor, recall: Recall) -> Tensor:
        remoteness, tells = self.output.remoteness(blended, outcome)
        remoteness = remoteness.clamp(max=_MOST_REMOTENESS) / _USUAL_REMOTENESS
        terms = torch.cat([remoteness * tells * counts, tells * counts])
        means = _running_means(terms, self.spread_rate, recall) + _ASSUMED_SHARE
        found, expected = means.split(2)
        return (found / expected).log().clamp(-_MOST_WIDENING, _MOST_WIDENING)

    def _blended(self, stages: Placed, trust: Tensor) -> Placed:
        """The parameters are mixed, and not the distributions, so a blend has the usual layout."""

        def mixed(values: Tensor, share: Tensor) -> Tensor:
            return values[PRIOR] + share * (values[TRAINED] - values[PRIOR])

        return Placed(
            origin=mixed(stages.origin, trust),
            length=mixed(stages.length.log(), trust).exp(),
            floor=stages.floor[TRAINED],
            raw=mixed(stages.raw, self.output.for_each_raw(trust.float())),
        )

    def _due(self, values: Tensor, recall: Recall) -> Tensor:
        """Of (batch, judged leads, size), each as it was on the row that forecast this one."""
        by_lead = zip(values.unbind(1), self.delays, self.waits.split(1), strict=True)
        return torch.cat([recall.window(v, delay + 1).at(wait) for v, delay, wait in by_lead], 1)


def _running_means(terms: Tensor, rate: Tensor, recall: Recall) -> Tensor:
    """Of (terms, batch, judged leads, targets). A row that does not count adds 0."""
    return recall.running(1 - rate, rate * terms.transpose(0, 1)).transpose(0, 1)

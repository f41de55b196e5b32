"""Keeps a wild target that came only once out of the later seasons.

It counts while it is recent, since it may be a flood or a new level. After that a guess stands in,
or it would be forecast to return. One that did return a period later, as the load of a new nightly
job does, is kept.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.past import Columns
from teb_deploy.nn.table.recall import Recall, with_guesses
from teb_deploy.nn.table.screening import SPAN
from teb_deploy.schema import Schema

SPIKE_KEPT = 2 * SPAN
"""Rows for which a wild target is remembered as it came. By then a new level has been believed."""


class Spikes(nn.Module):
    """`periods` are those after which a wild target may return."""

    def __init__(self, schema: Schema, periods: Sequence[int]) -> None:
        super().__init__()
        self.history = schema.history
        periods = sorted({period for period in periods if period < schema.history})
        self.periods = constant(periods) if periods else None
        self.rows_read = max([SPIKE_KEPT, *(period + 1 for period in periods)])
        """How many of the target's latest rows must be remembered with their spikes still in."""
        self.state_sizes = [schema.target.size, (schema.history - 1) * schema.target.size]

    def forward(self, target: Columns, is_wild: Tensor, carry: Tensor, recall: Recall) -> Columns:
        """`target` with a window of the whole history. `carry` is as in `Memory`."""
        newest, mean = target.newest(), target.means[:, -1:]
        # Nothing came before a column's first value, from which another could be guessed.
        is_spike = is_wild & (target.rows >= 2)
        if self.periods is not None:
            # The value of a period ago was such a peak too if it lay nearer to this one than to
            # the mean.
            earlier = target.window.at(self.periods)
            was_peak = (newest - earlier).abs() < (earlier - mean).abs()
            has_returned = (was_peak & target.is_known(self.periods)).double().amax(1) > 0
            is_spike = is_spike & ~has_returned
        is_guessed = 1 - target.is_present * (~is_spike).double()
        without_spikes = with_guesses(recall, newest[:, 0], is_guessed, carry, mean[:, 0])
        older = recall.window(without_spikes, self.history)
        return replace(target, window=target.window.revised(older, SPIKE_KEPT))

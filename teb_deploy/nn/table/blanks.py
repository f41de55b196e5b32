"""A forecast that rests on filled-in blanks is widened by as much as those guesses may be wrong."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.past import Doubts
from teb_deploy.schema import Schema


class BlankWidening(nn.Module):
    """Each guess adds to the forecast's variance, in proportion to the guess's own."""

    def __init__(self, schema: Schema, lags: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.lags = schema.forecast_shape, constant(lags)
        columns = sum(signal.size for signal in schema.signals.values())
        outputs = schema.horizon * schema.target.size
        self.added = nn.Buffer(torch.zeros(2, len(lags) * columns, outputs))
        """With the source and then without: for each lag and column, the share that is added."""

    def doubts(self, doubts: Doubts) -> Tensor:
        """(batch, lags × columns), which is 0 for a value that was measured."""
        has_started = doubts.rows[:, None] > self.lags[:, None].double()
        return (doubts.window.at(self.lags) * has_started.double()).flatten(1).float()

    def forward(self, doubts: Doubts) -> Tensor:
        """The logarithm of a factor on the spread: (2, batch, horizon, targets)."""
        variance = 1 + self.doubts(doubts) @ self.added
        return (variance.log() / 2).unflatten(2, self.shape)

"""A stream's past, as `memory` hands it to the networks."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.table.recall import Window


@dataclass(frozen=True)
class Columns:
    """What is remembered of one role's columns. They lie along the last axis of each tensor."""

    window: Window
    means: Tensor
    """(batch, spans, columns): the running means of the values that were present."""
    shares: Tensor
    """(batch, spans, columns): for each mean, the share of its rows that had a value."""
    is_present: Tensor
    """(batch, columns): 1 where the newest row has a value, and 0 where it is blank."""
    rows: Tensor
    """(batch, columns): how many rows of the window have come since the column started."""

    def newest(self) -> Tensor:
        """(batch, 1, columns)."""
        return self.window.at(self.rows.new_zeros(1, dtype=torch.int64))

    def is_known(self, lags: Tensor) -> Tensor:
        """(batch, lags, columns): whether the column had started by then."""
        return self.rows[:, None] > lags[:, None].double()

    def select(self, positions: Tensor) -> Self:
        """Some of the columns."""
        tensors = {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}
        window = self.window._replace(values=self.window.values.index_select(-1, positions))
        chosen = {name: each.index_select(-1, positions) for name, each in tensors.items()}
        return replace(self, window=window, **chosen)


class Doubts(NamedTuple):
    """How unsure the recent values of all the columns are."""

    window: Window
    """The variance of each one's error, over that of a single blank. A measurement has 0."""
    rows: Tensor
    """As in `Columns`."""


class Past(NamedTuple):
    """All that a forecast may rest on, in the data's units."""

    roles: dict[str, Columns]
    step_sizes: Tensor
    """(batch, spans, targets): running sums of the target's absolute steps, over their spans."""
    doubts: Doubts
    extras: Inputs
    """Those of `Schema.extras`, with zeros for what is unknown."""
    is_ready: Tensor
    """(batch,): whether there is enough for a forecast."""
    has_baseline: Tensor
    """The same, whatever the sources do."""
    is_rejected: Tensor
    """(batch, all columns): whether the newest row's value is wild or impossible."""
    strangeness: Tensor
    """(batch, targets); see `Screened`."""

    def take(self, rows: Tensor) -> "Past":
        """Some of a recording's rows."""
        roles = {}
        for role, own in self.roles.items():
            tensors = own.means, own.shares, own.is_present, own.rows
            roles[role] = Columns(own.window.take(rows), *(each[rows] for each in tensors))
        extras = {name: values[rows] for name, values in self.extras.items()}
        doubts = Doubts(self.doubts.window.take(rows), self.doubts.rows[rows])
        others = self.is_ready, self.has_baseline, self.is_rejected, self.strangeness
        return Past(roles, self.step_sizes[rows], doubts, extras, *(each[rows] for each in others))

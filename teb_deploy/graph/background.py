"""What a regression is given beside its terms, so that no source is credited with it."""

from collections.abc import Sequence

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import short_series
from teb_deploy.graph.channels import Channels, finer_channels
from teb_deploy.graph.cycles import steps_of, waves_of
from teb_deploy.graph.screening import NEAR_DELAYS
from teb_deploy.graph.terms import Term

_ROWS_PER_COLUMN = 8
"""Each column costs a row's worth of evidence. The waves, and the faint lags, stop at this."""
_SLOW_SPANS = (12, 20, 32, 64, 128)
"""Rows. Running means over these follow a memory that fades slowly past the near delays."""
_SIZE_SPANS = (1, 2, 4, 8, 16, 32, 64, 128)
"""The same for the size of the errors, which comes in bursts of any length."""
_STRETCHES = 50
"""A source is tested beside its own running mean over one of so many stretches of the record. What
is left then has as many unrelated pieces, even if the source wanders as a price does."""


class Background:
    def __init__(self, recording: Recording, channels: Channels) -> None:
        self.channels = channels
        self.given = recording.layout.given.names if recording.layout.given else ()
        self._recording, self._finer = recording, dict[str, Array]()
        steps = steps_of(recording)
        waves = waves_of(recording, channels, most=len(recording) // _ROWS_PER_COLUMN)
        self.clockwork = np.column_stack([np.ones(len(steps)), steps / max(steps.max(), 1), waves])
        # Sites that share their weather err together, so their rows of one step count as one.
        # Short series, such as trials, are taken to be unrelated.
        self.blocks = np.arange(len(steps)) if short_series(recording) else steps
        self.stretch = max(len(np.unique(self.blocks)) // _STRETCHES, 2)

    def for_mean(self, target: str) -> Array:
        """A constant, a trend, the waves, and the target's running means and finer rows."""
        own = self.channels.filled[:, self.channels.of_column(target)]
        means = [self.channels.running_mean(own, span) for span in _SLOW_SPANS]
        return np.hstack([self.clockwork, *means, self.finer_rows(target)])

    def for_spread(self, target: str, sizes: Array) -> Array:
        """Also the running means of the errors' sizes, which have a mean of 1."""
        known = np.nan_to_num(sizes, nan=1)[:, None]
        means = [self.channels.running_mean(known, span) for span in _SIZE_SPANS]
        return np.hstack([self.for_mean(target), *means])

    def faint_lags(self, target: str, terms: Sequence[Term], rows: int) -> Array:
        """The recent past of the target, of the given columns and of whatever acts.

        Many lags that are each too faint to be chosen would add up in a column that echoes them.
        """
        channels = self.channels
        known = [channel for name in (target, *self.given) for channel in channels.of_column(name)]
        read = list(dict.fromkeys([*known, *(lag.channel for term in terms for lag in term.lags)]))
        values = channels.filled[:, read]
        near = [values[channels.earlier_rows(delay)] for delay in range(1, NEAR_DELAYS + 1)]
        slow = [channels.running_mean(values, span) for span in _SLOW_SPANS]
        others = dict.fromkeys(channels.columns[channel] for channel in read)
        finer = [self.finer_rows(name) for name in others if name and name != target]
        return np.hstack([*finer, *near, *slow])[:, : rows // _ROWS_PER_COLUMN]

    def finer_rows(self, name: str) -> Array:
        """What a grid has lost of a column, up to the row before. An echo of it could tell that."""
        if name not in self._finer:
            column = next(each for each in self._recording.layout.columns if each.name == name)
            self._finer[name] = finer_channels(column, self._recording)[
                self.channels.earlier_rows(1)
            ]
        return self._finer[name]

    def slow_part(self, columns: Array, is_known: Array) -> Array:
        """The running mean of a term's columns, over the earlier rows on which they are known."""
        weights = is_known[:, None].astype(float)
        total = self.channels.running_mean(columns * weights, self.stretch)
        share_known = self.channels.running_mean(weights, self.stretch)
        return total / np.where(share_known > 0, share_known, 1)

"""What a stream remembers: its latest rows with blanks and old spikes filled in, and some sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.layers import UNBOUNDED, constant
from teb_deploy.nn.table.recall import Recall, Window, running_mean
from teb_deploy.nn.table.screening import SPAN, Plausibility, Presence, Screened
from teb_deploy.schema import LONGEST_BLANK, Schema, Signal

SPANS = (4, 16, 64)
"""The time constants of the running sums, in rows."""
FORGOTTEN_AFTER = 18 * SPANS[-1]
"""Rows. By then a value weighs under a millionth of what it did, even in the trackers, which sum
forecasts that rest on these sums."""
_SHARE_WHEN_LOST = (1 - 1 / SPANS[0]) ** (LONGEST_BLANK + 0.5)
"""What is left of the quickest mean's share once a column has been blank for too long."""
_WILD_KEPT = 2 * SPAN
"""Rows for which a wild target is remembered as it came. By then a new level has been believed."""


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


class Turns(nn.Module):
    """Takes each difference between two angles the shorter way round. Other columns pass."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.has_angles = any(column.turn for column in signal.columns)
        turns = [c.turn[1] - c.turn[0] if c.turn else UNBOUNDED for c in signal.columns]
        self.turn = constant(turns, torch.float64)

    def forward(self, differences: Tensor) -> Tensor:
        if not self.has_angles:
            return differences
        return differences - self.turn * (differences / self.turn + 0.5).float().floor().double()


class Spikes(nn.Module):
    """Keeps a wild target that came only once out of the later seasons.

    It counts while it is recent, since it may be a flood or a new level. After that a guess stands
    in, or it would be forecast to return. One that did return a period later, as the load of a new
    nightly job does, is kept.
    """

    def __init__(self, schema: Schema, periods: Sequence[int]) -> None:
        super().__init__()
        self.history = schema.history
        periods = sorted({period for period in periods if period < schema.history})
        self.periods = constant(periods) if periods else None
        self.rows_read = max([_WILD_KEPT, *(period + 1 for period in periods)])
        """Of the target as it came."""
        self.state_sizes = [schema.target.size, (schema.history - 1) * schema.target.size]

    def forward(self, target: Columns, is_wild: Tensor, carry: Tensor, recall: Recall) -> Columns:
        """`target` with a window of the whole history. `carry` is as in `Memory`."""
        newest, mean = target.newest(), target.means[:, -1:]
        # Nothing came before a column's first value, from which another could be guessed.
        is_spike = is_wild & (target.rows >= 2)
        if self.periods is not None:
            earlier = target.window.at(self.periods)
            was_as_far = (newest - earlier).abs() < (earlier - mean).abs()
            has_returned = (was_as_far & target.is_known(self.periods)).double().amax(1) > 0
            is_spike = is_spike & ~has_returned
        is_guessed = 1 - target.is_present * (~is_spike).double()
        tame = _filled(newest[:, 0], is_guessed, carry, mean[:, 0], recall)
        older = recall.window(tame, self.history)
        return replace(target, window=target.window.revised(older, _WILD_KEPT))


class Memory(nn.Module):
    """From rows to their `Past`. `periods` are those that the target has, or may have."""

    def __init__(self, schema: Schema, periods: Sequence[int] = ()) -> None:
        super().__init__()
        assert schema.recent is not None
        self.schema = schema
        self.sizes = [signal.size for signal in schema.signals.values()]
        columns = schema.columns
        self.presence, self.turns = Presence(Signal.of(*columns)), Turns(schema.target)
        self.presence_ahead = Presence(schema.extras["ahead"]) if schema.ahead_columns else None
        self.lengths = {"source": schema.recent, "target": max(schema.history, 2)}
        self.lengths["given"] = schema.history
        self.longest = max(self.lengths.values())
        self.spikes = Spikes(schema, periods) if schema.history > _WILD_KEPT else None
        if self.spikes:
            self.lengths["target"] = self.spikes.rows_read

        self.rates = constant([[1 / span] for span in SPANS], torch.float64)
        self.lag_one = constant([1])
        self.carry = nn.Buffer(torch.ones(len(columns), dtype=torch.float64))
        """The share of its last value that a blank keeps. The rest comes from the slowest mean."""
        self.plausibility = Plausibility(len(columns), len(schema.known_series))
        self.wild_doubt = nn.Buffer(torch.zeros(len(columns), dtype=torch.float64))
        """A wild value may be true, so it is up to this many times as unsure as a blank."""
        signals = schema.signals.items()
        self.is_target = constant([role == "target" for role, s in signals for _ in s.columns])
        first_target = schema.source.size if schema.source else 0
        self.targets = constant(range(first_target, first_target + schema.target.size))

    @property
    def state_sizes(self) -> list[int]:
        """Of what `forward` asks a `Recall` for, in that order."""
        columns, signals = sum(self.sizes), self.schema.signals
        windows = [(self.lengths[role] - 1) * signal.size for role, signal in signals.items()]
        of_spikes = self.spikes.state_sizes if self.spikes else []
        of_screening, of_means = [columns] * 2, [len(SPANS) * columns] * 2
        filled = rows = columns
        sums = [*of_screening, *of_means, filled, rows]
        step_sizes = len(SPANS) * self.schema.target.size
        doubts = [columns, (self.lengths["source"] - 1) * columns]
        return [size for size in (*sums, *windows, *of_spikes, step_sizes, *doubts) if size]

    def forward(self, inputs: Inputs, recall: Recall) -> Past:
        """`inputs` has one row of each role, and any extras."""
        values, is_present, screened = self._believed(inputs, recall)
        goes_on = (~screened.disowns_first).double()
        # A false cloudburst would linger in the means for weeks, and the target would be blamed.
        is_summed = is_present * (self.is_target | ~screened.is_wild).double()
        means, shares = running_mean(
            recall, values[:, None], is_summed[:, None], self.rates, goes_on[:, None]
        )
        # A cloudburst must raise the forecast, so even an absurd source is kept. An absurd target
        # is guessed as a blank is.
        is_guessed = 1 - is_present - (screened.is_absurd & ~self.is_target).double()
        filled = _filled(values, is_guessed, self.carry, means[:, -1], recall)
        is_alive = (shares[:, 0] > _SHARE_WHEN_LOST).double()
        rows = recall.running(is_alive * goes_on, is_alive, most=self.longest)

        by_role = (each.split(self.sizes, -1) for each in (filled, means, shares, is_present, rows))
        roles = {
            role: Columns(recall.window(newest, self.lengths[role]), *others)
            for role, newest, *others in zip(self.schema.signals, *by_role, strict=True)
        }
        if self.spikes:
            is_wild = screened.is_wild.index_select(1, self.targets)
            carry = self.carry.index_select(0, self.targets)
            roles["target"] = self.spikes(roles["target"], is_wild, carry, recall)
        step_sizes = self._step_sizes(roles["target"], recall)
        doubts = Doubts(self._doubts(is_present, screened, recall), rows)
        extras, is_ready, has_baseline = self._readiness(inputs, roles)
        is_rejected = screened.is_impossible | screened.is_wild
        strangeness = screened.strangeness.index_select(1, self.targets)
        return Past(
            roles, step_sizes, doubts, extras, is_ready, has_baseline, is_rejected, strangeness
        )

    def _believed(self, inputs: Inputs, recall: Recall) -> tuple[Tensor, Tensor, Screened]:
        """All the columns' values with wild ones drawn in, and 1 for each that is a measurement."""
        values = torch.cat([inputs[role] for role in self.schema.signals], 1)
        has_value = self.presence(values)
        values = torch.where(has_value, values, 0)
        screened = self.plausibility(values, has_value, inputs.get("series"), recall)
        # Every forecast starts from the target's newest value, so that is never drawn in.
        values = torch.where(screened.is_wild & ~self.is_target, screened.drawn_in, values)
        is_present = has_value & ~screened.is_impossible & ~screened.is_absurd
        return values, is_present.double(), screened

    def _doubts(self, is_present: Tensor, screened: Screened, recall: Recall) -> Window:
        """Each guess in a run is less sure than the last. A changed value is unsure too."""
        is_changed = (screened.is_absurd | ~self.is_target).double()
        new_doubt = 1 - is_present + is_changed * screened.doubt * self.wild_doubt
        doubt = recall.running((1 - is_present) * self.carry**2, new_doubt)
        return recall.window(doubt, self.lengths["source"])

    def _step_sizes(self, target: Columns, recall: Recall) -> Tensor:
        step = self.turns(target.newest() - target.window.at(self.lag_one))
        size = step.abs() * target.is_known(self.lag_one).double()
        return recall.running(1 - self.rates, size * self.rates)

    def _readiness(
        self, inputs: Inputs, roles: dict[str, Columns]
    ) -> tuple[Inputs, Tensor, Tensor]:
        """The extras, `is_ready` and `has_baseline`. An unknown extra spoils only this forecast."""
        needs = {role: [own.rows >= self.schema.warm_up] for role, own in roles.items()}
        extras = {}
        for name in self.schema.extras:
            values = inputs[name]
            if name == "ahead" and self.presence_ahead:
                is_known = self.presence_ahead(values)
                for (role, _), own in zip(
                    self.schema.ahead_columns, is_known.unbind(2), strict=True
                ):
                    needs[role].append(own)
            else:
                is_known = values.abs() < UNBOUNDED
                needs["target"].append(is_known)
            extras[name] = torch.where(is_known, values, 0)
        has_baseline = _all([*needs["target"], *needs.get("given", ())])
        is_ready = has_baseline & _all(needs["source"]) if "source" in needs else has_baseline
        return extras, is_ready[:, 0], has_baseline[:, 0]


def _filled(
    values: Tensor, is_guessed: Tensor, carry: Tensor, slow_mean: Tensor, recall: Recall
) -> Tensor:
    """The values, with a guess from the last one and the slowest mean where `is_guessed` is 1."""
    guess = (1 - carry) * slow_mean
    return recall.running(is_guessed * carry, torch.where(is_guessed > 0, guess, values))


def _all(flags: list[Tensor]) -> Tensor:
    """From several of (batch, any) to (batch, 1)."""
    return torch.cat(flags, 1).double().amin(1, keepdim=True) > 0

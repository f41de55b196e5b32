"""What a stream remembers: its latest rows with blanks and old spikes filled in, and some sums."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.layers import UNBOUNDED, constant
from teb_deploy.nn.table.past import Columns, Doubts, Past
from teb_deploy.nn.table.recall import Recall, Window, running_mean, with_guesses
from teb_deploy.nn.table.screening import Plausibility, Presence, Screened
from teb_deploy.nn.table.spikes import SPIKE_KEPT, Spikes
from teb_deploy.schema import LONGEST_BLANK, Schema, Signal

SPANS = (4, 16, 64)
"""The time constants of the running sums, in rows."""
FORGOTTEN_AFTER = 18 * SPANS[-1]
"""Rows. By then a value weighs under a millionth of what it did, even in the trackers, which sum
forecasts that rest on these sums."""
_SHARE_WHEN_LOST = (1 - 1 / SPANS[0]) ** (LONGEST_BLANK + 0.5)
"""What is left of the quickest mean's share once a column has been blank for too long."""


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
        self.spikes = Spikes(schema, periods) if schema.history > SPIKE_KEPT else None
        # The size of the target's last step takes two rows, however short the history is.
        self.longest = max(schema.history, schema.recent, 2)
        of_target = self.spikes.rows_read if self.spikes else max(schema.history, 2)
        self.lengths = {"source": schema.recent, "target": of_target, "given": schema.history}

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
        filled = with_guesses(recall, values, is_guessed, self.carry, means[:, -1])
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


def _all(flags: list[Tensor]) -> Tensor:
    """From several of (batch, any) to (batch, 1)."""
    return torch.cat(flags, 1).double().amin(1, keepdim=True) > 0

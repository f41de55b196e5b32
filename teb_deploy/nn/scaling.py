"""Between the data's units and the standard ones in which every network works."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from msgspec import Struct
from torch import Tensor, nn

from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.layers import constant
from teb_deploy.nn.likelihoods import OutcomeUnits
from teb_deploy.schema import Schema

OUTCOME = "outcome"
"""The name of the units in which frames are forecast. A table uses those of its target."""

LEAST_SIZE = 1e-9
"""Of a window, in spreads. It gives a window of zeros a logarithm."""

Numbers = tuple[float, ...]


class Sizing(Struct, frozen=True, forbid_unknown_fields=True):
    """How the centre and spread of an unknown series are judged from a window, for each column.

    The centre moves the share `follow` of the way to the window's mean. The window's size is its
    mean distance from that centre, in spreads. Between `low` and `high`, the spread is multiplied
    by `factor` × size ^ `exponent`. Beyond them it follows the size in proportion, so that a series
    of any size looks like one that was seen.
    """

    follow: Numbers
    factor: Numbers
    exponent: Numbers
    low: Numbers
    high: Numbers


class Units(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """standard = (value − centre) / spread, for each column, or once for a whole frame."""

    centre: Numbers
    spread: Numbers
    known: tuple["Units", ...] = ()
    """Those of each series in `Schema.known_series`."""
    sizing: Sizing | None = None
    least_level: Numbers = ()
    """Above 0 for a table's column that grows or shrinks by percentages. Its centre is then 0, and
    its spread is its recent level plus this."""


StoredScaling = Mapping[str, Units]
"""By role. A role that is absent is used as it comes."""


class Scaled(NamedTuple):
    inputs: Inputs
    """In standard units. `ahead` is split into `source_ahead` and `given_ahead`, and `series` is
    one-hot, with all zeros for an unknown one."""
    outcome: OutcomeUnits | None


class Scaling(nn.Module):
    """All that a model knows of units and offsets. It is stored apart from the weights."""

    def __init__(self, units: StoredScaling, schema: Schema) -> None:
        super().__init__()
        self.units, self.schema, dtype = units, schema, getattr(torch, schema.dtype)
        self.outcome_role = "target" if schema.is_table else OUTCOME
        roles = [role for role in (*schema.signals, OUTCOME) if role in units]
        self.roles = nn.ModuleDict({role: _RoleUnits(units[role], dtype) for role in roles})
        self.series_numbers = constant(range(1, len(schema.known_series) + 1), dtype)

    def forward(self, inputs: Inputs) -> Scaled:
        """A window of each role. Frames may also come one step at a time."""
        standard, series = dict(inputs), None
        if self.schema.known_series:
            series = standard["series"] = (inputs["series"] == self.series_numbers).double()
        units = {role: own(inputs.get(role), series) for role, own in self.roles.items()}
        for role in self.schema.signals:
            if role in units:
                standard[role] = _standardise(inputs[role], *units[role])
        if self.schema.ahead_columns:
            standard |= self._ahead(standard.pop("ahead"), units)
        outcome = units.get(self.outcome_role)
        return Scaled(
            standard, OutcomeUnits(*map(self._for_all_leads, outcome)) if outcome else None
        )

    def _ahead(
        self, ahead: Tensor, units: Mapping[str, tuple[Tensor, Tensor]]
    ) -> dict[str, Tensor]:
        """Values that are known ahead are in the units of the columns that they continue."""
        by_role: dict[str, list[Tensor]] = {}
        for values, (role, at) in zip(ahead.split(1, -1), self.schema.ahead_columns, strict=True):
            if role in units:
                values = _standardise(values, *(each[..., at : at + 1] for each in units[role]))
            by_role.setdefault(f"{role}_ahead", []).append(values)
        return {name: torch.cat(columns, -1) for name, columns in by_role.items()}

    def _for_all_leads(self, by_column: Tensor) -> Tensor:
        if not self.schema.is_table or self.schema.horizon == 1:
            return by_column
        return torch.cat([by_column] * self.schema.horizon, -1)


def _standardise(window: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    if centre.ndim == 2:  # Each window of the batch has units of its own.
        centre, spread = centre[:, None], spread[:, None]
    return (window - centre) / spread


class _RoleUnits(nn.Module):
    def __init__(self, units: Units, dtype: torch.dtype) -> None:
        super().__init__()
        self.centre, self.spread = constant(units.centre, dtype), constant(units.spread, dtype)
        self.known_centres = constant([each.centre for each in units.known], dtype)
        self.known_spreads = constant([each.spread for each in units.known], dtype)
        self.is_sized = units.sizing is not None
        if sizing := units.sizing:
            self.follow, self.factor = (
                constant(sizing.follow, dtype),
                constant(sizing.factor, dtype),
            )
            self.exponent = constant(sizing.exponent, dtype)
            self.low, self.high = constant(sizing.low, dtype), constant(sizing.high, dtype)

    def forward(self, window: Tensor, series: Tensor | None) -> tuple[Tensor, Tensor]:
        """Centre and spread: (columns,), or (batch, columns) where they depend on the series."""
        centre, spread = self.centre, self.spread
        if self.is_sized:
            centre = centre + self.follow * (window.mean(1) - centre)
            size = ((window - centre[:, None]).abs().mean(1) / spread).clamp(min=LEAST_SIZE)
            usual = size.maximum(self.low).minimum(self.high)
            spread = spread * self.factor * (usual.log() * self.exponent).exp() * size / usual
        if series is not None and len(self.known_centres):
            is_unknown = 1 - series.sum(1, keepdim=True)
            centre = is_unknown * centre + series @ self.known_centres
            spread = is_unknown * spread + series @ self.known_spreads
        return centre, spread

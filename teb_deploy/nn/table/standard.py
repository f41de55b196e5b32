"""A stream's past in the standard units in which the networks read it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.scaling import Scaling, StoredScaling
from teb_deploy.nn.table.past import Columns, Past
from teb_deploy.nn.table.recall import Window
from teb_deploy.schema import Schema

SIZING_ROWS = 12
"""The most rows from which the size of a series that the model does not know is judged."""
_LEVEL_SPAN = slice(1, 2)
"""Which running mean is a column's level: the one that evens out a week of days."""


class Standard(NamedTuple):
    """One role's columns, with the units that they are read in: (1 or batch, 1, columns)."""

    columns: Columns
    centre: Tensor
    spread: Tensor
    ahead: Tensor | None = None
    """(batch, horizon, columns that are known ahead), in the data's units."""

    def at(self, lags: Tensor) -> Tensor:
        """(batch, lags, columns)."""
        return (self.columns.window.at(lags) - self.centre) / self.spread

    def newest(self) -> Tensor:
        return (self.columns.newest() - self.centre) / self.spread

    def padded(self, lags: Tensor, padding: float | None = None) -> Tensor:
        """As `at`, but with `padding`, or else the newest value, before the stream's start."""
        before_start = self.newest() if padding is None else padding
        return torch.where(self.columns.is_known(lags), self.at(lags), before_start)

    def means(self) -> Tensor:
        return (self.columns.means - self.centre) / self.spread

    def standard_ahead(self, positions: Tensor) -> Tensor:
        """`positions` are those of the columns that are known ahead."""
        assert self.ahead is not None
        centre, spread = (each.index_select(-1, positions) for each in (self.centre, self.spread))
        return (self.ahead - centre) / spread

    def converted(self, centre: Tensor, spread: Tensor) -> "Standard":
        """In other units, which are given in terms of these."""
        return self._replace(centre=self.centre + centre * self.spread, spread=self.spread * spread)


class View(NamedTuple):
    """A `Past` in standard units."""

    roles: dict[str, Standard]
    step_sizes: Tensor
    """In the data's units."""
    doubts: Window
    """See `Doubts`."""
    time: Tensor | None
    series: Tensor | None
    """(batch, known series): one-hot, with all zeros for an unknown one."""


class Standardiser(nn.Module):
    """`Past` -> `View`."""

    def __init__(self, units: StoredScaling, schema: Schema) -> None:
        super().__init__()
        self.scaling = Scaling(units, schema)
        self.sizing_lags = constant(range(sizing_rows(schema)))
        self.relative_roles = [role for role in schema.signals if units[role].least_level]
        for role in self.relative_roles:
            setattr(self, f"{role}_least_level", constant(units[role].least_level, torch.float64))
        self.ahead_roles = [role for role, _ in schema.ahead_columns]

    def forward(self, past: Past) -> View:
        series = past.extras.get("series")
        if series is not None:
            series = (series == self.scaling.series_numbers).double()
        roles = {}
        for role, columns in past.roles.items():
            units, window = self.scaling.roles[role], None
            if units.is_sized:
                as_it_is = Standard(columns, columns.rows.new_zeros(1), columns.rows.new_ones(1))
                window = as_it_is.padded(self.sizing_lags)
            centre, spread = (each.reshape(-1, 1, each.shape[-1]) for each in units(window, series))
            if role in self.relative_roles:
                least = self.get_buffer(f"{role}_least_level")
                level = columns.means[:, _LEVEL_SPAN].abs() + least
                centre = torch.where(least > 0, 0, centre)
                spread = torch.where(least > 0, level, spread)
            roles[role] = Standard(columns, centre, spread, self._ahead(role, past))
        return View(roles, past.step_sizes, past.doubts.window, past.extras.get("time"), series)

    def _ahead(self, role: str, past: Past) -> Tensor | None:
        if role not in self.ahead_roles:
            return None
        first = self.ahead_roles.index(role)
        return past.extras["ahead"][..., first : first + self.ahead_roles.count(role)]


def sizing_rows(schema: Schema) -> int:
    return min(schema.recent or schema.history, SIZING_ROWS)

"""Training in units of the data's own, so that the user's units cannot matter.

Standardising is not enough: it leaves rounding errors, and training amplifies those into a
visibly different model. Whole numbers on a fine grid come out the same, bit for bit.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import first_test_row
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.schema import Column, Layout

_FINENESS = 100 * np.pi
"""Cells in a column's usual jitter. Irrational, so that rounded data does not fall on ties."""


@dataclass(frozen=True)
class Grid:
    """By role, each column's zero and cell size. Classes stay as they are."""

    zero: dict[str, Array]
    cell: dict[str, Array]
    layout: Layout

    @classmethod
    def of(cls, recording: Recording) -> "Grid":
        early = recording[: first_test_row(recording)]
        rulers = {
            role: np.array([*map(_ruler, early.values[role].T, signal.columns)]).T
            for role, signal in recording.layout.signals.items()
        }
        zero, cell = ({role: ruler[i] for role, ruler in rulers.items()} for i in range(2))
        return cls(zero, cell, recording.layout)

    def snap(self, recording: Recording) -> Recording:
        values = recording.values.items()
        snapped = {role: ((v - self.zero[role]) / self.cell[role]).round() for role, v in values}
        return replace(recording, values=snapped)

    def restore_prior(self, prior: Prior, history: int) -> Prior:
        """A copy that takes and gives the data's own units."""
        prior = copy.deepcopy(prior)
        self._restore_inputs(prior.encoder, self.layout.without_source(), history)
        unit = prior.likelihood.get_buffer("unit")
        horizon = len(unit) // self.layout.target.size
        zero, cell = (
            torch.as_tensor(np.tile(v["target"], horizon)) for v in (self.zero, self.cell)
        )
        unit.mul_(cell)
        prior.encoder.get_buffer("weight")[:, -len(unit) :].mul_(cell)
        prior.encoder.get_buffer("bias")[-len(unit) :].mul_(cell).add_(zero)
        return prior

    def restore_model(self, model: Forecaster, prior: Adviser, history: int) -> Forecaster:
        """The same for a control and head, now over the restored `prior`."""
        assert isinstance(model.prior, Control)
        head = copy.deepcopy(model.head)
        self._restore_inputs(head.encoder, self.layout, history)
        return Forecaster(Control(prior, self.restore_prior(model.prior.adapter, history)), head)

    def _restore_inputs(self, lags: nn.Module, layout: Layout, history: int) -> None:
        slots = [
            (self.zero[role][i], self.cell[role][i])
            for role, signal in layout.signals.items()
            for i, column in enumerate(signal.columns)
            for _ in column.classes or [None]
        ]
        zero, cell = torch.tensor(slots * history, dtype=torch.float64).T
        weight = lags.get_buffer("weight")[: len(cell)].div_(cell[:, None])
        lags.get_buffer("bias").sub_(zero @ weight)


def _ruler(values: Array, column: Column) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    if column.classes or len(values) < 3 or not np.ptp(values):
        return 0.0, 1.0
    jitter = np.sort(abs(np.diff(values, 2))) / 2
    usual = jitter[: max(len(jitter) * 99 // 100, 1)].mean()  # spikes must not coarsen the grid
    return values.mean(), max(usual, 1e-4 * values.std()) / _FINENESS

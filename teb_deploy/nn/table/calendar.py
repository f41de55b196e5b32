"""The terms that are read from a row's time, which is in seconds on the rows' own clock."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.data.recording import Array
from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.terms import USUAL_WEIGHT
from teb_deploy.schema import Cycle, Schema

_EARLIER_ROWS = 2
"""A schedule is read for these too, so that a jump in the target's lags can be told from news."""
_MOST_LEADS = 96
"""Of all the targets' schedules together. Later leads have the waves and the seasons."""
_BEFORE_ANY_ROW = 1e11
"""Seconds before 1970. Times are counted from about then, so that no remainder is negative."""

_TIMES_AT_ONCE = 4096
"""A schedule takes memory for each time and each of its jumps."""


class CalendarTerms(nn.Module):
    """Each target's schedule, and the sine and cosine of each harmonic of the calendar's cycles."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        cycles = schema.calendar
        rates = [2 * math.pi * n / cycle.seconds for cycle in cycles for n in cycle.harmonics]
        self.frequencies = constant(rates * 2, torch.float64)
        self.phases = constant([0.0] * len(rates) + [math.pi / 2] * len(rates), torch.float64)
        schedules = [ScheduleTerms(cycle, schema) for cycle in cycles if cycle.jumps]
        self.schedules = nn.ModuleList(schedules)
        self.weights = [1.0] * sum(each.size for each in schedules)
        self.weights += [USUAL_WEIGHT] * (2 * len(rates))

    def forward(self, time: Tensor) -> Tensor:
        """From (batch, 1) to (batch, terms)."""
        return torch.cat([*(schedule(time) for schedule in self.schedules), self.waves(time)], 1)

    def waves(self, time: Tensor) -> Tensor:
        """The smooth terms alone, beside which seasons are judged.

        A schedule is fixed, so the model must keep the seasons that follow the hours as they drift.
        """
        return (time * self.frequencies + self.phases).sin()


class Schedule(nn.Module):
    """Where a cycle's jumps have put some columns, on rows that lie so many steps from this one."""

    def __init__(
        self, cycle: Cycle, columns: Sequence[int], rows: Array, step: float | None
    ) -> None:
        super().__init__()
        origin = _BEFORE_ANY_ROW // cycle.seconds * cycle.seconds
        self.shifts = constant(origin + rows * (step or 0), torch.float64)
        self.period = constant([cycle.seconds], torch.float64)
        self.times = constant([jump.time for jump in cycle.jumps], torch.float64)
        sizes = np.array([[j.size * (j.target == at) for at in columns] for j in cycle.jumps])
        self.sizes = constant(sizes, torch.float64)
        self.drift = constant(sizes.sum(0) / cycle.seconds, torch.float64)
        """What the jumps add up to is taken off evenly, so that a cycle ends where it began."""

    def forward(self, time: Tensor) -> Tensor:
        """From (batch, 1) to (batch, rows, columns)."""
        phases = (time + self.shifts).fmod(self.period)[..., None]
        return (phases >= self.times).double() @ self.sizes - phases * self.drift

    def along(self, times: Array) -> Array:
        """For a whole recording's times, on the first of the rows: (times, columns)."""
        parts = torch.tensor(times).split(_TIMES_AT_ONCE)
        return torch.cat([self(part)[:, 0] for part in parts]).numpy()


class ScheduleTerms(nn.Module):
    """Where a cycle's jumps have put each target by now, and how they move it around this row."""

    def __init__(self, cycle: Cycle, schema: Schema) -> None:
        super().__init__()
        targets = sorted({jump.target for jump in cycle.jumps})
        leads = min(schema.horizon, _MOST_LEADS // len(targets))
        rows = np.arange(-_EARLIER_ROWS, leads + 1)
        self.size = len(rows) * len(targets)
        self.schedule = Schedule(cycle, targets, rows, schema.step_seconds)

        # An earlier row is set against the one after it, and a lead against this row.
        references = np.where(rows < 0, rows + 1, 0) + _EARLIER_ROWS
        differences = np.eye(len(rows)) - np.eye(len(rows))[references] * (rows != 0)[:, None]
        self.differences = constant(differences, torch.float64)

    def forward(self, time: Tensor) -> Tensor:
        return (self.differences @ self.schedule(time)).flatten(1)


class SourceHours(nn.Module):
    """What the sources do at this time of any week. That is no news, and would drown what is."""

    def __init__(self, cycle: Cycle, schema: Schema, lags: Sequence[int]) -> None:
        super().__init__()
        sources = range(schema.signals["source"].size)
        self.schedule = Schedule(cycle, sources, -np.array(lags), schema.step_seconds)
        self.centre, self.height = (
            nn.Buffer(torch.zeros(len(sources), dtype=torch.float64)) for _ in range(2)
        )
        """The schedule's mean, and the standard units that one of its own stands for."""

    def forward(self, time: Tensor) -> Tensor:
        """(batch, lags, sources), in standard units."""
        return (self.schedule(time) - self.centre) * self.height

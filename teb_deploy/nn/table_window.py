"""A table's window as one row of numbers, as `series-prior` and formats 1 and 2 read it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from teb_deploy.nn.encoders import Embedding, Inputs, OneHotColumns
from teb_deploy.nn.layers import constant
from teb_deploy.schema import Column, Schema, Signal

_LOG_OFFSETS = {"positive": 0.05, "count": 1.0}
"""What is added before a logarithm, so that zero has one. A positive column's mean is 1 by now."""
_SQUARED = ("real", "positive")
_LARGEST_SQUARE = 25.0
"""Five standard units. A parabola is not to be followed much further than the usual rows go."""


@dataclass(frozen=True)
class RowPlaces:
    """Where one quantity lies in the row, at each step."""

    past: tuple[int, ...]
    """Oldest first."""
    ahead: tuple[int, ...] = ()
    """For each lead, if it is known ahead."""

    @property
    def positions(self) -> tuple[int, ...]:
        return self.past + self.ahead


class TableWindow(Embedding):
    """The row holds, in this order:

    1. every step of the window, with classes as one-hot;
    2. the same for the leads of columns that are known ahead;
    3. which known series it is, and the time;
    4. the logarithms of amounts and counts, whose ratios matter as much as their differences;
    5. the squares of numbers that are known ahead, since a response such as that of demand to
       temperature is often U-shaped, and must be learned for every lead;
    6. the sine and cosine of each angle, and of each harmonic of the calendar.
    """

    def __init__(self, schema: Schema, with_source: bool) -> None:
        super().__init__()
        signals = (schema if with_source else schema.without_source()).signals
        ahead = {
            f"{role}_ahead": Signal.of(*known)
            for role, signal in signals.items()
            if (known := [column for column in signal.columns if column.ahead])
        }
        self.steps, self.leads = OneHotColumns(signals), OneHotColumns(ahead) if ahead else None
        self.others = [name for name in ("series", "time") if name in schema.extras]
        self.width = self.steps.width

        transformed = self._lay_out_columns(schema, signals)
        ahead_width = self.leads.width if self.leads else 0
        time = schema.history * self.width + schema.horizon * ahead_width + len(schema.known_series)

        logs = [(channel, c.kind) for channel, c in transformed if c.kind in _LOG_OFFSETS]
        log_positions = [at for channel, _ in logs for at in channel.positions]
        log_offsets = [_LOG_OFFSETS[kind] for channel, kind in logs for _ in channel.positions]

        squares = [channel for channel, c in transformed if c.ahead and c.kind in _SQUARED]
        square_positions = [at for channel in squares for at in channel.positions]

        cycles = [(channel, c.turn[1] - c.turn[0]) for channel, c in transformed if c.turn]
        cycles += [
            (RowPlaces((time,)), cycle.seconds / harmonic)
            for cycle in schema.calendar
            for harmonic in cycle.harmonics
        ]
        waves = [
            (channel, period, phase) for channel, period in cycles for phase in (0, math.pi / 2)
        ]
        wave_positions = [at for channel, _, _ in waves for at in channel.positions]
        each_wave = [(period, phase) for channel, period, phase in waves for _ in channel.positions]

        self.log_positions = constant(log_positions, torch.int64)
        self.log_offsets = constant(log_offsets, torch.float64)
        self.square_positions = constant(square_positions, torch.int64)
        self.wave_positions = constant(wave_positions, torch.int64)
        self.frequencies = constant(
            [2 * math.pi / period for period, _ in each_wave], torch.float64
        )
        self.phases = constant([phase for _, phase in each_wave], torch.float64)

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [embed(inputs).flatten(1) for embed in (self.steps, self.leads) if embed]
        row = _joined([*parts, *(inputs[name] for name in self.others)])
        parts = [row]
        if len(self.log_positions):
            amounts = row.index_select(1, self.log_positions).clamp(min=0)
            parts.append((amounts + self.log_offsets).log())
        if len(self.square_positions):
            values = row.index_select(1, self.square_positions)
            parts.append((values * values).clamp(max=_LARGEST_SQUARE))
        if len(self.wave_positions):
            angles = row.index_select(1, self.wave_positions)
            parts.append((angles * self.frequencies + self.phases).sin())
        return _joined(parts)

    def _lay_out_columns(
        self, schema: Schema, signals: dict[str, Signal]
    ) -> list[tuple[RowPlaces, Column]]:
        """Parts 1 and 2. Returns the columns that the later parts transform."""
        past_size, ahead_width = schema.history * self.width, self.leads.width if self.leads else 0
        slot, ahead_slot, transformed = 0, past_size, []
        for signal in signals.values():
            for column in signal.columns:
                for _ in range(column.width):
                    leads = range(schema.horizon if column.ahead else 0)
                    channel = RowPlaces(
                        past=tuple(range(slot, past_size, self.width)),
                        ahead=tuple(ahead_slot + lead * ahead_width for lead in leads),
                    )
                    slot, ahead_slot = slot + 1, ahead_slot + column.ahead
                    if column.kind != "class" and (column.kind != "real" or column.ahead):
                        transformed.append((channel, column))
        return transformed


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

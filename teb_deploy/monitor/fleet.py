"""A fleet whose streams each have alarms."""

from typing import Any

import numpy as np

from teb_deploy.monitor.stream import MonitoredStream, Stepper
from teb_deploy.runtime.extra_inputs import series_name
from teb_deploy.runtime.results import Reading


class MonitoredFleet:
    """Made by `Monitor.streams`. It steps as a `Fleet` does, and gives readings."""

    def __init__(self, stepper: Stepper, count: int, series: Any = None) -> None:
        self._stepper, self._fleet = stepper, stepper.model.streams(count, series)
        names = np.broadcast_to(np.asarray(series, object), len(self._fleet))
        self._series = np.array([*map(series_name, names)], object)
        self._is_named = series is not None
        # The fleet holds the histories, so these hold only steps and alarms.
        self._streams = [MonitoredStream(b"", series=name) for name in self._series]

    def __len__(self) -> int:
        return len(self._fleet)

    def step(self, *rows: Any, active: Any = None, **options: Any) -> Reading:
        """As `Fleet.step`. Streams that are not `active` keep their alarms, and their `step`."""
        fleet, streams = self._fleet, self._streams
        step = fleet.step(*rows, active=active, **options)
        if active is None:
            self._stepper.record(streams, [None] * len(streams), fleet.last_inputs, step)
        elif len(moved := np.unique(fleet.indices(active))):
            values = {name: inputs[moved] for name, inputs in fleet.last_inputs.items()}
            moving = [streams[index] for index in moved.tolist()]
            self._stepper.record(moving, [None] * len(moved), values, step.take(moved))
        numbers = np.array([stream.steps - 1 for stream in streams])
        alarms = [stream.alarms.active for stream in streams]
        series = self._series.copy() if self._is_named else None
        return Reading.after(step, numbers, None, alarms, series)

    def reset(self, streams: Any = None) -> None:
        """Start `streams` afresh, with no history and no alarm."""
        self._fleet.reset(streams)
        for index in self._fleet.indices(streams).ravel().tolist():
            self._streams[index] = MonitoredStream(b"", series=self._series[index])

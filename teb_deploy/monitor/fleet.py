"""A fleet whose streams each have alarms."""

from typing import Any

import numpy as np

from teb_deploy.monitor.stream import alarms_of
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.extra_inputs import series_name
from teb_deploy.runtime.fleet import Fleet
from teb_deploy.runtime.results import Reading


class MonitoredFleet:
    """Made by `Monitor.streams`. It steps as a `Fleet` does, and gives readings."""

    def __init__(self, whole: Batches, count: int, series: Any = None) -> None:
        self._fleet = Fleet(whole, count, series)
        names = np.broadcast_to(np.asarray(series, object), len(self._fleet))
        self._series = None if series is None else np.array([*map(series_name, names)], object)
        self._steps = np.zeros(len(self._fleet), int)
        self._alarms = np.full(len(self._fleet), {})

    def __len__(self) -> int:
        return len(self._fleet)

    def step(self, *rows: Any, active: Any = None, **options: Any) -> Reading:
        """As `Fleet.step`. Streams that are not `active` keep their alarms, and their `step`."""
        step, moved = self._fleet.step(*rows, active=active, **options), self._fleet.indices(active)
        self._steps[moved] += 1
        self._alarms[moved] = np.array(alarms_of(step))[moved]
        series = None if self._series is None else self._series.copy()
        return Reading.after(step, self._steps - 1, None, self._alarms.tolist(), series)

    def reset(self, streams: Any = None) -> None:
        """Start `streams` afresh, with no history and no alarm."""
        self._fleet.reset(streams)
        chosen = self._fleet.indices(streams)
        self._steps[chosen], self._alarms[chosen] = 0, {}

"""How long a stream may go without a row before it is silent, and before it is dropped."""

import math
from dataclasses import dataclass
from typing import Self

from teb_deploy.schema import Schema

_DAY = 86_400.0
_IDLE_STEPS = 10
_MISSED_TURNS = 3
"""One late row is ordinary jitter. After this many of its usual waits, a stream is silent."""
_LEAST_SILENCE = 10.0
"""In seconds. A fast sensor's client may take this long to connect again."""
_LEAST_UNTIMED_SILENCE = 60.0
"""For a model without times, whose streams' pace can only be guessed from their arrivals."""


@dataclass(frozen=True)
class Timeouts:
    """All is in seconds."""

    idle: float
    least_silence: float
    most_silence: float
    unknown_wait: float
    """What is taken for the usual wait of a stream that has sent only one request."""

    @classmethod
    def of(cls, schema: Schema, idle: float | None, silence: float | None) -> Self:
        step = schema.step_seconds or 0
        # By default a stream outlasts any pause that its history would, however slow its sensor.
        # Its alarms and its count of steps also outlast a few missing rows.
        steps = schema.max_gap if schema.routine_pauses is None else _IDLE_STEPS
        least = max(schema.longest_pause, _LEAST_SILENCE, _MISSED_TURNS * step)
        idle = idle or max(_DAY, steps * step, 2 * (silence or least))
        if silence:
            return cls(idle, silence, silence, 0)
        # No stream is dropped before it has been seen in alarm.
        if step:
            return cls(idle, least, idle / 2, 0)
        return cls(idle, _LEAST_UNTIMED_SILENCE, idle / 2, math.inf)

    def silence(self, waits: tuple[float, ...]) -> float:
        """For a stream with these last `waits`. The shorter counts, since one may be an outage."""
        usual = min(waits) if waits else self.unknown_wait
        return min(max(_MISSED_TURNS * usual, self.least_silence), self.most_silence)

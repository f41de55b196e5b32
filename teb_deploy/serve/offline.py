"""Scoring one long series as a batch.

A step depends on its own row and the `history` rows before it. So the series is cut into lanes that
overlap by that much, and the lanes advance together.
"""

import math

import numpy as np

from teb_deploy.data.recording import Recording
from teb_deploy.serve.engine import Engine
from teb_deploy.serve.results import Step

_MAX_LANES = 512
_MAX_BATCH_BYTES = 1 << 20
"""Of inputs, state and forecasts. It bounds the graph's working memory too, which grows with it."""


def score(stream: Engine, recording: Recording) -> Step:
    """Step the lone stream in `stream` through `recording`; the result has time first."""
    rows, history = len(recording), stream.info.schema.history
    width = _lane_count(stream, rows)
    lanes = stream if width == 1 else Engine(stream.backend, stream.info, width)
    ticks = history + math.ceil((rows - history) / width)
    starts = np.minimum(np.arange(width) * (ticks - history), rows - ticks)
    results = {
        field: np.empty((rows, *output.shape[1:]), output.dtype)
        for field, output in lanes.outputs.items()
    }
    lanes.state[0] = stream.state[0]
    for tick in range(ticks):
        now = starts + tick
        for role, buffer in lanes.inputs.items():
            buffer[...] = recording.values[role][now]
        lanes.state[recording.breaks[now]] = 0
        lanes.advance()
        # The first lane carries on from the stream; the others must first fill their history.
        settled = slice(None if tick >= history else 1)
        for field, output in lanes.outputs.items():
            results[field][now[settled]] = output[settled]
    stream.state[0] = lanes.state[-1]
    return Step(**results)


def _lane_count(stream: Engine, rows: int) -> int:
    """More lanes save calls but repeat more rows; the total is least near a square root."""
    history = stream.info.schema.history
    lane_bytes = sum(b.nbytes for b in (*stream.inputs.values(), stream.state, stream.forecasts))
    widest = min(_MAX_LANES, _MAX_BATCH_BYTES // lane_bytes)
    rows_per_call = widest // 16  # roughly, how many rows cost as much as the call itself
    return max(1, min(widest, rows - history, math.isqrt(rows * rows_per_call // history)))

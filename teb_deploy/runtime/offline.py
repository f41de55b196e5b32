"""Scoring whole series as a batch.

A step depends on its own row and on so many before it: the history, and as far back as the running
sums remember. So the series are laid end to end and cut into lanes that overlap by that much, and
the lanes advance together. Alarms may remember any row, so with them no series is cut.
"""

import math
from collections.abc import Iterator

import numpy as np

from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.runtime.engine import Engine
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import ModelInfo

_MAX_LANES = 512
_MAX_BATCH_BYTES = 1 << 20
"""Of inputs, state and outputs. It bounds the graph's working memory too, which grows with it."""
_PART_BYTES = 1 << 25


def score(
    lanes: Engine, rows: Recording, grouping: Grouping, states: Array | None
) -> tuple[dict[str, Array], Array | None]:
    """The outputs for each of `rows`, and each series' last state if `states` has their first."""
    results = {
        name: np.empty((len(rows), *output.shape[1:]), output.dtype)
        for name, output in lanes.outputs.items()
    }
    last_states = None if states is None else np.empty_like(states)
    for now in _ticks(lanes, rows, grouping, states):
        own_rows = grouping.order[now]
        for name, output in lanes.outputs.items():
            results[name][own_rows] = output[: len(now)]
        if last_states is not None and len(ended := grouping.is_last[now].nonzero()[0]):
            last_states[grouping.group[now[ended]]] = lanes.read_state(ended)
    return results, last_states


def score_in_parts(
    lanes: Engine, rows: Recording, grouping: Grouping
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """The same for fresh streams, some rows at a time and in no order, in bounded memory."""
    row_bytes = sum(output[0].nbytes for output in lanes.outputs.values())
    is_done, held, count = np.zeros(len(rows), bool), [], 0
    for now in _ticks(lanes, rows, grouping, None):
        is_new = ~is_done[now]  # The last lanes may cover the same rows.
        is_new[1:] &= now[1:] != now[:-1]
        is_done[now] = True
        outputs = {name: output[: len(now)][is_new] for name, output in lanes.outputs.items()}
        held.append((grouping.order[now[is_new]], outputs))
        count += len(now)
        if count * row_bytes > _PART_BYTES:
            yield _joined(held)
            held, count = [], 0
    if held:
        yield _joined(held)


def overlap_of(rows: Recording, grouping: Grouping, info: ModelInfo) -> int:
    """The rows that a lane needs before its results hold. No stream remembers past its start."""
    if info.is_whole:
        return grouping.longest
    starts = np.flatnonzero(rows.breaks[grouping.order] | grouping.is_first)
    return int(min(info.schema.reach, np.diff(starts, append=len(rows)).max(initial=1)))


def _ticks(
    lanes: Engine, rows: Recording, grouping: Grouping, states: Array | None
) -> Iterator[Array]:
    """Advance the lanes. After each tick, give the places in `grouping` of the first lanes' rows,
    as far as those lanes' outputs hold.
    """
    count, overlap = len(rows), overlap_of(rows, grouping, lanes.info)
    ticks = min(overlap + math.ceil((count - overlap) / lanes.width), count)
    starts = np.minimum(np.arange(lanes.width) * (ticks - overlap), count - ticks)
    breaks, forgotten = rows.breaks[grouping.order], slice(lanes.info.bare.state_size)
    lanes.write_state(slice(None), 0)
    for tick in range(ticks):
        now = starts + tick
        own_rows = grouping.order[now]
        for name, buffer in lanes.inputs.items():
            buffer[...] = rows.values[name][own_rows]
        if len(begun := grouping.is_first[now].nonzero()[0]):
            lanes.write_state(begun, 0 if states is None else states[grouping.group[now[begun]]])
        if len(broken := breaks[now].nonzero()[0]):
            kept = lanes.read_state(broken)
            kept[:, forgotten] = 0  # The alarms go on.
            lanes.write_state(broken, kept)
        lanes.advance()
        # The first lane starts with a series; the others must first fill their memory.
        yield now if tick >= overlap else now[:1]


def _joined(held: list[tuple[Array, dict[str, Array]]]) -> tuple[Array, dict[str, Array]]:
    rows, outputs = zip(*held, strict=True)
    results = {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}
    return np.concatenate(rows), results


def widest_lanes(info: ModelInfo) -> int:
    ports = Ports.of(info)
    values = sum(port.size for port in (ports.graph_inputs | ports.outputs).values())
    return min(_MAX_LANES, _MAX_BATCH_BYTES // (values * np.dtype(info.schema.dtype).itemsize))


def lane_count(rows: int, overlap: int, widest: int) -> int:
    """More lanes save calls but repeat more rows; the total is least near a square root."""
    rows_per_call = widest // 16  # roughly, how many rows cost as much as the call itself
    return max(1, min(widest, rows - overlap, math.isqrt(rows * rows_per_call // overlap)))

"""How far out each column's values may lie before they are wild, from the training rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from teb_deploy.data.recording import Array, Recording
from teb_deploy.nn.layers import UNBOUNDED
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.screening import SPAN
from teb_deploy.schema import Column
from teb_deploy.train.table.settings import TABLES


class _Limits(NamedTuple):
    """For one column of one series; see `teb_deploy.nn.table.screening.Plausibility`."""

    centre: float = 0.0
    farthest: float = UNBOUNDED
    log_leeway: float = 0.0
    scepticism: float = 0.0


def start_plausibility(memory: Memory, recording: Recording, least_levels: Array) -> Array:
    """Gives how far from its mean each column may lie, over all the series, and not be wild."""
    schema, plausibility = memory.schema, memory.plausibility
    columns = schema.columns
    values = np.hstack([recording.values[role] for role in schema.signals])
    frame, rows_of = pd.DataFrame(values), dict(recording.rows_by_series())

    def limits_in(rows: Array | slice) -> Array:
        return np.array([*map(_limits, columns, values[rows].T, least_levels)])

    pooled = limits_in(slice(None))
    if len(rows_of) > 1:  # A series that the model does not know may have any size.
        pooled[:, _Limits._fields.index("scepticism")] = 0
    known = [
        limits_in(rows_of[name]) if name in rows_of else pooled for name in schema.known_series
    ]
    plausibility.limits.copy_(torch.as_tensor(np.transpose([pooled, *known], (0, 2, 1))))

    lows, highs = np.transpose([column.bounds for column in columns])
    lows[[column.kind == "count" for column in columns]] = 0
    margin = TABLES.bound_margin * frame.std(ddof=0).fillna(0).to_numpy()
    plausibility.low.copy_(torch.as_tensor(lows - margin).clamp(min=-UNBOUNDED))
    plausibility.high.copy_(torch.as_tensor(highs + margin).clamp(max=UNBOUNDED))

    # A wild value may be off by as much as its limit. A blank's guess is off by about a step.
    _, farthest, log_leeway, _ = pooled.T
    reach = farthest * np.exp(log_leeway)
    step = frame.diff().abs().mean().to_numpy()
    relative_step = (
        np.log(frame.abs() + least_levels + 1 / UNBOUNDED).diff().abs().mean().to_numpy()
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.where(least_levels > 0, np.exp(log_leeway) / relative_step, reach / step)
    doubt = np.nan_to_num(steps).clip(max=TABLES.most_wild_steps) ** 2
    memory.wild_doubt.copy_(torch.as_tensor(doubt))
    return np.asarray(reach)


def _limits(column: Column, values: Array, least_level: float) -> _Limits:
    values = values[np.isfinite(values)]
    changes = np.count_nonzero(np.diff(values))
    if column.kind in ("class", "angle") or changes < TABLES.changes_for_wildness:
        return _Limits()
    if least_level:
        # It has no usual size, so it is judged only by how far it has leapt above its latest rows.
        sizes = np.log(np.maximum(values / least_level, 1))
        leaps = sizes - pd.Series(sizes).ewm(alpha=1 / SPAN).mean().to_numpy()
        return _Limits(0, least_level, np.log(TABLES.leeway) + _nearly_largest(leaps))
    apart = abs(values - values.mean())
    farthest = max(_nearly_largest(apart), values.std())
    # The furthest of normal values is about twice as far out as nine tenths of them.
    tail = farthest / max(np.quantile(apart, 0.9), farthest / TABLES.longest_tail)
    leeway = TABLES.leeway * (1 + max(tail - 2, 0) * TABLES.leeway_rows / len(values))
    return _Limits(values.mean(), farthest, np.log(leeway), scepticism=1)


def _nearly_largest(values: Array) -> float:
    return float(np.sort(values)[-1 - len(values) // TABLES.rows_per_wild_value])

"""Which sources and lags a model relies on."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, pairwise
from types import EllipsisType

import numpy as np

from teb_deploy.data.extras import with_extras
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import Windows
from teb_deploy.evidence.means import Mean
from teb_deploy.evidence.trace import Scorer, next_gains
from teb_deploy.evidence.verdict import LEVEL, discoveries
from teb_deploy.schema import ModelInfo, Schema

FRAMES = "source"
"""The name of a source of frames, which has no columns and is swapped whole."""

_CLEAR_LEAD = 2
"""Half of a group of lags stands for it if it matters this many times as much as the other."""
_MOST_SOURCES, _MOST_LAG_GROUPS = 12, 10
_MOST_STEPS, _MOST_VALUES, _FEWEST_WINDOWS = 15_000, 4_000_000, 100
"""They bound the rows that are scored again for each swap."""
_ROWS_FOR_SUMS = 24
"""A model with running sums is shown at least so many rows, so that a slow source counts too."""


@dataclass(frozen=True)
class Relevance:
    """The mean gain that is lost, in nats, when inputs are swapped for those of other windows.

    A swap misleads the model rather than blinding it, so a loss can exceed the whole gain.
    """

    sources: dict[str, float]
    """For a whole column, largest first."""
    lags: tuple[tuple[int, int], ...]
    """First and last lag of each group; lag 1 is the step before the one that is forecast.
    Lag 0 stands for all that is known ahead."""
    by_lag: dict[str, tuple[float, ...]]
    """For the dozen sources that matter most: by group of lags, or nothing without a link."""
    delays: dict[str, tuple[int, int] | None]
    """Only the sources whose loss is more than luck, at 1% over all of them, largest first.
    Each has the first and last lag of its strongest delay, if one stands out."""


_Loss = Callable[[str, int, int], Mean]
"""The gain that is lost when a source's values are swapped, from a first to a last lag."""


def measure_relevance(
    score: Scorer, info: ModelInfo, recording: Recording, rows: Array
) -> Relevance:
    """`rows` are the positions of scored rows, as in `Trace.row`."""
    schema = info.schema
    loss, source = _loss_by_swapping(score, info, recording, rows), schema.signals["source"]
    whole = {name: loss(name, 0, _rows_shown(schema)) for name in source.names or (FRAMES,)}
    ranked = sorted(whole, key=lambda name: -whole[name].value)
    linked = [*compress(ranked, discoveries([whole[name].p_value for name in ranked]))]
    lags = _lag_groups(schema.recent or schema.history)
    if any(column.ahead for column in source.columns):
        lags = ((0, 0), *lags)
    by_lag = {
        name: [loss(name, *group) for group in lags] if name in linked or len(whole) == 1 else []
        for name in ranked[:_MOST_SOURCES]
    }
    return Relevance(
        sources={name: whole[name].value for name in ranked},
        lags=lags,
        by_lag={name: tuple(each.value for each in losses) for name, losses in by_lag.items()},
        delays={
            name: _strongest_delay(loss, name, lags, by_lag[name]) if name in by_lag else None
            for name in linked
        },
    )


def _rows_shown(schema: Schema) -> int:
    return schema.history if schema.recent is None else max(schema.recent, _ROWS_FOR_SUMS)


def _loss_by_swapping(score: Scorer, info: ModelInfo, recording: Recording, rows: Array) -> _Loss:
    """Each scored row is cut out with the rows before it, as a short stream of its own."""
    schema, shown = info.schema, _rows_shown(info.schema)
    span, steps = shown + 1, min(_MOST_STEPS, _MOST_VALUES // schema.width)
    windows = Windows(with_extras(recording, schema), span, 0, rows).at_most(
        max(steps // span, _FEWEST_WINDOWS)
    )
    clip_rows = (windows.ends[:, None] + np.arange(1 - span, 1)).clip(min=0)
    clips = {name: values[clip_rows] for name, values in windows.recording.values.items()}
    others = np.random.default_rng(0).permutation(len(windows))
    breaks = (recording.breaks[clip_rows] | (clip_rows == 0) | (np.arange(span) == 0)).ravel()
    origins = np.arange(len(windows)) * span + shown - 1
    names = schema.signals["source"].names

    def gains(changed: dict[str, Array]) -> Array:
        values = {
            name: each.reshape(-1, *each.shape[2:]) for name, each in (clips | changed).items()
        }
        cut = Recording(recording.layout, values, breaks)
        return next_gains(score, cut, origins, windows.ends - 1)

    intact = gains({})

    def loss(name: str, first: int, last: int) -> Mean:
        column: int | EllipsisType = names.index(name) if names else ...
        changed = {"source": clips["source"].copy()}
        swapped = slice(shown - last, span - max(first, 1))
        changed["source"][:, swapped, column] = clips["source"][others][:, swapped, column]
        if first == 0 and ("source", column) in schema.ahead_columns:
            at = schema.ahead_columns.index(("source", column))
            changed["ahead"] = clips["ahead"].copy()
            changed["ahead"][..., at] = clips["ahead"][others][..., at]
        lost = intact - gains(changed)
        return Mean.of(lost[np.isfinite(lost)].astype(float))

    return loss


def _strongest_delay(
    loss: _Loss, name: str, lags: tuple[tuple[int, int], ...], losses: list[Mean]
) -> tuple[int, int] | None:
    """The group of lags that matters most, halved for as long as one half clearly leads."""
    (first, last), strongest = max(zip(lags, losses, strict=True), key=lambda each: each[1].value)
    if strongest.p_value >= LEVEL:
        return None
    while first < last:
        middle = (first + last) // 2
        halves = ((first, middle), (middle + 1, last))
        (less, _), (more, half) = sorted((loss(name, *each).value, each) for each in halves)
        if more <= _CLEAR_LEAD * max(less, 0):
            break
        first, last = half
    return first, last


def _lag_groups(history: int) -> tuple[tuple[int, int], ...]:
    """Single lags where they fit; otherwise groups that widen into the past."""
    edges = np.arange(1, history + 2)
    if history > _MOST_LAG_GROUPS + 2:
        edges = np.unique(np.geomspace(1, history + 1, _MOST_LAG_GROUPS + 1).round())
    return tuple((int(first), int(after) - 1) for first, after in pairwise(edges))

"""What a stream's alarms remember. Snapshots store it, so a new layout needs a migration."""

from typing import NamedTuple

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.schema import MAX_SOURCES_TOLD_APART, Layout, Thresholds


class AlarmState(NamedTuple):
    """Zeros are a fresh stream, and a flag is 0 or 1."""

    # These go by column.
    last_values: Array
    repeats: Array
    """For how many rows a column has been as it is now, up to the longest limit of `no_data`."""
    running_means: Array
    """0 stands for one that has not started."""
    is_outside: Array

    # These go by target.
    surprise_cusums: Array
    is_surprising: Array

    settling: Array
    """For how many more rows the forecasts rest on values that were dead, wild or out of range,
    or that came before a start."""
    surge_left: Array
    """The calm steps that a surge still needs in order to clear."""

    # These are of the link of all the sources together.
    link_cusum: Array
    is_link_lost: Array
    roughness: Array
    """Its running mean, for the forecast and for its baseline; see `links`."""
    has_misses: Array
    last_misses: Array
    """By how much each target was missed by those two."""

    # These go by source, where there are several.
    source_cusums: Array
    is_source_lost: Array
    harm: Array
    """The nats of evidence that the forecast is rougher for that source."""
    last_source_misses: Array
    """By how much each target was missed by the forecast without it."""

    @classmethod
    def unpacked(cls, packed: Array, layout: Layout) -> "AlarmState":
        sizes = part_sizes(layout)
        cuts = np.cumsum([size for size in sizes.values() if size])[:-1].tolist()
        parts = iter(np.split(widened(packed, layout), cuts, 1))
        return cls(*(next(parts) if size else np.empty((1, 0)) for size in sizes.values()))

    def packed(self, layout: Layout) -> Array:
        """A float32 state holds each number as two, rounded and then the rest. One would not tell
        two frames' means apart, where those lie far from zero.
        """
        numbers = np.concatenate([part for part in self if part.shape[1]], 1)
        if layout.is_table:
            return numbers
        rounded = numbers.astype(layout.dtype)
        return np.concatenate([rounded, (numbers - rounded).astype(layout.dtype)], 1)

    def under(self, thresholds: Thresholds) -> "AlarmState":
        """For another model of the same columns, less what its thresholds do not watch.

        Its forecasts will miss in their own way, so the roughness starts afresh too.
        """
        follows_source = [bool(each) for each in thresholds.source_links]
        is_kept = {
            ("last_values", "repeats"): bool(thresholds.blank_rows),
            ("running_means", "is_outside"): bool(thresholds.usual_ranges),
            ("surprise_cusums", "is_surprising"): bool(thresholds.surprise),
            ("link_cusum", "is_link_lost"): thresholds.link_lost is not None,
            ("source_cusums", "is_source_lost", "harm"): follows_source or False,
            ("roughness", "has_misses"): False,
        }
        return self._replace(
            **{
                part: getattr(self, part) * kept
                for parts, kept in is_kept.items()
                for part in parts
            }
        )


def part_sizes(layout: Layout) -> dict[str, int]:
    """They depend on the columns alone, so a state passes to any model of the same columns."""
    widths = {role: len(signal.columns) or 1 for role, signal in layout.signals.items()}
    columns, targets = sum(widths.values()), widths["target"]
    sources = widths["source"] if 1 < widths["source"] <= MAX_SOURCES_TOLD_APART else 0
    return (
        dict.fromkeys(AlarmState._fields, 1)
        | dict.fromkeys(("last_values", "repeats", "running_means", "is_outside"), columns)
        | dict.fromkeys(("surprise_cusums", "is_surprising"), targets)
        | dict.fromkeys(("source_cusums", "is_source_lost", "harm"), sources)
        | {"roughness": 2, "last_misses": 2 * targets, "last_source_misses": sources * targets}
    )


def state_size(layout: Layout) -> int:
    return sum(part_sizes(layout).values()) * (1 if layout.is_table else 2)


def widened(packed: Array, layout: Layout) -> Array:
    """A packed state's numbers side by side, in float64."""
    if layout.is_table:
        return packed
    rounded, rest = np.split(packed.astype(float), 2, 1)
    return rounded + rest

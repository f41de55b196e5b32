"""A model's final thresholds: set on healthy rows that it has not seen, and replayed on them."""

from dataclasses import replace
from itertools import zip_longest

from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import typical_run
from teb_deploy.evidence.breaks import series_slices
from teb_deploy.evidence.replay import Replay, replay_alarms
from teb_deploy.evidence.thresholds import (
    first_thresholds,
    link_level,
    surge_levels,
    surprise_levels,
)
from teb_deploy.evidence.trace import Trace
from teb_deploy.evidence.usual import with_usual_values
from teb_deploy.schema import LINK_LOST, SURGE, UNUSUAL, Schema, Thresholds, UsualRanges

MOST_IN_ALARM = 0.005
"""The share of the healthy rows on which any one alarm may be in force."""
_EASING = 1.5
"""An alarm that is in force on more has its levels raised by this, and is replayed."""
_MOST_REPLAYS = 12
"""That is a hundred times the calibrated levels, which already clear nearly every healthy row."""
_MOST_START_ROWS = 64
"""The cap on `start_rows`. A model that reads a week of hourly rows would otherwise miss a broken
link for a week after each start."""
_MOST_SHARE_FOR_START = 0.1
"""The most of a typical unbroken run that `start_rows` may take, or short trials would never raise
an alarm. Their model has learnt from many starts, and its levels were set on them."""


def arm(
    schema: Schema,
    recording: Recording,
    trace: Trace,
    *,
    is_linked: bool,
    other_ranges: dict[str, UsualRanges] | None = None,
) -> tuple[Thresholds, Replay]:
    """Thresholds for a healthy `recording`, and what they do on it.

    They are set from the scores in `trace` of rows that were unseen. `link_lost` needs a link,
    and gains that are high enough for its loss to show. `other_ranges` are kept for the series
    that these rows lack.
    """
    series, gain = list(series_slices(trace)), trace.gain
    thresholds = first_thresholds(trace.kl, [gain[rows] for rows in series] if is_linked else [])
    thresholds = replace(thresholds, series_ranges=other_ranges or {})
    if thresholds.link_lost is not None:
        of_sources = (link_level([own[rows] for rows in series]) for own in trace.gain_by_source.T)
        thresholds = replace(thresholds, source_links=tuple(of_sources))
    thresholds = with_usual_values(thresholds, schema, recording, is_linked=is_linked)
    thresholds = replace(thresholds, start_rows=_start_rows(schema, recording))
    if (surprise := trace.surprise) is not None:
        levels, allowances = surprise_levels([surprise[rows] for rows in series])
        thresholds = replace(thresholds, surprise=levels, surprise_allowance=allowances)
    healthy = replace(recording, wild={})  # An alarm on a wild value is no reason to ease it.
    replay = replay_alarms(trace, thresholds, healthy)
    for _ in range(_MOST_REPLAYS):
        noisy = {name for name, each in replay.figures().items() if each.share > MOST_IN_ALARM}
        if not noisy & {LINK_LOST, UNUSUAL, SURGE}:
            break
        thresholds = _eased(thresholds, noisy, trace)
        replay = replay_alarms(trace, thresholds, healthy)
    return thresholds, replay_alarms(trace, thresholds, recording) if recording.wild else replay


def rearm(
    earlier: Thresholds, schema: Schema, recording: Recording, trace: Trace, *, is_linked: bool
) -> Thresholds:
    """As `arm`, for newer rows that take the place of those behind `earlier`.

    The ranges of absent series stay, and neither `frozen_rows` nor `start_rows` ever falls.
    """
    thresholds, _ = arm(
        schema, recording, trace, is_linked=is_linked, other_ranges=earlier.series_ranges
    )
    pairs = zip_longest(earlier.frozen_rows, thresholds.frozen_rows)
    longest = tuple(new and max(old or 0, new) for old, new in pairs)
    start_rows = max(earlier.start_rows, thresholds.start_rows)
    return replace(thresholds, frozen_rows=longest, start_rows=start_rows)


def with_link_levels_of(other: Thresholds, thresholds: Thresholds) -> Thresholds:
    return replace(
        thresholds,
        link_lost=other.link_lost,
        gain_clip=other.gain_clip,
        gain_allowance=other.gain_allowance,
        source_links=other.source_links,
    )


def _start_rows(schema: Schema, recording: Recording) -> int:
    """The rows that fill the model's window, within the two caps.

    A model with no `recent` needs none, since it gives no forecast until its window is full.
    """
    affordable = int(_MOST_SHARE_FOR_START * typical_run(recording))
    return min(schema.recent or 0, _MOST_START_ROWS, affordable)


def _eased(thresholds: Thresholds, noisy: set[str], trace: Trace) -> Thresholds:
    """The ranges and the limits of `no_data` are left alone, since these very rows set them."""
    eased = thresholds.with_sensitivity(1 / _EASING)
    if LINK_LOST in noisy:
        thresholds = with_link_levels_of(eased, thresholds)
    if UNUSUAL in noisy:
        thresholds = replace(thresholds, surprise=eased.surprise)
    if SURGE in noisy:
        surge, release = max(surge_levels(trace.kl), (eased.surge, eased.surge_release))
        thresholds = replace(thresholds, surge=surge, surge_release=release)
    return thresholds

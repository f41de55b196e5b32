"""Whether a stream's links still hold: that of all its sources together, and that of each.

`gain` is the log-likelihood ratio of "coupled" against "uncoupled", so a CUSUM of its negative is
the quickest detector of a broken link. But when all forecasts miss more widely than they claim,
after a drift or through another source's fault, the sharpest loses most and `gain` falls too.

So a second witness must agree: the *roughness* of a forecast, which is the squared change in its
miss from one row to the next. That owes nothing to its spread, or to a bias that lasts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from teb_deploy.answers.alarms.state import AlarmState
from teb_deploy.answers.flags import any_column, is_defined
from teb_deploy.data.recording import Array
from teb_deploy.schema import LinkLevel, Thresholds

_SMOOTHING = 0.1
"""The newest row's weight in the mean roughness. At twice this, drifts got through again."""
_STILL_HELPING = 0.8
"""The sources still help while the mean roughness is under this share of that without them. At 1,
the cut link of a slow source was found three times as late."""
_PROVEN_HARM, _MOST_HARM_PER_ROW = 8.0, 2.0
"""In nats. A sound source gets so far about once in 3,000 tries, and never in under four rows."""
_LIKELY_HARM = 4.0
"""Enough for the first source to be named, since no other's fault can then be misleading. At 2, a
drift was laid on some source on 4% of its rows."""
_AS_LIKELY = 2.0
"""In nats. A source that lies this near to the most harmful one may be the culprit too."""
_TINY = 1e-12
_UNARMED = LinkLevel(level=0, clip=0, allowance=0)

LINK_PARTS = ("link_cusum", "is_link_lost", "roughness", "has_misses")
SOURCE_PARTS = ("source_cusums", "is_source_lost", "harm")
"""With these parts of the state at zero, there is no evidence against any link."""


class LinkScores(NamedTuple):
    """What a model says of one row. NaN is no evidence."""

    gain: Array
    misses: Array | None = None
    """(streams, 2, targets). A file of format 1 or 2 has none, and needs no second witness."""
    source_gains: Array | None = None
    source_misses: Array | None = None
    """(streams, sources, targets), of the forecasts without each, if they are told apart."""


def follow_links(
    state: AlarmState, thresholds: Thresholds, scores: LinkScores, counts: Array
) -> AlarmState:
    """Take one row. Only the streams for which it `counts` are changed."""
    may_raise = counts
    if scores.misses is not None:
        state = _follow_misses(state, scores, counts)
        with_sources, without = np.split(state.roughness, 2, 1)
        may_raise = counts & (with_sources >= _STILL_HELPING * without)
    cusum, is_lost = _follow_cusums(
        state.link_cusum,
        state.is_link_lost,
        [thresholds.whole_link],
        scores.gain,
        counts,
        may_raise,
    )
    state = state._replace(link_cusum=cusum, is_link_lost=is_lost)
    if scores.source_gains is None:
        return state

    most_harm = state.harm.max(1, keepdims=True).clip(min=_LIKELY_HARM)
    needed = np.where(state.is_source_lost.max(1, keepdims=True) > 0, _PROVEN_HARM, most_harm)
    cusums, is_lost = _follow_cusums(
        state.source_cusums,
        state.is_source_lost,
        thresholds.source_links,
        scores.source_gains,
        counts,
        may_raise=counts & (state.harm >= needed),
    )
    # Either witness can clear a source.
    return state._replace(source_cusums=cusums, is_source_lost=is_lost & (state.harm > 0))


def blamed_sources(state: AlarmState) -> Array:
    """Those whose links are lost, where sources are told apart.

    Until one's own link is, the loss of the whole is laid on all that are about as likely.
    With no real evidence against any, that is all of them.
    """
    most_harm = state.harm.max(1, keepdims=True)
    is_suspect = (state.harm >= most_harm - _AS_LIKELY) | (most_harm <= _AS_LIKELY)
    has_no_culprit = state.is_link_lost & ~any_column(state.is_source_lost)
    return state.is_source_lost | (has_no_culprit & is_suspect)


def _follow_cusums(
    cusums: Array,
    was_lost: Array,
    links: Sequence[LinkLevel | None],
    gains: Array,
    counts: Array,
    may_raise: Array,
) -> tuple[Array, Array]:
    """The next sums, and whether each link is lost."""
    armed = (each or _UNARMED for each in links)
    level, clip, allowance = np.array([(e.level, e.clip, e.allowance) for e in armed], float).T
    loss = np.where(counts, (-allowance - gains).clip(max=clip), 0)
    # The sum is held at its level, so that a long outage clears as fast as a short one.
    cusums = (cusums + loss).clip(0, level)
    is_raised = (cusums >= level) & may_raise
    return cusums, ((was_lost > 0) | is_raised) & (cusums > 0)


def _follow_misses(state: AlarmState, scores: LinkScores, counts: Array) -> AlarmState:
    assert scores.misses is not None
    targets = scores.misses.shape[2]
    misses = scores.misses.reshape(-1, 2 * targets)
    has_misses, had_misses = counts & is_defined(misses[:, :1]), state.has_misses > 0
    has_changes = has_misses & had_misses

    changes = (misses - state.last_misses).reshape(-1, 2, targets)
    surplus = (changes * changes).sum(2) - state.roughness
    state = state._replace(
        roughness=state.roughness + np.where(has_changes, _SMOOTHING * surplus, 0),
        has_misses=has_misses | had_misses,
        last_misses=np.where(has_misses, misses, state.last_misses),
    )
    if scores.source_misses is None:
        return state

    _, sources, _ = scores.source_misses.shape
    misses = scores.source_misses.reshape(-1, sources * targets)
    without = (misses - state.last_source_misses).reshape(-1, sources, targets)
    return state._replace(
        harm=np.where(has_changes, _next_harm(state, changes[:, :1], without), state.harm),
        last_source_misses=np.where(has_misses, misses, state.last_source_misses),
    )


def _next_harm(state: AlarmState, own: Array, without: Array) -> Array:
    """From the changes in the misses of the forecast, and of those without each source."""
    # This is the log-likelihood ratio of two normal forecasts with one variance: that which
    # takes only half of a source's effect, and that which takes it all.
    variance = (state.roughness[:, :1] / own.shape[2]).clip(min=_TINY)
    halfway = (own + without) / 2
    ratio = (own * own - halfway * halfway).sum(2) / variance / 2
    # During a fault a sound source builds up credit, or luck would convict it in the end.
    lost_links = state.is_link_lost + state.is_source_lost.max(1, keepdims=True)
    least = np.where(lost_links + state.source_cusums > 0, -_PROVEN_HARM, 0.0)
    return (state.harm + ratio.clip(max=_MOST_HARM_PER_ROW)).clip(least, _PROVEN_HARM)

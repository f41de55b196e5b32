"""Whether a stream's links still hold: that of all its sources together, and that of each.

`gain` is the log-likelihood ratio of "coupled" against "uncoupled", so a CUSUM of its negative is
the quickest detector of a broken link. But when all forecasts miss more widely than they claim,
after a drift or through another source's fault, the sharpest loses most and `gain` falls too.

So a second witness must agree: the *roughness* of a forecast, which is the squared change in its
miss from one row to the next. That owes nothing to its spread, or to a bias that lasts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import sub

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


@dataclass(slots=True)
class Link:
    """The evidence against the whole link, or against one source's."""

    cusum: float = 0.0
    is_lost: bool = False
    harm: float = 0.0
    """For one source: the nats of evidence that the forecast is rougher for it."""

    def follow(self, levels: LinkLevel, gain: float, is_confirmed: bool) -> None:
        # The sum is held at its level, so that a long outage clears as fast as a short one.
        loss = min(-gain - levels.allowance, levels.clip)
        self.cusum = min(max(self.cusum + loss, 0.0), levels.level)
        is_raised = self.cusum == levels.level and is_confirmed
        self.is_lost = (self.is_lost or is_raised) and self.cusum > 0


@dataclass(slots=True)
class LinkStates:
    whole: Link = field(default_factory=Link)
    sources: list[Link] = field(default_factory=list)
    """One for each, if they are told apart."""
    last_misses: Sequence[Sequence[float]] = ()
    """By how much each target was missed: by the forecast, by its baseline, and then by the
    forecast without each source."""
    roughness: Sequence[float] = ()
    """Its running mean, for the forecast and for its baseline."""

    @property
    def is_lost(self) -> bool:
        return self.whole.is_lost or any(link.is_lost for link in self.sources)

    def update(
        self,
        thresholds: Thresholds,
        gain: float,
        source_gains: Sequence[float],
        misses: Sequence[Sequence[float]],
    ) -> None:
        """Take one row. A file of format 1 or 2 gives no misses, and needs no second witness."""
        if source_gains and not self.sources:
            self.sources = [Link() for _ in source_gains]
        if misses and not math.isnan(misses[0][0]):
            if self.last_misses:
                self._follow_roughness(misses)
            self.last_misses = misses

        with_sources, without = self.roughness or (0.0, 0.0)
        assert thresholds.whole_link is not None
        self.whole.follow(thresholds.whole_link, gain, with_sources >= _STILL_HELPING * without)
        if source_gains:
            self._follow_sources(thresholds.source_links, source_gains)

    def blamed(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The sources whose links are lost, the worst first.

        Until one's own link is, the loss of the whole is laid on all that are about as likely.
        With no real evidence against any, that is all of them.
        """
        if not self.is_lost:
            return ()
        if not self.sources:
            return names
        worst_first = sorted(zip(names, self.sources, strict=True), key=lambda each: -each[1].harm)
        most_harm = worst_first[0][1].harm
        least_harm = most_harm - _AS_LIKELY if most_harm > _AS_LIKELY else -math.inf
        lost = tuple(name for name, link in worst_first if link.is_lost)
        return lost or tuple(name for name, link in worst_first if link.harm >= least_harm)

    def under(self, thresholds: Thresholds) -> "LinkStates":
        """A copy for another model's thresholds, whose forecasts will miss in their own way."""
        whole = Link(self.whole.cusum, self.whole.is_lost)
        pairs = zip(self.sources, thresholds.source_links, strict=False)
        sources = [Link(own.cusum, own.is_lost, own.harm) if on else Link() for own, on in pairs]
        return LinkStates(whole, sources)

    def _follow_sources(self, levels: Sequence[LinkLevel | None], gains: Sequence[float]) -> None:
        needed = _PROVEN_HARM
        if not any(link.is_lost for link in self.sources):
            needed = max(_LIKELY_HARM, *(link.harm for link in self.sources))
        for link, own, gain in zip(self.sources, levels, gains, strict=True):
            if own is not None:
                link.follow(own, gain, is_confirmed=link.harm >= needed)
            link.is_lost = link.is_lost and link.harm > 0  # Either witness can clear a source.

    def _follow_roughness(self, misses: Sequence[Sequence[float]]) -> None:
        pairs = zip(misses, self.last_misses, strict=True)
        own, baseline, *left_out = ([*map(sub, now, last)] for now, last in pairs)
        means = zip((own, baseline), self.roughness or (0.0, 0.0), strict=True)
        self.roughness = [mean + _SMOOTHING * (_square(each) - mean) for each, mean in means]

        # This is the log-likelihood ratio of two normal forecasts with one variance: that which
        # takes only half of a source's effect, and that which takes it all.
        variance, is_any_lost = max(self.roughness[0] / len(own), _TINY), self.is_lost
        for link, without in zip(self.sources, left_out, strict=True):
            halfway = [(first + second) / 2 for first, second in zip(own, without, strict=True)]
            ratio = min((_square(own) - _square(halfway)) / variance / 2, _MOST_HARM_PER_ROW)
            # During a fault a sound source builds up credit, or luck would convict it in the end.
            least = -_PROVEN_HARM if is_any_lost or link.cusum > 0 else 0.0
            link.harm = min(max(link.harm + ratio, least), _PROVEN_HARM)


def _square(changes: list[float]) -> float:
    length = math.hypot(*changes)
    return length * length

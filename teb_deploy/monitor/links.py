"""Whether a stream's links still hold: that of all its sources together, and that of each.

`gain` is the log-likelihood ratio of "coupled" against "uncoupled", so a CUSUM of its negative is
the quickest detector of a broken link. But when all forecasts miss more widely than they claim,
after a drift or through another source's fault, the sharpest loses most and `gain` falls too.

So a second witness must agree: the *roughness* of each forecast, which is the squared change in its
miss from one row to the next. That owes nothing to its spread, or to a bias that lasts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import sub

from teb_deploy.schema import LinkLevel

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
_TINY = 1e-12


@dataclass(slots=True)
class LinkStates:
    """The first two lists go by link: the whole, and then each source's if they are told apart."""

    cusums: list[float] = field(default_factory=lambda: [0.0])
    is_lost: list[bool] = field(default_factory=lambda: [False])
    last_misses: Sequence[Sequence[float]] = ()
    """By how much the forecast missed each target, and then the same without each link."""
    roughness: Sequence[float] = ()
    """The running mean, for each of those forecasts."""
    harms: Sequence[float] = ()
    """By source, a CUSUM of the evidence that the forecast is rougher with it than without."""

    def update(
        self,
        levels: Sequence[LinkLevel | None],
        gains: Sequence[float],
        misses: Sequence[Sequence[float]],
    ) -> None:
        """Take one row's gain of each link. A link whose level is None is not armed."""
        if new := len(gains) - len(self.cusums):
            self.cusums += [0.0] * new
            self.is_lost += [False] * new
        if misses and not math.isnan(misses[0][0]):
            if self.last_misses:
                self._follow_roughness(misses)
            self.last_misses = misses
        for link, (own, gain) in enumerate(zip(levels, gains, strict=False)):
            if own is None:
                continue
            cusum = self.cusums[link] + min(-gain - own.allowance, own.clip)
            if cusum <= 0:
                self.cusums[link], self.is_lost[link] = 0.0, False
            elif cusum >= own.level:
                # It is held at the level, so that a long outage clears as fast as a short one.
                self.cusums[link] = own.level
                self.is_lost[link] = self.is_lost[link] or self._is_confirmed(link)
            else:
                self.cusums[link] = cusum
        for link, harm in enumerate(self.harms, 1):
            if not harm:  # Either witness can clear a source.
                self.is_lost[link] = False

    def blamed(self, sources: tuple[str, ...]) -> tuple[str, ...]:
        """The sources whose links are lost, the worst first.

        Until one's own link is, the loss of the whole is laid on all that are about as likely.
        """
        if True not in self.is_lost:
            return ()
        if not self.harms:
            return sources
        # Of two that are proven to do harm, the forecast is smoother without the worse.
        evidence = zip(sources, self.harms, self.roughness[2:], strict=True)
        blame = {name: (harm, -roughness) for name, harm, roughness in evidence}
        if not (named := [*compress(sources, self.is_lost[1:])]):
            losing = [*compress(sources, self.cusums[1:])] or sources
            most_harm = max(blame[name][0] for name in losing)
            named = [name for name in losing if blame[name][0] >= most_harm / 2]
        return tuple(sorted(named, key=blame.__getitem__, reverse=True))

    def _follow_roughness(self, misses: Sequence[Sequence[float]]) -> None:
        now = [change * change for change in map(math.dist, misses, self.last_misses)]
        means = zip(now, self.roughness or [0.0] * len(now), strict=True)
        self.roughness = [mean + _SMOOTHING * (newest - mean) for newest, mean in means]
        if len(now) > 2:
            self._follow_harms(misses, now)

    def _follow_harms(self, misses: Sequence[Sequence[float]], now: list[float]) -> None:
        """The evidence is the log-likelihood ratio of two normal forecasts with one variance: that
        which goes halfway to the one without the source, and that which stays.
        """
        variance, harms = max(self.roughness[0] / len(misses[0]), _TINY), []
        change = [*map(sub, misses[0], self.last_misses[0])]
        for at, harm in enumerate(self.harms or [0.0] * len(now[2:]), 2):
            apart = math.dist(change, [*map(sub, misses[at], self.last_misses[at])])
            halfway = (now[0] + now[at]) / 2 - apart * apart / 4
            ratio = min((now[0] - halfway) / variance / 2, _MOST_HARM_PER_ROW)
            harms.append(min(max(harm + ratio, 0.0), _PROVEN_HARM))
        self.harms = harms

    def _is_confirmed(self, link: int) -> bool:
        """By the second witness. A file of format 1 or 2 has none."""
        if not self.roughness:
            return True
        if link == 0:
            return self.roughness[0] >= _STILL_HELPING * self.roughness[1]
        harm, is_first = self.harms[link - 1], True not in self.is_lost[1:]
        return harm >= _PROVEN_HARM or (is_first and harm >= max(_LIKELY_HARM, *self.harms))

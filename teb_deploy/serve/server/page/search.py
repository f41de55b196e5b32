"""Finding streams and alarm episodes by what an operator types."""

import heapq
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache

from teb_deploy.schema import GRAVEST_FIRST
from teb_deploy.serve.server.limits import MAX_ID_LENGTH
from teb_deploy.serve.server.streams.episodes import Episode
from teb_deploy.serve.server.streams.served import ServedStream

STATES = (*GRAVEST_FIRST, "unscored", "healthy")
"""In the order of the list."""

_SORT_KEYS_KEPT = 1 << 15
_NUMBER = re.compile(r"0*([0-9]+)")
_DATE_OR_TIME = re.compile(r"\d{4}-[\d-]*|\d\d:[\d:]*")
"""Or the start of one. A bare number is taken for part of a name, since every date has a 2."""


def state_of(stream: ServedStream) -> str:
    return stream.alarm or ("healthy" if stream.scoring else "unscored")


def find_streams(
    streams: Mapping[str, ServedStream], typed: str, most: int
) -> tuple[list[str], int]:
    """The first ids that hold the `typed` text, and how many do.

    One that was typed whole comes first, and then the gravest.
    """
    wanted = typed.strip().casefold()

    def order(stream_id: str) -> tuple[bool, bool, int, str, str]:
        is_inexact, is_partial = stream_id != typed, stream_id.strip().casefold() != wanted
        gravity = STATES.index(state_of(streams[stream_id]))
        return is_inexact, is_partial, gravity, _natural(stream_id), stream_id

    found = [stream_id for stream_id in streams if wanted in stream_id.casefold()]
    return heapq.nsmallest(most, found, order), len(found)


def find_episodes(episodes: list[Episode], typed: str) -> list[Episode]:
    """Those that have all the `typed` words. Words that stand together in a name must do so."""
    words = typed.casefold().split()
    if not words:
        return episodes
    names = [_names(episode) for episode in episodes]
    found = list(zip(episodes, names, strict=True))
    for phrase in _phrases(words, "\n".join(dict.fromkeys(names))):
        found = [*filter(_test_for(phrase), found)]
    return [episode for episode, _ in found]


def _test_for(phrase: str) -> Callable[[tuple[Episode, str]], object]:
    """Whether an episode, which comes with its `_names`, has the phrase."""
    is_in, may_be_time = _finder(phrase), _DATE_OR_TIME.fullmatch(phrase)

    def has_phrase(named: tuple[Episode, str]) -> object:
        episode, names = named
        if phrase.isdigit():  # By itself, a number tells streams apart. It is not the 2 of "co2".
            return is_in(episode.stream) or phrase in episode.columns
        return is_in(names) or (may_be_time and f" {phrase}" in _times(episode))

    return has_phrase


def _phrases(words: list[str], all_names: str) -> list[str]:
    """So "pump 2 rain" is "pump 2" and "rain", and does not find the column "rain 2" of pump 7."""
    phrases = words[:1]
    for word in words[1:]:
        if _finder(longer := f"{phrases[-1]} {word}")(all_names):
            phrases[-1] = longer
        else:
            phrases.append(word)
    return phrases


def _finder(phrase: str) -> Callable[[str], object]:
    """A number is found only whole, so that "pump 2" is not pump 20."""
    before, after = r"(?<!\d)" * phrase[0].isdigit(), r"(?!\d)" * phrase[-1].isdigit()
    return re.compile(before + re.escape(phrase) + after).search


def _names(episode: Episode) -> str:
    """A line for each."""
    never_cleared = "" if episode.ended in (None, "cleared") else str(episode.ended)
    alarm = episode.alarm, episode.alarm.replace("_", " "), never_cleared
    return "\n".join((episode.model, episode.stream, *alarm, *episode.columns)).casefold()


def _times(episode: Episode) -> str:
    """Its start and any end as the page shows them, each after a space."""
    end = episode.end, episode.end_utc_offset
    if episode.ended != "cleared":
        end = episode.cleared_at, 0
    ends = (episode.start, episode.start_utc_offset), end
    return "".join(f" {time + timedelta(seconds=offset or 0)}" for time, offset in ends if time)


@lru_cache(_SORT_KEYS_KEPT)
def _natural(stream_id: str) -> str:
    """With each number's length before it, "pump 2" sorts before "pump 10"."""
    width = len(str(MAX_ID_LENGTH))
    return _NUMBER.sub(lambda found: f"{len(found[1]):0{width}}{found[1]}", stream_id.casefold())

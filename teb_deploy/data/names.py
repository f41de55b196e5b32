"""The names of columns: looking for words in them, and listing many."""

import re
from collections.abc import Container, Sequence
from itertools import groupby

_SHORTEST_RUN = 4
"""Fewer neighbours take no more room when each is named."""


def any_word(words: str) -> re.Pattern[str]:
    """A pattern for one of the `words`, separated by bars, where it is no part of a longer word."""
    return re.compile(rf"(?<![a-z])({words})(?![a-z])", re.I)


def words_of(name: str) -> str:
    """With a space between the words of a name such as windDir."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name)


def in_runs(names: Sequence[str], chosen: Container[str]) -> str:
    """The `chosen` ones, with neighbours given by their ends, as in "ch2, ch10 to ch19"."""
    parts: list[str] = []
    for is_chosen, neighbours in groupby(names, lambda name: name in chosen):
        run = list(neighbours)
        if is_chosen:
            parts += [f"{run[0]} to {run[-1]}"] if len(run) >= _SHORTEST_RUN else run
    return ", ".join(parts)

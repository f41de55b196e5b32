"""The direct links of a table: every target in turn, and one level over all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from teb_deploy.console import note, progress
from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import keep_rows
from teb_deploy.data.windows import first_rows
from teb_deploy.evidence.leftover import FARTHEST_LAG
from teb_deploy.evidence.verdict import LEVEL, discoveries
from teb_deploy.graph.background import Background
from teb_deploy.graph.channels import Channels
from teb_deploy.graph.conditional import Aspect, Effect, findings
from teb_deploy.graph.screening import Screen
from teb_deploy.graph.terms import Terms

_MOST_ROWS = 10_000
"""These show a link of 0.003 nats. More would cost time, and bring up the flaws of any regression
as if they were links."""
_ROWS_OF_A_SERIES = 500
"""To keep within that, a series is cut no shorter than this. Whole series go instead."""


@dataclass(frozen=True)
class Link:
    """A source that informs a target when all the other columns are given."""

    source: str
    target: str
    transfer_entropy: float
    """In nats a step, given the other columns."""
    delay: int
    """The rows from the source's value to the target's, where it acts most."""
    p_value: float
    """For this pair alone, at any delay and in any shape."""
    acts_on: Aspect
    together_with: str | None
    """Where it acts most through a product, the other column in that. It may be the target."""


def longest_delay(recording: Recording, history: int | None) -> int:
    """At most the user's `history`, and half the rows of a usual unbroken stretch."""
    starts = first_rows(recording)
    return int(np.clip(np.median(np.bincount(starts)[starts]) // 2, 1, history or FARTHEST_LAG))


def direct_links(
    recording: Recording, sources: Sequence[str], targets: Sequence[str], history: int
) -> list[Link]:
    """Strongest first, with delays up to `history`. The chance that any is false is `LEVEL`.

    Every column of the recording is given in every test, whatever its role.
    """
    recording = _latest_rows(recording)
    channels = Channels.of(recording)
    terms = Terms(channels, history)
    screen, background = Screen(terms), Background(recording, channels)
    candidates, pairs = list[Link](), 0
    with progress("Searching for direct links", len(targets)) as update:
        for done, target in enumerate(targets):
            update(done, f"{done} of {len(targets)} targets")
            others = [source for source in sources if source != target]
            found = list(findings(target, others, screen, background))
            for source in dict.fromkeys(each.source for each in found):
                own = [each for each in found if each.source == source]
                candidates.append(_link(target, own, terms))
            pairs += len(others)
    # The pairs that had no term count among the tests all the same.
    p_values = [link.p_value for link in candidates] + [1.0] * (pairs - len(candidates))
    links = compress(candidates, discoveries(p_values))
    return sorted(links, key=lambda link: -link.transfer_entropy)


def _link(target: str, own: Sequence[Effect], terms: Terms) -> Link:
    """From one source's findings. The clearest describes it, and all clear ones add their nats."""
    clearest = min(own, key=lambda each: each.log_p)
    source, read = clearest.source, terms.columns_of(clearest.term)
    lags = compress(clearest.term.lags, [column == source for column in read])
    return Link(
        source=source,
        target=target,
        transfer_entropy=sum(each.nats for each in own if each.log_p < math.log(LEVEL)),
        delay=min(lag.delay for lag in lags),
        p_value=math.exp(clearest.log_p),
        acts_on=clearest.aspect,
        together_with=next((column for column in read if column != source), None),
    )


def _latest_rows(recording: Recording) -> Recording:
    if len(recording) <= _MOST_ROWS:
        return recording
    each_series = [rows for _, rows in recording.rows_by_series()]
    length = max(_MOST_ROWS // len(each_series), _ROWS_OF_A_SERIES)
    is_kept = np.zeros(len(recording), bool)
    is_kept[np.concatenate([rows[-length:] for rows in each_series])[-_MOST_ROWS:]] = True
    note(f"Direct links are searched for in the latest {is_kept.sum():,} rows.")
    return keep_rows(recording, is_kept)

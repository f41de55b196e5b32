"""What each source tells of the target, given all the others, and after what delay."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from teb_deploy.data.least_squares import residuals
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import first_rows
from teb_deploy.evidence.breaks import LinkBreak, is_outside_breaks
from teb_deploy.evidence.leftover import tamed
from teb_deploy.evidence.links import Links
from teb_deploy.evidence.verdict import (
    LEVEL,
    Evidence,
    Verdict,
    holm_levels,
    horizon_p_value,
    judge,
    judge_horizon,
)
from teb_deploy.schema import Schema

_OWN_LAGS = 4
"""A source's news is what so many of its own last values did not foretell."""
_CLEAR_CORRELATION = 4.0
"""In standard errors. Luck reaches that at one of a hundred delays about once in fifty."""
_MOST_ROWS = 20_000
"""More do not change which delay stands out."""


@dataclass(frozen=True)
class SourceLead:
    lead: int
    gain: float
    interval: tuple[float, float]
    verdict: Verdict
    """At 1% over the source's leads. It is never "transfer" unless the source's own is."""


@dataclass(frozen=True)
class SourceFigures:
    transfer_entropy: float
    """Its mean gain over the forecast that has all the other sources, averaged over the leads."""
    interval: tuple[float, float]
    verdict: Verdict
    """At 1% over all the sources."""
    delay: int | None
    """The rows from a value of the source to the target that it tells most of. It is 0 where what
    is known ahead matters most, and None without a link or where no delay stands out."""
    by_lead: tuple[SourceLead, ...] = ()
    """Empty without a horizon. Where there are very many rows, it has evenly spread leads."""
    by_delay: dict[int, float] = field(default_factory=dict, repr=False)
    """For each delay, the share of the forecast's moves that the source's news there explains."""

    def figures(self) -> dict[str, object]:
        hidden = {"by_delay"} if self.by_lead else {"by_delay", "by_lead"}
        return {name: value for name, value in asdict(self).items() if name not in hidden}


def source_figures(
    links: Links,
    schema: Schema,
    recording: Recording,
    verdict: Verdict,
    breaks: tuple[LinkBreak, ...],
) -> dict[str, SourceFigures]:
    """By name. `verdict` and `breaks` are those of all the sources together.

    It is empty for frames, and for a model of several sources that cannot leave one out.
    """
    names = schema.signals["source"].names
    if schema.is_table and len(names) == 1:
        return {names[0]: _figures(links, verdict, schema, recording, 0)}
    # One broken link spoils the figures of every source, so those rows are left out.
    rows = is_outside_breaks(links.trace, breaks)
    by_source = {
        name: links.given_the_others(name, schema, recording, rows)
        for name in links.trace.by_source
    }
    verdicts = _verdicts([*by_source.values()], is_linked=verdict == "transfer" or not rows.all())
    return {
        name: _figures(own, verdicts[at], schema, recording, at)
        for at, (name, own) in enumerate(by_source.items())
    }


def _verdicts(by_source: list[Links], is_linked: bool) -> list[Verdict]:
    """A source is credited only if the sources together are, and it does no clear harm."""
    tests = [(links.by_lead(), links.evidence(leads=slice(None))) for links in by_source]
    levels, verdicts = holm_levels([horizon_p_value(*test) for test in tests]), []
    for links, (leads, pooled), level in zip(by_source, tests, levels, strict=True):
        verdict, _ = judge_horizon(leads, pooled, links.calibration, level=level)
        may_be_credited = is_linked and pooled.interval[1] > 0
        verdicts.append(verdict if may_be_credited or verdict == "none" else "inconclusive")
    return verdicts


def _figures(
    links: Links, verdict: Verdict, schema: Schema, recording: Recording, at: int
) -> SourceFigures:
    pooled, leads = links.evidence(leads=slice(None)), links.by_lead()
    by_lead = _by_lead(links, leads, verdict) if len(leads) > 1 else ()
    figures = SourceFigures(pooled.gain.value, pooled.interval, verdict, None, by_lead)
    if verdict != "transfer":
        return figures
    # The first lead that the source informs leaves the most delays to choose from.
    p_values = np.array([each.p_value for each in leads])
    informed = np.flatnonzero(p_values < LEVEL / len(p_values))
    lead = informed[0] if len(informed) else p_values.argmin()
    return _with_delay(figures, links, int(lead), schema, recording, at)


def _by_lead(links: Links, leads: list[Evidence], verdict: Verdict) -> tuple[SourceLead, ...]:
    """`verdict` is the source's, over all its leads."""
    levels, figures = holm_levels([evidence.p_value for evidence in leads]), []
    for lead, evidence, level in zip(links.leads, leads, levels, strict=True):
        own, _ = judge(evidence, links.calibration, level)
        if own == "transfer" and verdict != "transfer":
            own = "inconclusive"
        if evidence.rows > 1:
            figures.append(SourceLead(lead, evidence.gain.value, evidence.interval, own))
    return tuple(figures)


def _with_delay(
    figures: SourceFigures, links: Links, lead: int, schema: Schema, recording: Recording, at: int
) -> SourceFigures:
    """From how the forecast's moves at one of the `links`' leads follow the news of a source.

    Their sizes are compared too, for a source that acts by its size or by a product with another.
    """
    trace = links.trace.take(slice(-_MOST_ROWS, None))
    origins, first = trace.row - 1, first_rows(recording)
    news = _news(recording.values["source"][:, at], first)
    moves = tamed(trace.outcomes.move[:, lead])
    causes, effects = (tamed(np.hstack([each, abs(each)])) for each in (news, moves))
    is_ahead = ("source", at) in schema.ahead_columns
    shares, rows_ahead = {}, links.leads[lead]
    shortest = 0 if is_ahead else rows_ahead
    for delay in range(shortest, rows_ahead + (schema.recent or schema.history)):
        rows = origins + rows_ahead - delay
        reaches = (rows >= first[origins]) & (rows < len(recording))
        correlations = causes[rows[reaches]].T @ effects[reaches] / len(origins)
        shares[delay] = float(np.square(correlations).max())
    best = max(shares, key=shares.__getitem__)
    stands_out = shares[best] * len(origins) > _CLEAR_CORRELATION**2
    return replace(figures, delay=best if stands_out else None, by_delay=shares)


def _news(values: Array, first: Array) -> Array:
    """(rows, 1). Without this step, a smooth source would seem to act at every delay."""
    lags = np.maximum(np.arange(len(values))[:, None] - np.arange(1 + _OWN_LAGS), first[:, None])
    windows, news = values[lags], np.zeros((len(values), 1))
    if (is_whole := np.isfinite(windows).all(1)).any():
        news[is_whole] = residuals(windows[is_whole, 1:], windows[is_whole, :1])
    return tamed(news)

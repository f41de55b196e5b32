"""A model's figures on rows that it has not seen: for the whole, and each series, lead and target.

They answer two questions. Whether the source informs the target is asked of every row. How good
the forecasts are is asked of later rows than the model saw, since those between its training rows
would flatter a series that drifts.
"""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from teb_deploy.data.cleaning.outliers import wild_counts
from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.breaks import LinkBreak, find_breaks, judge_breaks, series_slices
from teb_deploy.evidence.links import Links
from teb_deploy.evidence.means import beats
from teb_deploy.evidence.provenance import training_caution
from teb_deploy.evidence.replay import AlarmFigures, Replay
from teb_deploy.evidence.sources import SourceFigures, source_figures
from teb_deploy.evidence.trace import Trace
from teb_deploy.evidence.verdict import (
    Evidence,
    Verdict,
    discoveries,
    holm_levels,
    judge,
    judge_horizon,
)
from teb_deploy.schema import Calibration, Schema

_MOST_EXPECTED_GAINS = 4000
"""Rows times targets. Each takes an integral."""
_CLEARLY_WORSE = 1.1
"""An RMSE this many times persistence's is reported, if it is also more than luck."""
_PLAINLY_WORSE = 1.5
"""And this many times in any case, since a few wild errors never pass a test of their mean."""


@dataclass(frozen=True)
class TargetFigures:
    gain: float | None
    """Its part of the mean `gain`, one step ahead. A format 1 file gives only the whole."""
    interval: tuple[float, float] | None
    linked: bool
    """Whether the source is shown to inform it at some lead, at 1% over all the targets."""


@dataclass(frozen=True)
class SeriesFigures:
    transfer_entropy: float
    interval: tuple[float, float]
    verdict: Verdict
    """For this series alone, at 1%."""
    rmse: dict[str, float]
    rows: int


@dataclass(frozen=True)
class LeadFigures:
    lead: int
    rmse: float
    baseline_rmse: float
    gain: float
    coverage: float
    """The share of outcomes between the forecast's 5% and 95% quantiles."""
    verdict: Verdict
    """At 1% over all the leads."""


@dataclass(frozen=True)
class Evaluation:
    """A model's figures on held-out rows. Information is in nats."""

    transfer_entropy: float
    """Mean `gain`, one step ahead. Unless the model is `calibrated`, it is only a score."""
    interval: tuple[float, float]
    verdict: Verdict
    reason: str
    warning: str | None
    """Set where the model is clearly worse than persistence. The reason then starts with it."""
    caution: str | None
    """Set where the model was, or may have been, trained on these rows. The reason has it too."""
    link_breaks: tuple[LinkBreak, ...]
    """Where the link that training found is lost within these rows. The reason then says so."""
    share_trained_on: float
    """About what share of these rows the model is known to have been trained on."""
    expected_gain: float | None
    kl: float
    beta: float
    history: int
    rmse: dict[str, float]
    """One step ahead on the `forward` rows, by forecaster, in the target's units. Several targets
    are pooled, each in its own standard deviations."""
    rmse_by_target: dict[str, dict[str, float]]
    by_source: dict[str, SourceFigures]
    """Empty for frames, and for a model that scores several sources only together."""
    by_target: dict[str, TargetFigures]
    """Empty for a single target."""
    by_series: dict[str, SeriesFigures]
    by_lead: tuple[LeadFigures, ...]
    rows: int
    rows_left_out: int
    """Rows that could not be scored: their target is blank, or their stream had just started."""
    wild_values: dict[str, int] = field(default_factory=dict, kw_only=True)
    """By column, how many `evaluate` kept out of these figures. The alarms have seen them."""
    calibrated: bool = field(repr=False)
    evidence: Evidence = field(repr=False)
    error_ratio: float = field(repr=False)
    """The RMSE with the source over that without, on the `forward` rows."""
    trace: Trace = field(repr=False)
    forward: Trace = field(repr=False)
    """The rows behind `rmse`. For a table's `fit`, these are the last fifth, forecast from the
    earlier rows alone. Otherwise they are those of `trace`."""
    alarms: dict[str, AlarmFigures] = field(default_factory=dict, kw_only=True)
    """Which alarms are armed, and what they did on these rows."""
    replay: Replay | None = field(default=None, kw_only=True, repr=False)
    """The episodes behind `alarms`."""

    def with_replay(self, replay: Replay) -> Self:
        return replace(self, alarms=replay.figures(), replay=replay)

    @property
    def shows_link(self) -> bool:
        """Whether the source informs the target on these rows, or did so until the link broke."""
        has_held = any(each.gain_elsewhere is not None for each in self.link_breaks)
        return self.verdict == "transfer" or has_held

    def figures(self) -> dict[str, Any]:
        """What `--json` prints. Figures that do not apply are left out."""
        hidden = {"calibrated", "evidence", "error_ratio", "trace", "forward", "replay"}
        figures = {n: getattr(self, n) for n in Evaluation.__annotations__ if n not in hidden}
        figures |= {
            "rmse_by_target": self.rmse_by_target if len(self.rmse_by_target) > 1 else None,
            "link_breaks": [each.figures() for each in self.link_breaks] or None,
            "share_trained_on": self.share_trained_on or None,
            "wild_values": self.wild_values or None,
            "by_source": {name: each.figures() for name, each in self.by_source.items()} or None,
            "by_target": {name: asdict(each) for name, each in self.by_target.items()} or None,
            "by_series": {name: asdict(each) for name, each in self.by_series.items()} or None,
            "alarms": {name: asdict(each) for name, each in self.alarms.items()} or None,
            "by_lead": [*map(asdict, self.by_lead)] or None,
        }
        renamed = {} if self.calibrated else {"transfer_entropy": "gain"}
        return {renamed.get(n, n): value for n, value in figures.items() if value is not None}


def summarise(
    links: Links,
    schema: Schema,
    recording: Recording,
    rows: int,
    share_trained_on: float = 0.0,
    forward: Trace | None = None,
    caution: str | None = None,
) -> Evaluation:
    """`rows` is how many rows would have been scored, were nothing missing.

    `caution` takes the place of the one that `share_trained_on` calls for.
    """
    trace, calibration, forward = links.trace, links.calibration, forward or links.trace
    leads, error_ratio = links.by_lead(), _error_ratio(forward, schema)
    pooled = links.evidence(leads=slice(None))
    verdict, reason = judge_horizon(leads, pooled, calibration, _error_ratio(trace, schema))
    breaks = find_breaks(trace, calibration)
    verdict, reason = judge_breaks(breaks, verdict, reason, leads[0])
    is_ahead = any(column.ahead for column in schema.signals["source"].columns)
    if is_ahead and verdict == "transfer":
        reason += (
            " This counts what the source is known to do up to and during the forecast step, "
            "so it does not show which of the two leads."
        )
    warning = _against_persistence(forward, schema)
    caution = caution or training_caution(share_trained_on)
    has_distribution = trace.forecast.parameters is not None
    return Evaluation(
        transfer_entropy=leads[0].gain.value,
        interval=leads[0].interval,
        verdict=verdict,
        reason=" ".join(filter(None, (warning, caution, reason))),
        warning=warning,
        caution=caution,
        link_breaks=breaks,
        wild_values=wild_counts(recording),
        share_trained_on=share_trained_on,
        expected_gain=_expected_gain(trace) if has_distribution else None,
        kl=float(trace.kl.mean()),
        beta=calibration.beta,
        history=schema.history,
        rmse=rmse_of(forward, calibration),
        rmse_by_target={
            target: {name: root_mean_square(each[:, at]) for name, each in forward.errors.items()}
            for at, target in enumerate(() if schema.outcome else schema.target.names)
        },
        by_source=source_figures(links, schema, recording, verdict, breaks),
        by_target=_by_target(links, schema, verdict),
        by_series=_by_series(links, forward),
        by_lead=_by_lead(leads, forward, calibration) if has_distribution else (),
        rows=len(trace.row),
        rows_left_out=max(rows - len(trace.row), 0),
        calibrated=calibration.calibrated,
        evidence=leads[0],
        error_ratio=error_ratio,
        trace=trace,
        forward=forward,
    )


def rmse_of(trace: Trace, calibration: Calibration) -> dict[str, float]:
    """By forecaster, one step ahead."""
    return {name: pooled_rmse(errors, calibration) for name, errors in trace.errors.items()}


def _error_ratio(trace: Trace, schema: Schema) -> float:
    """The RMSE with the source over that without, one step ahead."""
    model, baseline = (np.square(trace.errors[name], dtype=float) for name in ("model", "baseline"))
    return math.sqrt((model / _usual_size(baseline, trace.series, schema)).mean())


def _usual_size(squares: Array, series: Array | None, schema: Schema) -> Array:
    """The mean of `squares`, for each target and known series, so that each counts alike."""
    if not schema.is_table:
        return np.array(squares.mean(dtype=float) + 1e-300)
    size = np.tile(squares.mean(0), (len(squares), 1))
    for number in np.unique(series) if series is not None and schema.known_series else ():
        size[series == number] = squares[series == number].mean(0)
    # A forecast that never errs on these rows gives no unit.
    return np.where(size > 0, size, np.inf)


def _against_persistence(trace: Trace, schema: Schema) -> str | None:
    trace = trace.take(np.argsort(trace.position, kind="stable"))
    model, persistence = (np.square(trace.errors[name]) for name in ("model", "persistence"))
    excess = (model - persistence) / _usual_size(persistence, trace.series, schema)
    by_target = dict(zip(schema.target.names, excess.T, strict=True)) if schema.is_table else {}
    name, worst = max((by_target or {"": excess.mean(1)}).items(), key=lambda each: each[1].mean())
    ratio = math.sqrt(max(1 + worst.mean(), 0))
    if ratio < _CLEARLY_WORSE or not (ratio > _PLAINLY_WORSE or beats(worst)):
        return None
    which = f" for {name!r}" if len(by_target) > 1 else ""
    return (
        f"This model is worse than persistence on these rows: its RMSE{which} is {ratio:.2g} times "
        "that of repeating the last value."
    )


def pooled_rmse(errors: Array, calibration: Calibration) -> float:
    spread = calibration.spread["target"]
    return root_mean_square(errors / spread if len(spread) > 1 else errors)


def root_mean_square(errors: Array) -> float:
    known = errors[np.isfinite(errors)]
    return float(np.sqrt(np.square(known, dtype=float).mean())) if known.size else math.nan


def _expected_gain(trace: Trace) -> float:
    """Its mean over a fixed random part of the rows."""
    count = max(_MOST_EXPECTED_GAINS // trace.truth.shape[1], _MOST_EXPECTED_GAINS // 20)
    rows = np.random.default_rng(0).permutation(len(trace.row))[:count]
    return float(trace.forecast.take(rows).expected_gain.mean())


def _by_target(links: Links, schema: Schema, verdict: Verdict) -> dict[str, TargetFigures]:
    """`verdict` is that of the whole."""
    names = schema.target.names
    if not schema.is_table or len(names) < 2:
        return {}
    by_target = [links.by_lead(slice(at, at + 1)) for at in range(len(names))]
    has_own_gain = links.trace.forecast.parameters is not None
    # The best lead is chosen from several, which its p-value must pay for (Bonferroni).
    p_values = [
        len(leads) * min(each.p_value if has_own_gain else each.agreement.p_value for each in leads)
        for leads in by_target
    ]
    return {
        name: TargetFigures(
            gain=leads[0].gain.value if has_own_gain else None,
            interval=leads[0].interval if has_own_gain else None,
            linked=is_found and verdict == "transfer",
        )
        for name, leads, is_found in zip(names, by_target, discoveries(p_values), strict=True)
    }


def _by_series(links: Links, forward: Trace) -> dict[str, SeriesFigures]:
    """A short series that has no `forward` rows has the RMSE of its held-out ones."""
    trace, calibration, figures = links.trace, links.calibration, {}
    if trace.series is None or forward.series is None or len(trace.series_names) < 2:
        return {}
    later = {forward.series[rows.start]: rows for rows in series_slices(forward)}
    for rows in series_slices(trace):
        number, evidence = trace.series[rows.start], links.evidence(rows=rows)
        tested = forward.take(later[number]) if number in later else trace.take(rows)
        if evidence.rows > 1:
            figures[trace.series_names[number]] = SeriesFigures(
                transfer_entropy=evidence.gain.value,
                interval=evidence.interval,
                verdict=judge(evidence, calibration)[0],
                rmse=rmse_of(tested, calibration),
                rows=evidence.rows,
            )
    return figures


def _by_lead(
    leads: list[Evidence], forward: Trace, calibration: Calibration
) -> tuple[LeadFigures, ...]:
    outcomes, levels = forward.outcomes, holm_levels([evidence.p_value for evidence in leads])
    assert outcomes.is_covered is not None
    return tuple(
        LeadFigures(
            lead=at + 1,
            rmse=pooled_rmse(outcomes.error[:, at], calibration),
            baseline_rmse=pooled_rmse(outcomes.baseline_error[:, at], calibration),
            gain=evidence.gain.value,
            coverage=float(np.nanmean(outcomes.is_covered[:, at], dtype=float)),
            verdict=judge(evidence, calibration, level)[0],
        )
        for at, (evidence, level) in enumerate(zip(leads, levels, strict=True))
        if np.isfinite(outcomes.error[:, at]).any()
    )

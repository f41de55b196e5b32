"""A backtest's figures: for the whole, and for each period, series and lead."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.evaluation import pooled_rmse, root_mean_square
from teb_deploy.evidence.means import Mean
from teb_deploy.evidence.tested_rows import TestedRows
from teb_deploy.evidence.verdict import Verdict
from teb_deploy.schema import Calibration


@dataclass(frozen=True, kw_only=True)
class Performance:
    """How the monitor did on some rows, one step ahead. What was not measured is None or empty."""

    rows: int = 0
    """How many were scored."""
    rmse: dict[str, float] = field(default_factory=dict)
    """By forecaster, in the target's units. Several targets are pooled, each in the standard
    deviations that it had in the first fit, so that periods can be compared."""
    coverage: float | None = None
    """The share of outcomes between the forecast's 5% and 95% quantiles."""
    gain: float | None = None
    """Its mean, in nats."""
    alarm_share: float | None = None
    """Of the rows, scored or not, on which any alarm was in force."""
    alarms: dict[str, float] = field(default_factory=dict)
    """The same for each alarm that was raised."""

    @staticmethod
    def of(tested: TestedRows, units: Calibration) -> "Performance":
        if not len(tested.row):
            return Performance()
        alarms = {name: float(mask.mean()) for name, mask in tested.in_alarm.items() if mask.any()}
        alarm_share = float(np.any([*tested.in_alarm.values()], axis=0).mean())
        if not tested.is_scored.any():
            return Performance(alarm_share=alarm_share, alarms=alarms)
        return Performance(
            rows=int(tested.is_scored.sum()),
            rmse={name: pooled_rmse(errors, units) for name, errors in tested.errors.items()},
            coverage=_mean(tested.outcomes["is_covered"][:, 0]),
            gain=_mean(tested.gain),
            alarm_share=alarm_share,
            alarms=alarms,
        )


@dataclass(frozen=True, kw_only=True)
class Period(Performance):
    start: str
    end: str
    """The times of its first and last row, or else their numbers."""
    trained_on: int | None = None
    """The rows that its model was fitted on."""
    verdict: Verdict | None = None
    """That fit's, and so about the rows before the period."""
    error: str | None = None
    """Why its fit or its run failed. After a failed fit, the last model stays in service."""


@dataclass(frozen=True)
class Lead:
    lead: int
    rmse: float
    baseline_rmse: float
    gain: float
    coverage: float


@dataclass(frozen=True, kw_only=True)
class Backtest(Performance):
    """The figures on all the rows of all the periods."""

    interval: tuple[float, float]
    """Of `gain`, at 95%."""
    initial: int
    refit_every: int
    rows_left_out: int
    """The periods' rows that could not be scored."""
    warning: str | None
    rmse_by_target: dict[str, dict[str, float]]
    by_period: tuple[Period, ...]
    by_series: dict[str, Performance]
    by_lead: tuple[Lead, ...]
    report: Path | None = None

    def wins(self, rival: str) -> int:
        """In how many periods the model had the lower RMSE."""
        return sum(each.rmse["model"] < each.rmse[rival] for each in self.by_period if each.rows)

    def figures(self) -> dict[str, Any]:
        """What `--json` prints. Figures of the whole that do not apply are left out."""
        figures = asdict(self) | {
            "rmse_by_target": self.rmse_by_target if len(self.rmse_by_target) > 1 else None,
            "by_series": {name: asdict(each) for name, each in self.by_series.items()} or None,
            "report": None,
        }
        return {name: value for name, value in figures.items() if value is not None}


def summarise_periods(
    periods: Sequence[Period],
    spans: Sequence[range],
    tested: TestedRows,
    table: Recording,
    steps: Array,
    units: Calibration,
    warning: str | None,
) -> Backtest:
    """`steps` says when each row of the whole `table` came, and `spans` are the periods' steps."""
    whole = Performance.of(tested, units)
    # Sites that share their weather move together, so a block takes the same steps of each.
    gain = tested.gain[np.argsort(steps[tested.row], kind="stable")]
    return Backtest(
        **vars(whole),
        interval=Mean.of(gain[np.isfinite(gain)]).interval,
        initial=spans[0].start,
        refit_every=len(spans[0]),
        rows_left_out=max(int((steps >= spans[0].start).sum()) - whole.rows, 0),
        warning=warning,
        rmse_by_target={
            target: {name: root_mean_square(each[:, at]) for name, each in tested.errors.items()}
            for at, target in enumerate(table.layout.target.names)
        },
        by_period=tuple(periods),
        by_series=_by_series(tested, table, units),
        by_lead=_by_lead(tested, units),
    )


def _by_series(tested: TestedRows, table: Recording, units: Calibration) -> dict[str, Performance]:
    if len(table.series_names) < 2:
        return {}
    each_series = table[tested.row].rows_by_series()
    return {name: Performance.of(tested.take(rows), units) for name, rows in each_series}


def _by_lead(tested: TestedRows, units: Calibration) -> tuple[Lead, ...]:
    outcomes = tested.outcomes
    return tuple(
        Lead(
            lead=at + 1,
            rmse=pooled_rmse(outcomes["error"][:, at], units),
            baseline_rmse=pooled_rmse(outcomes["baseline_error"][:, at], units),
            gain=_mean(outcomes["gain"][:, at].sum(1)),
            coverage=_mean(outcomes["is_covered"][:, at]),
        )
        for at in range(outcomes["error"].shape[1])
        if np.isfinite(outcomes["error"][:, at]).any()
    )


def _mean(values: Array) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else math.nan

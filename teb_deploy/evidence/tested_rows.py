"""What a backtest keeps of each row, in a form that is the same for every period's model.

Traces cannot be joined, since each fit may find other kinds, classes and sources.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.outcomes import BAND
from teb_deploy.evidence.replay import replay_alarms
from teb_deploy.evidence.trace import Scorer, observe
from teb_deploy.schema import GRAVEST_FIRST, ModelInfo


@dataclass(frozen=True)
class TestedRows:
    """Each array has a first axis of rows. A row that was not forecast, or is blank, holds NaN."""

    row: Array
    """Its place in the whole table."""
    in_alarm: dict[str, Array]
    """By alarm, a mask."""
    errors: dict[str, Array]
    """By forecaster, one step ahead: (rows, targets)."""
    outcomes: dict[str, Array]
    """`error`, `baseline_error`, `gain` and `is_covered` as in `Outcomes`: (rows, leads, targets).
    They are of the forecast that was made just before the row, so later leads are of later rows."""
    values: dict[str, Array]
    """`observed`, `forecast`, `baseline`, and the band's `low` and `high`: (rows, targets)."""

    @classmethod
    def of(
        cls, score: Scorer, info: ModelInfo, recording: Recording, places: Array, wanted: Array
    ) -> "TestedRows":
        """Run a monitor through the whole recording, and keep the rows of the mask `wanted`."""
        trace = observe(score, info, recording)
        in_alarm = {alarm: np.zeros(len(recording), bool) for alarm in GRAVEST_FIRST}
        for alarm, episodes in replay_alarms(trace, info.thresholds, recording).episodes.items():
            for episode in episodes:
                in_alarm[alarm][episode.rows.start : episode.rows.stop] = True
        trace, rows = trace.take(wanted[trace.row]), np.flatnonzero(wanted)

        def by_row(named: dict[str, Array]) -> dict[str, Array]:
            full = {n: np.full((len(rows), *each.shape[1:]), np.nan) for n, each in named.items()}
            for name, each in named.items():
                full[name][np.searchsorted(rows, trace.row)] = each
            return full

        values = dict.fromkeys(("observed", "forecast", "baseline", "low", "high"), trace.truth)
        if len(trace.row):
            low, high = Distribution.of_table(info, trace.forecast.parameters[:, 0, 0]).quantile(
                BAND
            )
            values |= {"forecast": trace.prediction, "baseline": trace.baseline}
            values |= {"low": low, "high": high}
        kept = ("error", "baseline_error", "gain", "is_covered")
        return cls(
            row=places[rows],
            in_alarm={alarm: mask[rows] for alarm, mask in in_alarm.items()},
            errors=by_row(trace.errors),
            outcomes=by_row({name: getattr(trace.outcomes, name) for name in kept}),
            values=by_row(values),
        )

    @classmethod
    def joined(cls, parts: Sequence["TestedRows"]) -> "TestedRows":
        def stacked(pieces: list[Any]) -> Any:
            if isinstance(pieces[0], dict):
                return {name: stacked([piece[name] for piece in pieces]) for name in pieces[0]}
            return np.concatenate(pieces)

        return cls(*(stacked([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def take(self, rows: Array) -> "TestedRows":
        groups = (self.in_alarm, self.errors, self.outcomes, self.values)
        taken = ({name: each[rows] for name, each in group.items()} for group in groups)
        return TestedRows(self.row[rows], *taken)

    @property
    def gain(self) -> Array:
        """One step ahead, over all the targets."""
        return self.outcomes["gain"][:, 0].sum(1)

    @property
    def is_scored(self) -> Array:
        return np.isfinite(self.gain)

"""Running totals of the monitored streams."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np

from teb_deploy.data.cleaning.pauses import duration
from teb_deploy.runtime.results import Reading

_MOST_COLUMNS = 5


class Raised(NamedTuple):
    """An alarm that is in force."""

    since: int
    """The step that raised it."""
    columns: tuple[str, ...]


@dataclass
class Tally:
    step_seconds: float | None = None
    rows: int = 0
    good_lines: int = 0
    bad_lines: int = 0
    last_error: str = ""
    forecasts: int = 0
    series: set[str] = field(default_factory=set)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)
    """By score, how many values `sums` holds."""
    raised: Counter[str] = field(default_factory=Counter)
    rows_in_alarm: Counter[str] = field(default_factory=Counter)
    """Like `raised`, by alarm. A row counts for every alarm that is in force on it."""
    columns: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By alarm, on how many rows each column was named."""
    in_force: dict[str | None, dict[str, Raised]] = field(default_factory=dict)
    """By series, of those that are in alarm, and then by alarm, gravest first."""

    def add(self, readings: Reading) -> None:
        """Count the next `readings`, which have time first."""
        self.rows += len(readings.step)
        self.forecasts += int(readings.ready.sum())
        if readings.series is not None:
            self.series.update(readings.series.tolist())
        drawn = "expected_gain" if "expected_gain" in readings.info.derived_scores else "kl"
        for name in (drawn, "gain"):
            scores = getattr(readings, name)
            self.sums[name] += float(np.nansum(scores))
            self.counts[name] += int(np.isfinite(scores).sum())
        if self.in_force or any(readings.alarms):
            self._follow_alarms(readings)

    def add_lines(self, count: int, errors: list[str]) -> None:
        """Count the next lines of input, and the `errors` of the bad ones among them."""
        self.good_lines += count - len(errors)
        self.bad_lines += len(errors)
        self.last_error = errors[-1] if errors else self.last_error

    def _follow_alarms(self, readings: Reading) -> None:
        names = repeat(None) if readings.series is None else readings.series.tolist()
        for name, step, active in zip(names, readings.step.tolist(), readings.alarms, strict=False):
            before = self.in_force.pop(name, {})
            for alarm, columns in active.items():
                since = before[alarm].since if alarm in before else step
                self.in_force.setdefault(name, {})[alarm] = Raised(since, columns)
                self.raised[alarm] += alarm not in before
                self.rows_in_alarm[alarm] += 1
                self.columns[alarm].update(columns)

    def __str__(self) -> str:
        rows = f"{self.rows:,}" + (f" in {len(self.series):,} series" if self.series else "")
        left_out = self.rows - self.forecasts
        lines = [f"Rows: {rows}, with {left_out:,} left out for want of history."]
        if self.bad_lines:
            lines.append(f"Bad lines: {self.bad_lines:,}. The last error: {self.last_error}")
        closing = []
        if self.counts["gain"]:
            means = (f"{name} {self.sums[name] / n:.3f}" for name, n in self.counts.items() if n)
            closing.append(f"Mean {', mean '.join(means)}.")
        if self.counts["gain"] or self.raised:
            alarms = ", ".join(f"{name} {count:,}" for name, count in self.raised.items())
            lines.append(" ".join([*closing, f"Alarms raised: {alarms or 'none'}."]))
        return "\n".join([*lines, *map(self._episodes, self.raised)])

    def _episodes(self, alarm: str) -> str:
        episodes, rows = self.raised[alarm], self.rows_in_alarm[alarm]
        # The rows of several series overlap in time, so their sum is no duration.
        step = self.step_seconds if len(self.series) < 2 else None
        time = f", {duration(rows * step)}" if step else ""
        names = [repr(name) for name, _ in self.columns[alarm].most_common()]
        more = f" and {len(names) - _MOST_COLUMNS} more" if len(names) > _MOST_COLUMNS else ""
        is_open = any(alarm in own for own in self.in_force.values())
        return (
            f"{alarm}: {episodes:,} episode{'s' * (episodes > 1)}, in force on {rows:,} "
            f"row{'s' * (rows > 1)} ({rows / self.rows:.1%}{time}), "
            f"for {', '.join(names[:_MOST_COLUMNS])}{more}.{' Still in force.' * is_open}"
        )

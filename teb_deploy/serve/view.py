"""The monitor's live view on a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from teb_deploy.data.recording import Array, Recording
from teb_deploy.schema import ModelInfo, Signal
from teb_deploy.serve.alarms import LINK_LOST, SURGE
from teb_deploy.serve.charts import POINTS_PER_CELL, line_chart, picture
from teb_deploy.serve.results import Reading
from teb_deploy.serve.tally import Tally

_MARGIN = 11
_MAX_WIDTH = 250
_KEPT = POINTS_PER_CELL * _MAX_WIDTH
_TRUTH, _FORECAST, _KL, _GAIN = "default", "cyan", "magenta", "green"
_ALARMS = {
    LINK_LOST: ("the source has stopped helping", "bold white on red"),
    SURGE: ("kl is far above its usual range", "bold black on yellow"),
}


@dataclass(frozen=True)
class _Recent:
    """All that is drawn. It is replaced whole, since another thread draws it."""

    truth: Array
    prediction: Array
    """Like `baseline`, lead 1 as it was made: it forecasts the next row of `truth`."""
    baseline: Array
    kl: Array
    gain: Array


class View:
    """A rich renderable: the alarm, the forecast against the truth, and recent scores."""

    def __init__(self, info: ModelInfo, tally: Tally) -> None:
        self._info, self._tally = info, tally
        self._frames = len(info.schema.target.shape) == 3
        shape = (2, *info.schema.target.shape) if self._frames else (_KEPT,)
        self._recent = _Recent(*np.full((3, *shape), np.nan), *np.full((2, _KEPT), np.nan))
        self._position = "waiting for the first row"

    def add(self, rows: Recording, readings: Reading) -> None:
        """Show the next `rows`, and the monitor's `readings` of them."""
        old = self._recent
        shown = rows.values["target"], readings.prediction[:, 0], readings.baseline[:, 0]
        truth, prediction, baseline = (v if self._frames else v[:, 0] for v in shown)
        self._recent = _Recent(
            _shift(old.truth, truth),
            _shift(old.prediction, prediction),
            _shift(old.baseline, baseline),
            _shift(old.kl, readings.kl),
            _shift(old.gain, readings.gain),
        )
        time = "" if rows.time is None else f"  {rows.time[-1].astype('datetime64[s]')}"
        self._position = f"step {readings.step[-1]:,}{time}"

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        schema, recent = self._info.schema, self._recent
        points = POINTS_PER_CELL * max(1, min(options.max_width, _MAX_WIDTH) - _MARGIN)
        link = schema.task or f"{_names(schema.source)} → {_names(schema.target)}"
        yield _line((self._position, "dim"), "  ", (link, "bold"))
        yield self._alarm()
        spare = options.size.height - 8  # less five lines of text, the closing summary and a prompt
        if self._frames:
            yield _pictures(recent)
            score_height = min(max((spare - schema.target.shape[1] // 2 + 1) // 2, 2), 4)
        else:
            score_height = min(max(spare // 5, 2), 5)
            height = min(max(spare - 2 * score_height, 2), 16)
            yield from _forecasts(_names(schema.target, 1), recent, points, height)
        for name, values, style, meaning in (
            ("kl", recent.kl, _KL, "drawn from the source"),
            ("gain", recent.gain, _GAIN, "won by it"),
        ):
            yield _line((f"{name} {_number(values[-1])}", style), (f"  nats {meaning}", "dim"))
            yield line_chart({style: values[-points:]}, score_height, _MARGIN)

    def _alarm(self) -> Text:
        alarm = self._tally.alarm
        if alarm:
            meaning, style = _ALARMS[alarm]
            return _line((f" {alarm} ", style), f" since step {self._tally.since:,}: {meaning}")
        unwatched = self._info.thresholds.link_lost is None
        return _line(
            (" no alarm ", "black on green"),
            (" training found no link, so only surges are watched" if unwatched else "", "dim"),
        )


def _forecasts(name: str, recent: _Recent, points: int, height: int) -> Iterator[Text]:
    yield _line(
        (f"{name} {_number(recent.truth[-1])}", _TRUTH),
        (f" forecast {_number(recent.prediction[-2])}", _FORECAST),
        (f" baseline {_number(recent.baseline[-2])}", "dim"),
        (f" next {_number(recent.prediction[-1])}", f"bold {_FORECAST}"),
    )
    series = {_FORECAST: recent.prediction[-points - 1 : -1], _TRUTH: recent.truth[-points:]}
    yield line_chart(series, height, _MARGIN)


def _pictures(recent: _Recent) -> Table:
    grid = Table.grid(padding=(0, 1))
    frames = recent.truth[-1], recent.prediction[-2], recent.baseline[-2]
    grid.add_row("truth", Text("forecast", _FORECAST), Text("baseline: no source", "dim"))
    grid.add_row(*map(picture, frames))
    return grid


def _shift(old: Array, new: Array) -> Array:
    return np.concatenate([old, new[-len(old) :]])[-len(old) :]


def _line(*parts: Any) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _number(value: float) -> str:
    return f"{value:<10.5g}" if np.isfinite(value) else f"{'–':<10}"


def _names(signal: Signal | None, most: int | None = None) -> str:
    """A column's name is the user's text, so its control characters must not reach the terminal."""
    names = ", ".join(signal.names[:most] if signal else ()) or "target"
    return "".join(char if char.isprintable() else "\ufffd" for char in names)

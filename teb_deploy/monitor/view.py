"""The monitor's live view on a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.data.recording import Array, Recording
from teb_deploy.monitor.charts import POINTS_PER_CELL, line_chart, picture, printable, text_line
from teb_deploy.monitor.source_view import source_lines
from teb_deploy.monitor.tally import Raised, Tally
from teb_deploy.runtime.results import Reading
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE, by_source_name
from teb_deploy.schema import LINK_LOST, NO_DATA, SURGE, UNUSUAL, ModelInfo, Signal

_MARGIN = 11
"""Cells for the labels of a chart's axis."""
_TEXT_LINES = 7
"""Four lines of the view's own text beside its alarms, the closing summary and a prompt."""
_LEAST_CHART_LINES = 6
"""Two for each of three charts."""
_MAX_WIDTH = 250
_KEPT = POINTS_PER_CELL * _MAX_WIDTH
_TRUTH, _FORECAST, _DRAWN, _GAIN = "default", "cyan", "magenta", "green"
_BAND = {"blue": 0.05, "not bold blue": 0.95}
"""The levels of the band's edges, by style. A chart tells its lines apart by their styles."""
_ALARMS = {
    LINK_LOST: ("a source has stopped helping", "bold white on red"),
    NO_DATA: ("blank or frozen", "bold white on red"),
    UNUSUAL: ("far from forecast or usual range", "bold white on red"),
    SURGE: ("a source is far from usual", "bold black on yellow"),
}


@dataclass(frozen=True)
class _Recent:
    """All that is drawn. It is replaced whole, since another thread draws it."""

    truth: Array
    prediction: Array
    """Like `baseline`, the lead-1 forecast that was made for each row of `truth`."""
    baseline: Array
    band: Array
    """(rows, edges), of the first target."""
    scores: dict[str, Array]
    by_source: dict[str, Array]
    """(rows, sources) for each score, where several sources are told apart."""
    ahead: Array
    """The latest prediction and baseline, at every lead."""
    band_ahead: Array


class View:
    """A rich renderable: the alarms, the forecast against the truth, and recent scores."""

    def __init__(self, info: ModelInfo, tally: Tally, series: str | None = None) -> None:
        """Of several series, it draws `series`, or else the first to come."""
        self._info, self._tally, self._series = info, tally, series
        target, (horizon, *outcome) = info.schema.target, info.schema.forecast_shape
        self._frames = len(target.shape) == 3
        self._classes = target.columns[0].classes if target.columns else ()
        if self._classes:
            outcome = [len(self._classes)]
        kept, sources = 1 if self._frames else _KEPT, len(info.sources_told_apart)
        self._recent = _Recent(
            truth=np.full((kept, *target.shape), np.nan),
            prediction=np.full((kept, *outcome), np.nan),
            baseline=np.full((kept, *outcome), np.nan),
            band=np.full((kept, len(_BAND)), np.nan),
            scores={name: np.full(_KEPT, np.nan) for name in (*info.derived_scores, "kl", "gain")},
            by_source={n: np.full((_KEPT, sources), np.nan) for n in SCORES_BY_SOURCE if sources},
            ahead=np.full((2, horizon, *outcome), np.nan),
            band_ahead=np.full((horizon, len(_BAND)), np.nan),
        )
        self._position = "waiting for the first row"

    def add(self, rows: Recording, readings: Reading) -> None:
        """Show the next `rows`, and the monitor's `readings` of them."""
        if readings.series is not None:
            self._series = self._series or next(filter(None, readings.series), None)
            own = (readings.series == self._series) & (readings.step >= 0)
            if not own.any():
                return
            rows, readings = rows[own], readings.take(own)
        old, latest = self._recent, self._forecasts(readings)
        # Each row is set against the lead-1 forecasts that were made at the row before it.
        forecasts = np.concatenate([old.ahead[:, :1], latest[:, :-1, 0]], axis=1)
        band, band_ahead = self._bands(readings)
        band = np.concatenate([old.band_ahead[:1], band[:-1]])
        forecasts[:, rows.breaks] = band[rows.breaks] = np.nan  # their row never came
        prediction, baseline = forecasts
        # Each source's scores are costly, so they are worked out only for the rows in sight.
        in_sight = readings.take(slice(-_KEPT, None)) if len(rows) > _KEPT else readings
        self._recent = _Recent(
            truth=_shift(old.truth, rows.values["target"]),
            prediction=_shift(old.prediction, prediction),
            baseline=_shift(old.baseline, baseline),
            band=_shift(old.band, band),
            scores={n: _shift(values, getattr(readings, n)) for n, values in old.scores.items()},
            by_source={n: _shift(own, getattr(in_sight, n)) for n, own in old.by_source.items()},
            ahead=latest[:, -1],
            band_ahead=band_ahead,
        )
        name = f"{printable(self._series)}  " if self._series else ""
        time = "" if rows.time is None else f"  {rows.time[-1].astype('datetime64[s]')}"
        self._position = f"{name}step {readings.step[-1]:,}{time}"

    def _forecasts(self, readings: Reading) -> Array:
        """With the source and without, on a first axis. Those of a class are its chances."""
        if self._classes and readings.parameters is not None:
            return readings.parameters[..., : len(self._classes)].swapaxes(0, 1)
        return np.stack([readings.prediction, readings.baseline])

    def _bands(self, readings: Reading) -> tuple[Array, Array]:
        """The first lead's for the rows still in sight, and the last row's at every lead."""
        band = np.full((len(readings.step), len(_BAND)), np.nan)
        if readings.parameters is None or self._classes:
            return band, self._recent.band_ahead
        seen = readings.parameters[-_KEPT - 1 :, 0]
        forecasts = Distribution.of_table(self._info, np.concatenate([seen[:, 0], seen[-1]]))
        edges = forecasts.quantile([*_BAND.values()])[..., 0].T
        band[-len(seen) :] = edges[: len(seen)]
        return band, edges[len(seen) :]

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        schema, recent = self._info.schema, self._recent
        width = min(options.max_width, _MAX_WIDTH)
        points = past = POINTS_PER_CELL * max(1, width - _MARGIN)
        link = schema.task or f"{_names(schema.source)} → {_names(schema.target)}"
        yield text_line((self._position, "dim"), "  ", (link, "bold"))
        in_force = dict(self._tally.in_force.get(self._series, {}))
        alarms = self._alarm_lines(in_force)
        yield from alarms
        chart_lines = options.size.height - _TEXT_LINES - len(alarms)
        sources = self._source_lines(recent, in_force, chart_lines, width)
        chart_lines -= len(sources)
        if self._frames:
            # A line shows two rows of pixels, and three frames stand side by side.
            room = 2 * (chart_lines - 2), (options.max_width - 2) // 3
            pixel_rows, pixel_columns = _fitted(schema.target.shape[1:], *room)
            yield _pictures(recent, pixel_rows, pixel_columns)
            lines_left = chart_lines - pixel_rows // 2 + 1
            score_height = _chart_height(lines_left // 2, most=4)
        else:
            score_height = _chart_height(chart_lines // 5, most=5)
            height = _chart_height(chart_lines - 2 * score_height, most=16)
            name = _names(schema.target, 1)
            if self._classes:
                yield from _chances(name, self._classes, recent, points, height)
            else:
                past -= min(schema.horizon, points // 2)
                yield from _forecasts(name, recent, past, points, height)
        # A fitted likelihood tells how far the source moved the forecast; any other has only `kl`.
        drawn, other = ("expected_gain", "kl") if self._info.freedom else ("kl", "expected_gain")
        for name, beside, style, meaning in (
            (drawn, other, _DRAWN, "drawn from the source"),
            ("gain", "surprise", _GAIN, "won by it"),
        ):
            values = recent.scores[name]
            more = (
                f"  {beside} {_number(recent.scores[beside][-1])}"
                if beside in recent.scores
                else ""
            )
            yield text_line(
                (f"{name} {_number(values[-1])}", style), (f"  nats {meaning}{more}", "dim")
            )
            yield line_chart({style: _padded(values[-past:], points)}, score_height, _MARGIN)
        yield from sources

    def _alarm_lines(self, in_force: dict[str, Raised]) -> list[Text]:
        """One for each alarm, gravest first. The first also has the counts of all series."""
        tally = self._tally
        among = f"  {len(tally.in_force):,} of {len(tally.series):,} series in alarm"
        among = among if len(tally.series) > 1 else ""
        among += f"  {tally.bad_lines:,} bad lines" if tally.bad_lines else ""
        if in_force:
            gravest, *others = (_alarm_line(alarm, raised) for alarm, raised in in_force.items())
            return [gravest.append(among), *others]
        is_armed = self._info.thresholds.link_lost is not None
        unarmed = "" if is_armed else " link_lost is not armed: training found too little gain"
        return [text_line((" no alarm ", "black on green"), among, (unarmed, "dim"))]

    def _source_lines(
        self, recent: _Recent, in_force: dict[str, Raised], height: int, width: int
    ) -> list[Text]:
        """They take up to half of the `height` that is left for charts."""
        if not recent.by_source:
            return []
        expected_gains, gains = (by_source_name(self._info, s) for s in recent.by_source.values())
        lost = in_force[LINK_LOST].columns if LINK_LOST in in_force else ()
        room = min(height // 2, height - _LEAST_CHART_LINES)
        beneath_heading = max(room - 1, 1)
        return source_lines(expected_gains, gains, lost, beneath_heading, width)


def _alarm_line(alarm: str, raised: Raised) -> Text:
    meaning, style = _ALARMS[alarm]
    columns = printable(", ".join(raised.columns))
    return text_line((f" {alarm} ", style), f" since step {raised.since:,}: {meaning} ({columns})")


def _forecasts(name: str, recent: _Recent, past: int, points: int, height: int) -> Iterator[Text]:
    """The first target over `past` rows, and then the latest forecast up to `points`."""
    truth, prediction, baseline, ahead = (
        values.reshape(len(values), -1)[:, 0]
        for values in (recent.truth, recent.prediction, recent.baseline, recent.ahead[0])
    )
    legend = _legend(
        f"{name} {_number(truth[-1])}", prediction[-1], baseline[-1], _number(ahead[0])
    )
    low, high = recent.band_ahead[0]
    yield legend.append(f" 90%: {low:.4g} to {high:.4g}", "blue") if np.isfinite(low) else legend
    edges = np.concatenate([recent.band[-past:], recent.band_ahead])[:points].T
    lines = dict(zip(_BAND, edges, strict=True))
    lines[_FORECAST] = np.append(prediction[-past:], ahead)[:points]
    yield line_chart(lines | {_TRUTH: _padded(truth[-past:], points)}, height, _MARGIN)


def _chances(
    name: str, classes: tuple[str, ...], recent: _Recent, points: int, height: int
) -> Iterator[Text]:
    """The chance that was given to each class that came, and the likeliest to come next."""
    came = recent.truth[:, :1] == np.arange(len(classes))
    prediction, baseline = (
        np.where(came.any(1), (chances * came).sum(1), np.nan)
        for chances in (recent.prediction, recent.baseline)
    )
    now, following = (
        printable(classes[chances.argmax()]) if chances.max() > 0 else "–"
        for chances in (came[-1], recent.ahead[0, 0])
    )
    yield _legend(f"chance of {name} {now:<4}", prediction[-1], baseline[-1], following)
    yield line_chart({"dim": baseline[-points:], _FORECAST: prediction[-points:]}, height, _MARGIN)


def _legend(truth: str, prediction: float, baseline: float, following: str) -> Text:
    return text_line(
        (truth, _TRUTH),
        (f" forecast {_number(prediction)}", _FORECAST),
        (f" baseline {_number(baseline)}", "dim"),
        (f" next {following}", f"bold {_FORECAST}"),
    )


def _chart_height(lines: int, most: int) -> int:
    """An axis needs two lines, one for the label at each end."""
    return min(max(lines, 2), most)


def _fitted(size: tuple[int, ...], *room: int) -> list[int]:
    """A frame's height and width, shrunk alike until they fit `room`."""
    scale = min(1, *(most / length for most, length in zip(room, size, strict=True)))
    return [max(2, round(length * scale)) for length in size]


def _pictures(recent: _Recent, height: int, width: int) -> Table:
    rows, columns = (
        np.linspace(0, length - 1, count).round().astype(int)
        for length, count in zip(recent.truth.shape[2:], (height, width), strict=True)
    )
    grid = Table.grid(padding=(0, 1))
    frames = recent.truth[-1], recent.prediction[-1], recent.baseline[-1]
    grid.add_row("truth", Text("forecast", _FORECAST), Text("baseline: no source", "dim"))
    grid.add_row(*(picture(frame[:, rows[:, None], columns]) for frame in frames))
    return grid


def _padded(values: Array, length: int) -> Array:
    return np.pad(values, (0, length - len(values)), constant_values=np.nan)


def _shift(old: Array, new: Array) -> Array:
    return np.concatenate([old, new[-len(old) :]])[-len(old) :]


def _number(value: float) -> str:
    return f"{value:<10.5g}" if np.isfinite(value) else f"{'–':<10}"


def _names(signal: Signal | None, most: int | None = None) -> str:
    return printable(", ".join(signal.names[:most] if signal else ()) or "target")

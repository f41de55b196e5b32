"""A stream's points, as the lines and pictures that the live page shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.recording import Array
from teb_deploy.monitor.foremost import foremost_sources
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE, by_source_name
from teb_deploy.schema import MAX_CLASSES, Column, ModelInfo, Schema, Signal
from teb_deploy.serve.server.streams.drawings import BY_LEAD, SCORES, class_places
from teb_deploy.serve.server.streams.packed_alarms import gravest_alarms

_BAND = (0.05, 0.95)
_FORMAT_1_DEVIATIONS = 2
"""Such a file holds no quantiles, so its band is this many deviations to each side."""
_MOST_SOURCES = 6
"""On one chart. The page has a colour for each."""
_EPOCH = np.datetime64(0, "us")

Lines = dict[str, Array]


@dataclass(frozen=True)
class Curve:
    """What one chart can show: a column, the chance of one of its classes, or a frame's mean."""

    name: str
    role: str
    position: int = 0
    column: Column | None = None
    outcome: int | None = None
    """The class whose chance it is."""


def target_curves(schema: Schema) -> list[Curve]:
    curves = []
    for curve in _curves_of("target", schema.target):
        column = curve.column
        if column and column.classes:
            curves += [
                replace(curve, name=f"{column.name}: chance of {name}", outcome=outcome)
                for outcome, name in enumerate(column.classes)
            ]
        elif column and column.kind == "class":
            curves.append(replace(curve, name=f"{column.name}: chance of 1", outcome=1))
        else:
            curves.append(curve)
    return curves


def column_curves(schema: Schema) -> list[Curve]:
    """Every value of a row, as it was observed."""
    return [curve for role, signal in schema.signals.items() for curve in _curves_of(role, signal)]


def _curves_of(role: str, signal: Signal) -> list[Curve]:
    if signal.columns:
        return [Curve(each.name, role, at, each) for at, each in enumerate(signal.columns)]
    if len(signal.shape) > 1:
        return [Curve(f"mean of the {role} frame", role)]
    return [Curve(f"{role} {at + 1}", role, at) for at in range(min(signal.size, MAX_CLASSES))]


def timeline(schema: Schema, points: Array) -> dict[str, object]:
    """For each row its number, its time, its alarm, and whether a pause or left-out rows end.

    Times are in milliseconds. Where one has an offset, in seconds, it is in UTC.
    """
    return {
        "steps": points["step"].tolist(),
        "times": ((points["time"] - _EPOCH) / np.timedelta64(1, "ms")).tolist(),
        "utc_offsets": _utc_offsets(points),
        "breaks": _breaks(schema, points).tolist(),
        "alarms": gravest_alarms(points).tolist(),
        "horizon": horizon_of(points),
    }


def horizon_of(points: Array) -> int:
    """An excerpt's points have a shorter one than their model."""
    return int(points["prediction"].shape[1])


def _utc_offsets(points: Array) -> list[float | None]:
    """The oldest points may not have kept theirs, and take that of the first which has."""
    offsets = points["utc_offset"]
    known = offsets[~np.isnan(offsets)]
    offsets = np.where(np.isnan(offsets), known[0] if len(known) else NO_OFFSET, offsets)
    return [None if offset == NO_OFFSET else offset for offset in offsets.tolist()]


def scores(points: Array) -> Lines:
    return {name: points[name] for name in SCORES if name in (points.dtype.names or ())}


def source_scores(info: ModelInfo, points: Array, wanted: Sequence[str]) -> dict[str, Lines]:
    """By source, in the model's order, its expected gain and the running total of its gain.

    Of many sources, those that are `wanted` are taken first, and then those with most to say.
    """
    if not info.sources_told_apart:
        return {}
    expected, gains = (by_source_name(info, points[score]) for score in SCORES_BY_SOURCE)
    chosen = foremost_sources(expected, wanted, _MOST_SOURCES)
    return {
        name: {"expected_gain": expected[name], "total": _total(gains[name])} for name in chosen
    }


def _total(gains: Array) -> Array:
    """A row without a gain is a gap, after which the total goes on."""
    is_known = np.isfinite(gains)
    return np.where(is_known, np.where(is_known, gains, 0).cumsum(), np.nan)


def observed(points: Array, curve: Curve) -> Array:
    """Beside the chance of a class, that is 1 where the class came and 0 where another did."""
    values = points[curve.role][:, curve.position]
    if curve.outcome is None:
        return values
    return np.where(np.isnan(values), np.nan, values == curve.outcome)


def forecasts(
    info: ModelInfo, points: Array, curve: Curve, lead: int, is_cut_short: bool = False
) -> Lines:
    """For each row, what was forecast for it `lead` steps before; then the newest forecast.

    Where the points are cut short, the first rows get the oldest forecast that is kept.
    """
    count, horizon = len(points), horizon_of(points)
    steps_before = np.arange(count).clip(1, lead) if is_cut_short else np.full(count, lead)
    made_at = np.r_[np.arange(count) - steps_before, np.full(horizon, count - 1)]
    leads = np.r_[steps_before - 1, np.arange(horizon)]
    # A forecast from before a pause was made for a row that never came.
    stretch = np.pad(_breaks(info.schema, points).cumsum(), (0, horizon), "edge")
    was_made = (made_at >= 0) & (stretch[made_at.clip(0)] == stretch)
    chosen: Lines = {
        name: points[name][made_at.clip(0), leads]
        for name in BY_LEAD
        if name in (points.dtype.names or ())
    }
    lines = _lines(info, chosen, curve)
    return {name: np.where(was_made, values, np.nan) for name, values in lines.items()}


def band_name(info: ModelInfo) -> str:
    if info.freedom:
        return f"{_BAND[0]:.0%} to {_BAND[1]:.0%}"
    return f"± {_FORMAT_1_DEVIATIONS} deviations"


def _lines(info: ModelInfo, forecast: Lines, curve: Curve) -> Lines:
    """A class has no band. Nor has a frame, whose spread is not fitted."""
    column, outcome = curve.column, curve.outcome
    if column and info.freedom:
        start = sum(each.parameters for each in info.schema.target.columns[: curve.position])
        if outcome is not None:
            place = class_places(info).index(start + outcome)
            return {
                "prediction": forecast["parameters"][:, start + outcome],
                "baseline": forecast["baseline_chances"][:, place],
            }
        alone = replace(info, schema=replace(info.schema, target=Signal.of(column)))
        parameters = forecast["parameters"][:, start : start + column.parameters]
        low, high = Distribution.of_table(alone, parameters).quantile(_BAND)[..., 0]
        return _means(forecast, curve.position) | {"low": low, "high": high}
    if column and column.classes:  # without parameters, the forecast is each class's chance
        return _means(forecast, outcome or 0)
    means = _means(forecast, curve.position)
    if "scale" not in forecast:
        return means
    half = _FORMAT_1_DEVIATIONS * forecast["scale"][:, curve.position]
    return means | {"low": means["prediction"] - half, "high": means["prediction"] + half}


def _means(forecast: Lines, position: int) -> Lines:
    return {name: forecast[name][:, position] for name in ("prediction", "baseline")}


def _breaks(schema: Schema, points: Array) -> Array:
    """Whether each row follows missing rows, a step back, or rows that an excerpt leaves out."""
    second = np.timedelta64(1, "s")
    pauses = np.diff(points["time"], prepend=np.datetime64("NaT", "us"))
    follows_left_out = np.diff(points["step"], prepend=points["step"][:1]) > 1
    return schema.interrupts(pauses / second, (points["time"] - _EPOCH) / second) | follows_left_out


def frames(records: Array, lead: int) -> dict[str, object]:
    """The last frame beside the forecasts that were made for it, in one range of brightness."""
    if not len(records):
        return {}
    pictures = {"observed": _pixels(records[-1]["target"])}
    if len(records) > lead and records[-1 - lead]["ready"]:
        for name in ("prediction", "baseline"):
            pictures[name] = _pixels(records[-1 - lead][name][lead - 1])
    black, white = min(pictures["observed"].min(), 0), max(pictures["observed"].max(), 1)
    return {
        name: np.interp(pixels, (black, white), (0, 255)).round().astype(int).tolist()
        for name, pixels in pictures.items()
    }


def _pixels(frame: Array) -> Array:
    """Rows of grey or RGB pixels. Of a stack of RGB frames, the first."""
    channels = np.nan_to_num(frame, posinf=0, neginf=0).reshape(-1, *frame.shape[-2:])
    return np.moveaxis(channels[: 3 if len(channels) >= 3 else 1], 0, -1)

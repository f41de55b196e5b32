"""Readings as JSON lines."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from teb_deploy.answers.alarms.names import Active
from teb_deploy.answers.distributions.distribution import Distribution, checked_levels
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.runtime.ports import FORECASTS, SCORES
from teb_deploy.runtime.results import NO_DISTRIBUTION, Reading, Step, class_chances
from teb_deploy.runtime.tabular import label, scores_of_each_source
from teb_deploy.schema import ModelInfo, Schema

Forecast = float | list["Forecast"]
"""A lone forecast is a number, and any other a nested list."""

Columns = dict[str, Any]
"""By a line's key, a list or an array with a first axis of rows, or again such a mapping."""

ALARM_FIELDS = ("alarm", "alarm_columns", "alarms")
MAX_QUESTIONS = 32
_MAX_FORECAST_VALUES = 1 << 16
"""At a time. As lists or text, they take far more memory than the rows that they come from."""


class Line(msgspec.Struct, gc=False):
    """One row's reading as JSON has it: NaN is written as null, and what is unset is left out."""

    series: str | UnsetType | None
    step: int | None
    time: datetime | UnsetType | None
    prediction: Forecast | UnsetType
    scale: Forecast | UnsetType
    baseline: Forecast | UnsetType
    chances: dict[str, dict[str, Forecast]] | UnsetType
    quantiles: dict[str, Forecast] | UnsetType
    above: dict[str, Forecast] | UnsetType
    expected_gain: float | UnsetType
    surprise: float | UnsetType
    kl: float
    gain: float
    ready: bool
    expected_gain_by_source: dict[str, float] | UnsetType
    gain_by_source: dict[str, float] | UnsetType
    alarm: str | None
    alarm_columns: tuple[str, ...]
    alarms: Active
    error: str | UnsetType


_NO_CELLS = dict.fromkeys(Line.__struct_fields__, repeat(UNSET))


@dataclass(frozen=True)
class Questions:
    """What is asked of every forecast: quantiles at some levels, and chances above values."""

    quantiles: tuple[float, ...] = ()
    above: tuple[float, ...] = ()

    @classmethod
    def checked(cls, info: ModelInfo, quantiles: Any = (), above: Any = ()) -> Self:
        asked = cls(_numbers("quantile", quantiles), _numbers("above", above))
        checked_levels(asked.quantiles)
        if asked and not info.has_distribution:
            raise TebError(NO_DISTRIBUTION)
        return asked

    def __bool__(self) -> bool:
        return bool(self.quantiles or self.above)

    def answers(self, forecast: Distribution | Step) -> Columns:
        answers = {
            "quantiles": {label(level): forecast.quantile(level) for level in self.quantiles},
            "above": {label(value): forecast.chance_above(value) for value in self.above},
        }
        return {name: by_label for name, by_label in answers.items() if by_label}


def columns_of(readings: Reading, asked: Questions, scores_only: bool = False) -> Columns:
    """What the lines of `readings`, which have time first, hold."""
    names = ("series", "step", "time", *readings.info.derived_scores, *SCORES, *ALARM_FIELDS)
    columns = {name: getattr(readings, name) for name in names} | scores_of_each_source(readings)
    if not scores_only:
        columns |= {name: getattr(readings, name) for name in FORECASTS}
        if readings.parameters is not None:
            columns["chances"] = named_chances(readings.info.schema, readings.parameters[:, 0])
    return columns | asked.answers(readings) if asked else columns


def with_errors(columns: Columns, errors: Array) -> Columns:
    """For a feed's rows, some of which are bad lines. One that is of no series has no step."""
    steps = np.where(columns["step"] < 0, np.array(None), columns["step"])
    names = np.fromiter((each or () for each in columns["alarm_columns"]), object)
    alarms = np.fromiter((each or {} for each in columns["alarms"]), object)
    texts = np.where(errors.astype(bool), errors, np.array(UNSET))
    return columns | {"step": steps, "alarm_columns": names, "alarms": alarms, "error": texts}


def named_chances(schema: Schema, parameters: Array) -> Columns | None:
    """For targets whose classes have names, of which `prediction` says little."""
    named = [position for position, column in enumerate(schema.target.columns) if column.classes]
    return {schema.target.names[i]: class_chances(schema, parameters, i) for i in named} or None


def as_lines(columns: Columns) -> list[Line]:
    cells = _NO_CELLS | {key: as_cells(each) for key, each in columns.items() if each is not None}
    return list(map(Line, *cells.values()))


def encode(columns: Columns) -> bytes:
    return msgspec.json.Encoder().encode_lines(as_lines(columns))


def as_cells(column: Array | Columns | list[Any]) -> list[Any]:
    """A plain value for each row."""
    if isinstance(column, np.ndarray):
        column = column.astype("M8[us]") if column.dtype.kind == "M" else column
        return (column.ravel() if column.size == len(column) else column).tolist()
    if isinstance(column, dict):
        rows = zip(*map(as_cells, column.values()), strict=True)
        return [dict(zip(column, row, strict=True)) for row in rows]
    return column


def parts(rows: int, schema: Schema) -> Iterator[slice]:
    """So many rows, cut into parts whose readings are small enough to write out at once."""
    most = max(1, _MAX_FORECAST_VALUES // math.prod(schema.forecast_shape))
    return (slice(start, start + most) for start in range(0, rows, most))


def _numbers(name: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = np.asarray(values, float).ravel()
    except (ValueError, TypeError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all() or len(numbers) > MAX_QUESTIONS:
        raise TebError(
            f"{option(name)} takes up to {MAX_QUESTIONS} finite numbers, "
            f"not {reprlib.repr(values)}."
        )
    return tuple(dict.fromkeys(numbers.tolist()))

"""The sizes that no honest artifact exceeds, checked before anything is built from them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from teb_deploy.schema import (
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_FORECASTS,
    MAX_HISTORY,
    MAX_HORIZON,
    MAX_JUMPS,
    MAX_KNOWN_SERIES,
    MAX_TARGETS,
    MAX_WINDOW,
    Column,
    Schema,
)

MAX_CONFIG_BYTES = 2**26
MAX_FILE_BYTES = 2**31
MAX_FILES = 16
MAX_FRAME_VALUES = 2**22
MAX_AXES = 8
MAX_SIZE = 65_536
"""Of any integer under `architecture`, but for the sizes of a table's linear map."""
MAX_LINEAR_SIZE = 2**23
"""That map sees each lead of each column that is known ahead. Its sizes are those of a stored
tensor, and are compared with it before any memory is taken."""
MAX_CYCLES, MAX_HARMONICS, MAX_HARMONIC = 8, 64, 10_000
MAX_COMPONENTS, MAX_FREEDOM = 16, 200
"""Of a Student mixture. Not far past that freedom, the gamma function overflows."""


@dataclass(frozen=True)
class _Size:
    """A size that must lie between 1 and its limit."""

    what: str
    value: int
    limit: int


def excesses(schema: Schema, architecture: Mapping[str, object]) -> Iterator[str]:
    """Each absurd size, in words."""
    for size in _schema_sizes(schema):
        if not 1 <= size.value <= size.limit:
            yield f"{size.what} is {size.value}, outside 1 to {size.limit}"
    for role, signal in schema.signals.items():
        if signal.columns and signal.size != len(signal.columns):
            yield f"the {role}'s shape does not match its {len(signal.columns)} columns"
        for column in signal.columns:
            yield from _column_faults(role, column)
    for cycle in schema.calendar:
        if not 1 <= cycle.seconds < math.inf:
            yield f"the cycle {cycle.name!r} lasts {cycle.seconds} seconds"
    yield from _architecture_faults(architecture, "architecture")
    scaling = architecture.get("scaling")
    for role, signal in schema.signals.items():
        if schema.is_table and isinstance(scaling, dict) and role in scaling:
            faults = _units_faults(scaling[role], signal.size, len(schema.known_series))
            yield from (f"the {role}'s scaling {fault}" for fault in faults)


def _column_faults(role: str, column: Column) -> Iterator[str]:
    if (column.kind == "angle") != (column.turn is not None):
        yield f"{column.name!r} needs a turn if it is an angle, and only then"
    if column.turn and not 1 <= column.turn[1] - column.turn[0] < math.inf:
        yield f"{column.name!r} has the turn {column.turn}"
    if column.classes and column.kind not in ("class", "real"):  # Format 1 stored no kinds.
        yield f"{column.name!r} has classes, but is of the kind {column.kind!r}"
    is_number = column.kind in ("real", "positive")
    if column.range and not (is_number and column.bounds[0] < column.bounds[1]):
        yield f"{column.name!r} is of the kind {column.kind!r}, and has the range {column.range}"
    if column.ahead and role == "target":
        yield f"the target {column.name!r} is known ahead"


def _architecture_faults(value: object, name: str, limit: int = MAX_SIZE) -> Iterator[str]:
    """Of the plain values in nested dicts and lists, each under its dotted name."""
    if isinstance(value, dict):
        limit = MAX_LINEAR_SIZE if value.get("name") == "lags" else MAX_SIZE
        for key, item in value.items():
            yield from _architecture_faults(item, f"{name}.{key}", limit)
        if value.get("name") == "kinds" and not _is_freedom(value.get("freedom", [MAX_FREEDOM])):
            yield f"{name!r} has absurd degrees of freedom"
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _architecture_faults(item, name)
    elif isinstance(value, int) and not 0 <= value <= limit:
        yield f"{name!r} is {value}, outside 0 to {limit}"
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{name!r} is {value}"


def _is_freedom(values: object) -> bool:
    """Student's t has a variance only above 2."""
    numbers = _numbers(values)
    return 1 <= len(numbers) <= MAX_COMPONENTS and all(2 < each <= MAX_FREEDOM for each in numbers)


def _units_faults(units: object, columns: int, series: int) -> Iterator[str]:
    """Of stored `nn.scaling.Units`. What has the wrong type is left to its reader."""
    if not isinstance(units, dict):
        return
    sizing = units.get("sizing")
    lists = {name: units.get(name) for name in ("centre", "spread")}
    for name, values in (lists | (sizing if isinstance(sizing, dict) else {})).items():
        if len(_numbers(values)) != columns:
            yield f"has {len(_numbers(values))} numbers as {name!r}, for {columns} columns"
    if any(spread <= 0 for spread in _numbers(units.get("spread"))):
        yield "has a spread that is not positive"
    if isinstance(known := units.get("known"), list | tuple) and known:
        if len(known) != series:
            yield f"has units for {len(known)} series, and the schema knows {series}"
        for each in known:
            yield from _units_faults(each, columns, 0)


def _numbers(values: object) -> list[float]:
    listed = values if isinstance(values, list | tuple) else ()
    return [value for value in listed if isinstance(value, int | float)]


def _schema_sizes(schema: Schema) -> Iterator[_Size]:
    yield _Size("history", schema.history, MAX_HISTORY)
    yield _Size("horizon", schema.horizon, MAX_HORIZON)
    for role, signal in schema.signals.items():
        yield from _shape_sizes(role, signal.shape)
        if signal.columns:
            limit = MAX_TARGETS if role == "target" else MAX_COLUMNS
            yield _Size(f"the number of {role} columns", len(signal.columns), limit)
        for column in signal.columns:
            if column.classes:
                what = f"the number of classes in {column.name!r}"
                yield _Size(what, len(column.classes), MAX_CLASSES)
    yield from _shape_sizes("outcome", schema.outcome or ())
    if schema.is_table:
        # From format 3 on, a table's model reads only some of its lags, and no more than its
        # stored tensors have weights for.
        lags = schema.history if schema.recent is None else 1
        yield _Size("the size of a window", lags * schema.width, MAX_WINDOW)
        yield _Size("the number of forecasts", schema.horizon * schema.target.size, MAX_FORECASTS)
    if schema.recent is not None:
        yield _Size("the number of recent rows", schema.recent, schema.history)
        yield _Size("the memory of the running sums", schema.memory or 0, MAX_SIZE)
    if schema.known_series:
        yield _Size("the number of known series", len(schema.known_series), MAX_KNOWN_SERIES)
    if schema.calendar:
        yield _Size("the number of calendar cycles", len(schema.calendar), MAX_CYCLES)
    for cycle in schema.calendar:
        what = f"the cycle {cycle.name!r}"
        yield _Size(f"the number of harmonics of {what}", len(cycle.harmonics), MAX_HARMONICS)
        if cycle.jumps:
            yield _Size(f"the number of jumps of {what}", len(cycle.jumps), MAX_JUMPS)
        for harmonic in cycle.harmonics:
            yield _Size(f"a harmonic of {what}", harmonic, MAX_HARMONIC)


def _shape_sizes(name: str, shape: tuple[int, ...]) -> Iterator[_Size]:
    if shape:
        yield _Size(f"the {name}'s number of axes", len(shape), MAX_AXES)
    for length in (*shape, math.prod(shape)):
        yield _Size(f"the {name}'s size", length, MAX_FRAME_VALUES)

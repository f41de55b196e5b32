"""The sizes that no honest artifact exceeds, checked before anything is built from them."""

import math
from collections.abc import Iterator
from typing import Any

from teb_deploy.schema import (
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_HISTORY,
    MAX_HORIZON,
    MAX_TARGETS,
    Schema,
)

MAX_CONFIG_BYTES = 2**26
MAX_FILE_BYTES = 2**31
MAX_FILES = 16
MAX_FRAME_VALUES = 2**22
MAX_SIZE = 65_536
"""Of any integer under `architecture`."""


def excesses(schema: Schema, architecture: dict[str, Any]) -> Iterator[str]:
    """Each absurd size, in words."""
    for what, size, limit in _schema_sizes(schema):
        if not 1 <= size <= limit:
            yield f"{what} is {size}, outside 1 to {limit}"
    for role, signal in schema.signals.items():
        if signal.columns and signal.size != len(signal.columns):
            yield f"the {role}'s shape does not match its {len(signal.columns)} columns"
    for what, value in leaves(architecture, "architecture"):
        if isinstance(value, int) and abs(value) > MAX_SIZE:
            yield f"{what!r} is {value}, over {MAX_SIZE}"
        if isinstance(value, float) and not math.isfinite(value):
            yield f"{what!r} is {value}"


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The plain values in nested dicts and lists, each with its dotted name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, name)
    else:
        yield name, value


def _schema_sizes(schema: Schema) -> Iterator[tuple[str, int, int]]:
    yield "history", schema.history, MAX_HISTORY
    yield "horizon", schema.horizon, MAX_HORIZON
    for role, signal in schema.signals.items():
        yield from _shape_sizes(role, signal.shape)
        most = MAX_TARGETS if role == "target" else MAX_COLUMNS
        yield f"the number of {role} columns", len(signal.columns) or 1, most
        for column in signal.columns:
            yield f"the number of classes in {column.name!r}", len(column.classes) or 1, MAX_CLASSES
    yield from _shape_sizes("outcome", schema.outcome or ())


def _shape_sizes(name: str, shape: tuple[int, ...]) -> Iterator[tuple[str, int, int]]:
    yield f"the {name}'s number of axes", len(shape) or 1, 8
    for length in (*shape, math.prod(shape)):
        yield f"the {name}'s size", length, MAX_FRAME_VALUES

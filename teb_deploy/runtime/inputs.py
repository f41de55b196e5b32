"""Callers' values, checked against a model's schema and turned into its numbers."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.values import NUMBER_TYPES, decode_cell
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, ModelInfo, Schema, Signal

Writer = Callable[[Any], None]
Lead = tuple[int | None, ...]
"""The lengths of the axes before a value's own; None is any length."""

_PLAIN = frozenset({float, int, np.float64, np.float32, np.int64})
_ROWS = frozenset({list, tuple})


def writers(schema: Schema, buffers: dict[str, Array]) -> tuple[Writer, Writer, Writer]:
    """For source, target and given, a function that checks a value and puts it in its buffer."""
    made = {role: _writer(role, signal, buffers[role]) for role, signal in schema.signals.items()}
    return made["source"], made["target"], made.get("given", _refuse_given)


def as_recording(schema: Schema, source: Any, target: Any, given: Any) -> Recording:
    """Whole arrays, or else a lone DataFrame or Recording, as checked rows."""
    if target is None and given is None:
        return _table_as_recording(schema, source)
    values = as_batch(schema, None, source, target, given)
    if len({len(rows) for rows in values.values()}) > 1:
        lengths = ", ".join(f"{role} has {len(rows)}" for role, rows in values.items())
        raise TebError(f"Every input needs the same number of rows, but {lengths}.")
    return Recording(schema, values, np.zeros(len(values["target"]), bool))


def as_batch(
    schema: Schema, rows: int | None, source: Any, target: Any, given: Any
) -> dict[str, Array]:
    """By role, checked numbers with a first axis of `rows`; None is any length."""
    if schema.given is None:
        _refuse_given(given)
    passed = {"source": source, "target": target, "given": given}
    return {
        role: as_numbers(role, signal, passed[role], (rows,)).astype(schema.dtype, copy=False)
        for role, signal in schema.signals.items()
    }


def as_state(info: ModelInfo, state: Any, lead: Lead) -> Array:
    """`state` as numbers of the shape (*lead, state size); a lead of None is any length."""
    signal = Signal((info.state_size,))
    array = _as_array("state", signal, state)
    if array.dtype == object:
        raise TebError("A state is an array of numbers.", "For a fresh stream, pass zeros.")
    return _shaped("state", signal, array, lead)


def _table_as_recording(schema: Schema, table: Any) -> Recording:
    if hasattr(table, "columns"):
        from teb_deploy.data.table.reading import read_as

        return read_as(table, schema)
    if not isinstance(table, Recording):
        raise TebError("The target is missing.", "Pass source and target arrays, or one DataFrame.")
    if table.layout.signals != schema.signals:
        raise TebError(
            "This recording has other columns than the model.", "Read it with its schema."
        )
    for role, signal in schema.signals.items():
        as_numbers(role, signal, table.values[role], (len(table),))
    return table


def _refuse_given(value: Any) -> None:
    if value is not None:
        raise TebError("This model was trained without `given`.", "Pass only source and target.")


def _writer(role: str, signal: Signal, buffer: Array) -> Writer:
    def write(value: Any) -> None:
        buffer[...] = as_numbers(role, signal, value, lead)

    lead = buffer.shape[: buffer.ndim - len(signal.shape)]
    return write if lead else _with_short_cuts(write, signal, buffer)


def _with_short_cuts(write: Writer, signal: Signal, buffer: Array) -> Writer:
    """Usual values go straight in, since each NumPy call is a tenth of a compiled step.

    Whatever is not plainly right is left to `write`, which alone refuses.
    """
    shape, dtype = buffer.shape, buffer.dtype
    cells: Any = buffer.reshape(-1).data
    lone, row_length = shape == (1,), shape[0] if len(shape) == 1 else None
    classes = [
        (position, frozenset(range(len(column.classes))))
        for position, column in enumerate(signal.columns)
        if column.classes
    ]

    def write_quickly(value: Any) -> None:
        kind = type(value)
        try:
            if kind is np.ndarray:
                if value.shape != shape or not (value.dtype is dtype or value.dtype.kind in "fiu"):
                    return write(value)
                buffer[...] = value
            elif lone and kind in _PLAIN:
                cells[0] = value
            elif kind in _ROWS and len(value) == row_length and _PLAIN.issuperset(map(type, value)):
                buffer[...] = value
            else:
                return write(value)
        except (OverflowError, ValueError):  # an int beyond the range of floats
            return write(value)
        for position, known in classes:
            if cells[position] not in known:
                return write(value)
        return None

    return write_quickly


def as_numbers(
    role: str, signal: Signal, value: Any, lead: Lead, also: Sequence[tuple[int, ...]] = ()
) -> Array:
    """`value` as numbers of the shape (*lead, *signal.shape). It may `also` have other shapes."""
    if value is None and role == "given":
        raise TebError(f"This model also needs `given`: {', '.join(signal.names)}.")
    if value is None and not lead:
        return np.full(signal.shape, np.nan)
    array = _as_array(role, signal, value)
    if any(array.shape == (*lead, *shape) for shape in also):
        array = array.reshape(*array.shape[: len(lead)], *signal.shape)
    array = _shaped(role, signal, array, lead)
    if array.dtype == object:
        array = _parse(role, signal, array)
    for position, column in enumerate(signal.columns):
        if column.classes:
            _check_classes(column, array[..., position])
    return array


def _as_array(role: str, signal: Signal, value: Any) -> Array:
    """An array of numbers, or of objects where `value` holds anything else."""
    try:
        if _is_labelled(value, signal.names):
            return np.stack([np.asarray(value[name], object) for name in signal.names], axis=-1)
        if hasattr(value, "filled"):  # a masked array, whose mask `asarray` would drop
            value = value.astype(float).filled(np.nan)
        array = np.asarray(value)
    except KeyError as error:
        raise TebError(f"The {role} lacks {error}. It needs {', '.join(signal.names)}.") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise TebError(f"The {role} is not a regular array of numbers: {error}") from error
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind not in "OUT":
        raise TebError(f"The {role} holds {array.dtype} values.", "Pass real numbers.")
    return np.asarray(value, object)  # afresh: beside text, numbers have just become text too


def _is_labelled(value: Any, names: Sequence[str]) -> bool:
    """Whether to read `value` by name. A Series or DataFrame with other labels is read in order."""
    if isinstance(value, dict):
        return bool(names)
    return hasattr(value, "keys") and any(name in value for name in names)


def _shaped(role: str, signal: Signal, array: Array, lead: Lead) -> Array:
    rows = (array.shape[:1] or (0,)) if lead == (None,) else lead
    if array.shape == (*rows, *signal.shape):
        return array
    if array.shape == rows and signal.shape == (1,):
        return array[..., None]
    wanted = str((*lead, *signal.shape)).replace("None", "rows")
    columns = f", for {', '.join(signal.names)}" if signal.names else ""
    raise TebError(f"The {role} has the shape {array.shape}. The model takes {wanted}{columns}.")


def _parse(role: str, signal: Signal, cells: Array) -> Array:
    columns = signal.columns or (Column(role),)
    numbers = (_number(columns[i % len(columns)], cell) for i, cell in enumerate(cells.flat))
    try:
        return np.fromiter(numbers, float, cells.size).reshape(cells.shape)
    except OverflowError as error:
        raise TebError(
            f"The {role} holds a number too large for a float.", "Rescale it."
        ) from error


def _number(column: Column, cell: Any) -> Any:
    """In Python a number stands for itself, even among classes, and only a class is text."""
    if isinstance(cell, NUMBER_TYPES):
        return cell
    if cell is not None and not column.classes:
        raise TebError(
            f"{column.name!r} takes a number, not {reprlib.repr(cell)}.",
            "For a missing value, pass None or NaN.",
        )
    try:
        return decode_cell(column, cell)
    except TebError as error:
        raise _unknown_class(column, cell) from error


def _check_classes(column: Column, indices: Array) -> None:
    wrong = (indices < 0) | (indices >= len(column.classes)) | (indices > np.floor(indices))
    if wrong.any():
        raise _unknown_class(column, indices[wrong][0].item())


def _unknown_class(column: Column, value: Any) -> TebError:
    return TebError(
        f"{column.name!r} has no class {reprlib.repr(value)}.",
        f"Pass an index from 0 to {len(column.classes) - 1}, or a name: "
        f"{', '.join(map(repr, column.classes))}.",
    )

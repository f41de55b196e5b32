"""Checking what a caller passed, before any long work."""

import math
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np

from teb_deploy.data.arrays import is_array_file, read_arrays
from teb_deploy.data.outliers import without_wild_values
from teb_deploy.data.recording import Recording
from teb_deploy.data.table import TableOptions, from_arrays, read_recording
from teb_deploy.data.windows import first_test_row
from teb_deploy.errors import TebError
from teb_deploy.schema import MAX_HISTORY, MAX_HORIZON

_LOWEST_BETA, _HIGHEST_BETA = 1e-6, 1e12


def read_table(
    data: Any, source: Any, target: Any, given: Any, categorical: Any, table: dict[str, Any]
) -> Recording:
    """With `data`, the roles name its columns; without, they are the arrays themselves."""
    options = table_options(table)
    if is_array_file(data):
        roles = {"source": source, "target": target, "given": given}
        arrays = read_arrays(data, **{r: n for r, n in roles.items() if n or r == "target"})
        data, (source, target, given) = None, map(arrays.get, roles)
    if any(isinstance(values, np.ndarray) and values.ndim > 2 for values in (source, target)):
        raise TebError(
            "A table's streams have at most two axes. "
            "For a target of frames, use `train-prior` and then `train-head`."
        )
    if target is None:
        raise TebError("Say which column to forecast, with --target.")
    if data is None:
        refuse("is for a table with named columns.", categorical=categorical, **table)
        recording = from_arrays(source=source, target=target, given=given)
    else:
        roles = {"source": source, "target": target, "given": given, "categorical": categorical}
        named = {role: _plain(columns) for role, columns in roles.items() if columns is not None}
        recording = read_recording(data, options=options, **named)
    if source is not None and recording.layout.source is None:
        raise TebError("Say which column may inform the target, with --source.")
    return without_wild_values(recording, first_test_row(recording))


def table_options(table: dict[str, Any]) -> TableOptions:
    known = [field.name for field in fields(TableOptions)]
    if unknown := table.keys() - known:
        raise TebError(f"There is no option {min(unknown)!r}. Tables take: {', '.join(known)}.")
    return TableOptions(**{name: _plain(value) for name, value in table.items()})


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def check_numbers(
    history: int | None = None, horizon: int | None = None, seed: int = 0, steps: int | None = None
) -> None:
    for name, value, low, high in (
        ("history", history, 1, MAX_HISTORY),
        ("horizon", horizon, 1, MAX_HORIZON),
        ("seed", seed, 0, 2**32 - 1),
        ("steps", steps, 2, 10**8),
    ):
        optional = value is None and name != "seed"
        if not (optional or (isinstance(value, Integral) and low <= int(value) <= high)):
            raise TebError(f"--{name} is a whole number from {low} to {high:,}, not {value!r}.")


def parse_beta(beta: float | str) -> float | None:
    """None stands for "auto"."""
    if beta == "auto":
        return None
    try:
        value = float(beta)
    except (TypeError, ValueError):
        value = math.nan
    if not _LOWEST_BETA <= value <= _HIGHEST_BETA:
        raise TebError(
            f"--beta is auto or a number from {_LOWEST_BETA:g} to {_HIGHEST_BETA:g}, not {beta!r}."
        )
    return value


def refuse(reason: str, **arguments: Any) -> None:
    """Name the first of `arguments` that was given, since it would otherwise be ignored."""
    for name, value in arguments.items():
        if value is not None:
            raise TebError(f"--{name.replace('_', '-')} {reason}")

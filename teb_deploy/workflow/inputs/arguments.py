"""What a caller passed, as checked and frozen objects. All refusals come before any long work."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from teb_deploy.data.table.options import TableKeywords, TableOptions, listed
from teb_deploy.errors import TebError, option
from teb_deploy.files import StrPath
from teb_deploy.schema import KINDS, MAX_HISTORY, MAX_HORIZON, Bounds, Kind
from teb_deploy.train.resources import pick_device

Data: TypeAlias = (
    StrPath | Sequence[StrPath] | pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike | None
)
"""Files, folders or globs, a table in memory, or the name of a built-in task."""
Columns = str | int | Sequence[str | int] | None
"""Columns by name, or by position from 1."""
ColumnsOrValues = Columns | ArrayLike
"""Columns of the data or, where there is no data, the values themselves."""

ROLES = ("source", "target", "given")

_LOWEST_WEIGHT, _HIGHEST_WEIGHT = 1e-6, 1e12
"""Of β and γ. Past these, a loss loses one of its terms to rounding."""


class ColumnKeywords(TableKeywords, total=False):
    """What the training functions can be told about a table's columns."""

    kind: Mapping[str, str] | Sequence[str] | str | None
    """By column; or as text, "COLUMN=KIND". A target's kind may be a range, such as "0..100"."""
    ahead: Columns
    calendar: bool


@dataclass(frozen=True)
class Selection:
    """Where the streams are."""

    data: Data
    source: ColumnsOrValues
    target: ColumnsOrValues
    given: ColumnsOrValues = None
    categorical: Columns = None
    table: TableOptions = TableOptions()  # noqa: RUF009  It is frozen.
    kinds: Mapping[str, Kind | Bounds] = field(default_factory=dict)
    ahead: tuple[str, ...] = ()
    calendar: bool = False

    @classmethod
    def of(
        cls,
        data: Data,
        source: ColumnsOrValues,
        target: ColumnsOrValues,
        given: ColumnsOrValues,
        categorical: Columns,
        keywords: Mapping[str, Any],
    ) -> "Selection":
        """`keywords` are those of `ColumnKeywords`."""
        table = dict(keywords)
        kinds, ahead = _kinds(table.pop("kind", None)), _texts(table.pop("ahead", None))
        calendar = bool(table.pop("calendar", False))
        options = table_options(table)
        return cls(data, source, target, given, categorical, options, kinds, ahead, calendar)

    def refuse_table_options(self, reason: str) -> None:
        """For arrays, which need no reading, and take only `clips`."""
        options = replace(self.table, clips=None)
        given = {name: value for name, value in vars(options).items() if value != ()}
        refuse(reason, {"categorical": self.categorical, **given})

    def refuse_column_options(self, reason: str) -> None:
        """For frames and built-in tasks, which have no columns."""
        self.refuse_table_options(reason)
        chosen = {"kind": self.kinds, "ahead": self.ahead, "calendar": self.calendar}
        refuse(reason, {"given": self.given} | {k: v for k, v in chosen.items() if v})


def _texts(columns: Columns) -> tuple[str, ...]:
    return tuple(map(str, listed(columns)))


def _kinds(chosen: Mapping[str, str] | Sequence[str] | str | None) -> dict[str, Kind | Bounds]:
    if not isinstance(chosen, Mapping):
        chosen = {name: kind for name, _, kind in (text.rpartition("=") for text in _texts(chosen))}
    kinds: dict[str, Kind | Bounds] = {}
    for name, text in chosen.items():
        kind = text if text in KINDS else _range(str(text))
        if not name or kind is None:
            raise TebError(
                f"{option('kind')} takes a column and one of {', '.join(KINDS)}, as in "
                f"{option('kind', 'flow=positive')}, or a range such as 0..100. It got {text!r}."
            )
        kinds[str(name)] = kind
    return kinds


def _range(text: str) -> Bounds | None:
    """From "4..20", or with an open end, as in "..100"."""
    with suppress(ValueError):
        low, high = text.split("..")
        floor, ceiling = float(low or "-inf"), float(high or "inf")
        return (floor, ceiling) if floor < ceiling else None
    return None


@dataclass(frozen=True)
class Settings:
    """How to train. None leaves a choice to the data, the prior or the recipe."""

    history: int | None
    horizon: int | None
    beta: float | None
    seed: int
    device: torch.device

    @classmethod
    def of(
        cls,
        history: int | None = None,
        horizon: int | None = None,
        beta: float | str = "auto",
        seed: int = 0,
        device: str = "cpu",
    ) -> "Settings":
        return cls(
            history=None if history is None else whole_number("history", history, 1, MAX_HISTORY),
            horizon=None if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON),
            beta=None if beta == "auto" else weight("beta", beta, "auto or a number"),
            seed=whole_number("seed", seed, 0, 2**32 - 1),
            device=pick_device(device),
        )


def table_options(keywords: Mapping[str, object]) -> TableOptions:
    known = [each.name for each in fields(TableOptions)]
    if unknown := keywords.keys() - known:
        raise TebError(f"There is no option {min(unknown)!r}. Tables take: {', '.join(known)}.")
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in keywords.items()}
    return TableOptions(**plain)  # type: ignore[arg-type]  # It checks its own fields.


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise TebError(f"{option(name)} is a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)


def weight(name: str, value: float | str, kind: str = "a number") -> float:
    """A loss's weight, which the command line passes as text."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not _LOWEST_WEIGHT <= number <= _HIGHEST_WEIGHT:
        limits = f"from {_LOWEST_WEIGHT:g} to {_HIGHEST_WEIGHT:g}"
        raise TebError(f"{option(name)} is {kind} {limits}, not {value!r}.")
    return number


def refuse(reason: str, arguments: Mapping[str, object]) -> None:
    """Name the first of `arguments` that was given, since it would otherwise be ignored."""
    for name, value in arguments.items():
        if value is not None:
            raise TebError(f"{option(name)} {reason}")


def require_source(source: ColumnsOrValues) -> None:
    if source is None:
        raise TebError(f"Say which column may inform the target, with {option('source')}.")

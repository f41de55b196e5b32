"""Where a report's rows and model came from, and the commands that carry on from there."""

import os
import shlex
from dataclasses import dataclass, replace
from enum import Enum
from itertools import count
from pathlib import Path

from teb_deploy.data.arrays import is_array_file
from teb_deploy.data.durations import seconds_in, spelled
from teb_deploy.data.table.options import DEFAULTS, TableOptions, listed
from teb_deploy.data.table.order.series import BY_FILE
from teb_deploy.schema import Grid, Schema


class ScoredRows(Enum):
    """How the rows were kept from the model, in the report's words."""

    LAST_FIFTH = "the last fifth, unseen in training"
    CROSS_FITTED = "the whole file, each row by a model that had not seen it"
    WHOLE_FILE = "the whole file"

    def in_words(self, share_trained_on: float) -> str:
        """A fit's held-out rows are not unseen if it started from a model that trained on them."""
        if share_trained_on and self is not ScoredRows.WHOLE_FILE:
            return "rows that this fit held out, but the model that it started from did not"
        return self.value


@dataclass(frozen=True, kw_only=True)
class Origin:
    scored: ScoredRows
    report: Path
    model: str | None
    """An exported file or a registry's reference. None where there is only a loaded model."""
    head: Path | None = None
    """Set where `model` has yet to be exported from this head."""
    data: tuple[str, ...] = ()
    """Files, folders or globs. It is empty for data from memory or a pipe."""
    table: TableOptions = DEFAULTS

    @property
    def data_name(self) -> str:
        return data_name(self.data)

    @property
    def model_name(self) -> str:
        if self.head is not None:
            return _absolute(self.head)
        if self.model is None:
            return "a loaded model"
        return _model_word(self)


def data_name(paths: tuple[str, ...]) -> str:
    if not paths:
        return "the data"
    first = Path(paths[0]).absolute().name
    return f"{first} and {len(paths) - 1:,} more" if paths[1:] else first


def paths_of(data: object) -> tuple[str, ...]:
    """The paths that a caller's `data` names, if it is nothing else."""
    several = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(each, str | os.PathLike) and each != "-" for each in several):
        return ()
    return tuple(map(str, several))


def next_commands(origin: Origin, schema: Schema) -> dict[str, str]:
    """By purpose, commands that work from any folder and overwrite nothing."""
    model = _model_word(origin)
    data = [*map(_absolute, origin.data)] or ["new.csv" if schema.is_table else "new.npz"]
    table, report = _table_flags(origin.table), origin.report.absolute()
    commands = {}
    if origin.head is not None:
        commands["export"] = ["export", _absolute(origin.head), "-o", model]
    commands["monitor"] = ["monitor", model, *data, *table]
    new_report = _unused(report.parent, f"{report.stem}-new", ".html")
    commands["evaluate"] = ["evaluate", model, *data, *table, "-o", new_report]
    commands["serve"] = ["serve", model]
    if origin.scored is not ScoredRows.WHOLE_FILE and _can_reverse(origin, schema):
        folder = _unused(report.parent.parent, f"{report.parent.name}-reverse")
        reading = _table_flags(_with_remembered(origin.table, schema))
        commands["reverse"] = ["fit", *data, *_reversed_roles(schema), *reading, "-o", folder]
    return {purpose: shlex.join(["teb-deploy", *words]) for purpose, words in commands.items()}


def _model_word(origin: Origin) -> str:
    if origin.model is None:
        return "MODEL"
    is_file = origin.scored is not ScoredRows.WHOLE_FILE or Path(origin.model).exists()
    return _absolute(origin.model) if is_file else origin.model


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())


def _unused(folder: Path, stem: str, suffix: str = "") -> str:
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
    return str(next(path for path in paths if not path.exists()))


def _table_flags(table: TableOptions) -> list[str]:
    words = []
    if table.every is not None and not isinstance(table.every, Grid):
        table = replace(table, every=spelled(seconds_in(table.every)))
    if table.clips is not None:
        words.append("--clips" if table.clips else "--no-clips")
    for name, values in vars(replace(table, clips=None)).items():
        for value in listed(values):
            words += [f"--{name.replace('_', '-')}", "tab" if value == "\t" else str(value)]
    return words


def _with_remembered(table: TableOptions, schema: Schema) -> TableOptions:
    """A new fit must be told what this model remembers, which it may have had from another."""
    columns = schema.columns
    words = dict.fromkeys(word for column in columns for word in column.missing_words)
    return replace(
        table,
        by=table.by or (None if schema.by == BY_FILE else schema.by),
        missing=listed(table.missing) or [*words],
        hold=listed(table.hold) or [column.name for column in columns if column.hold],
        every=spelled(schema.grid.seconds) if schema.grid else None,
        sum=[column.name for column in columns if column.summed],
    )


def _can_reverse(origin: Origin, schema: Schema) -> bool:
    """It takes a table file with a single source, which can then be the target.

    A wide table's command would fill a page with names.
    """
    is_table_file = bool(origin.data) and not is_array_file(origin.data)
    has_one_source = len(schema.signals["source"].columns) == 1
    return schema.is_table and is_table_file and has_one_source and not schema.is_wide


def _reversed_roles(schema: Schema) -> list[str]:
    given = schema.given.columns if schema.given else ()
    columns = schema.columns
    flags = {
        "--source": schema.target.names,
        "--target": schema.signals["source"].names,
        "--given": [column.name for column in given],
        "--categorical": [column.name for column in columns if column.classes],
        "--kind": [f"{column.name}=angle" for column in columns if column.turn],
        "--ahead": [column.name for column in given if column.ahead],
        "--horizon": [str(schema.horizon)] if schema.horizon > 1 else [],
    }
    words = [word for flag, values in flags.items() for value in values for word in (flag, value)]
    return [*words, "--calendar"] if schema.calendar else words

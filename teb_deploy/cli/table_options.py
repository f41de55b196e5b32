"""The options that settle an ambiguous table, shared by every command that reads one."""

import functools
from collections.abc import Callable
from typing import Any

import click

from teb_deploy.cli import options

_OPTIONS: dict[str, dict[str, Any]] = {
    "by": {"metavar": "COLUMN", "help": "The column that tells series apart, such as sites."},
    "delimiter": {"metavar": "CHAR", "help": "What separates cells: a character, tab or space."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "encoding": {"metavar": "NAME", "help": "The text encoding, such as cp1251."},
    "date_order": {"type": click.Choice(["dmy", "mdy", "ymd"]), "help": "How to read 01/02/03."},
    "header": {"type": int, "metavar": "ROW", "help": "The row of column names; 0 for none."},
    "time": {"metavar": "COLUMN", "help": "The time column; 0 for none."},
    "sheet": {"metavar": "NAME", "help": "The workbook's sheet, by name or position."},
    "max_gap": {
        "type": float,
        "metavar": "STEPS",
        "help": "A longer pause, in usual steps, is a break.  [default: any that is not routine]",
    },
    "missing": {
        "multiple": True,
        "metavar": "VALUE",
        "help": "A code for a missing value, such as -999; none to look for no code. Repeatable.",
    },
    "hold": {
        "multiple": True,
        "metavar": "COLUMN",
        "help": "A slow column, whose last value stands until the next is due. Repeatable.",
    },
    "every": {
        "metavar": "DURATION",
        "help": "Put the rows on a grid, such as 5min or 3mo. Each holds its interval's means.",
    },
    "sum": {
        "multiple": True,
        "metavar": "COLUMN",
        "help": "A column to add up over each interval, to 0 where there are no rows. Repeatable.",
    },
}


def table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass those that were given as `table`, a `TableKeywords`."""

    @functools.wraps(command)
    def gathered(*args: Any, **kwargs: Any) -> Any:
        values = {name: kwargs.pop(name) for name in (*_OPTIONS, "clips")}
        table = {name: value for name, value in values.items() if value not in (None, ())}
        return command(*args, table=table, **kwargs)

    options.clips(gathered)
    for name, settings in reversed(_OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(gathered)
    return gathered

"""Commands that run an exported model."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

import teb_deploy as teb
from teb_deploy.cli import options
from teb_deploy.cli.summary import summarise
from teb_deploy.cli.table_options import table_options
from teb_deploy.console import note
from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs

if TYPE_CHECKING:
    from teb_deploy.data.recording import Recording
    from teb_deploy.data.table.options import TableKeywords
    from teb_deploy.schema import Schema

REPLAY_STEPS = 300


@click.command()
@click.argument("model")
@options.data(required=False)
@options.device
@options.compile
@click.option(
    "--steps",
    type=click.IntRange(1, 10_000),
    help=f"Without DATA: how many of the task's samples to replay.  [default: {REPLAY_STEPS}]",
)
@click.option(
    "--quantile",
    "quantiles",
    type=float,
    multiple=True,
    metavar="Q",
    help="Add each forecast's quantile at this level, such as 0.95. Repeatable.",
)
@click.option(
    "--above",
    type=float,
    multiple=True,
    metavar="X",
    help="Add each forecast's chance of exceeding this value. Repeatable.",
)
@click.option("--scores-only", is_flag=True, help="Leave the forecasts out of the lines.")
@click.option(
    "--series",
    metavar="NAME",
    help="The series of rows that name none. Of several, the one that the live view draws.",
)
@click.option(
    "--sensitivity", default=1.0, help="At 2, alarms need half the evidence; at 0.5, twice as much."
)
@table_options
def monitor(
    model: str,
    data: options.Paths | None,
    device: str,
    compile: bool,
    steps: int | None,
    quantiles: tuple[float, ...],
    above: tuple[float, ...],
    scores_only: bool,
    series: str | None,
    sensitivity: float,
    table: "TableKeywords",
) -> None:
    """Forecast, score and raise alarms, row by row.

    DATA is tables, .npz files, or - for standard input. Without it, the model of a built-in task
    replays held-out samples. A terminal gets a live view, and a pipe one JSON line for each row.
    --quantile, --above and --scores-only give lines on a terminal too.
    """
    from teb_deploy.data.arrays import is_array_file, read_as_arrays
    from teb_deploy.monitor.lines import Questions
    from teb_deploy.monitor.monitor import Monitor
    from teb_deploy.monitor.watch import watch
    from teb_deploy.runtime.model import load

    if data is not None and steps is not None:
        raise TebError(
            f"{option('steps')} is for replaying a built-in task.", "Leave out either it or DATA."
        )
    loaded = load(model, device, compile=compile)
    schema, asked = loaded.schema, Questions.checked(loaded.info, quantiles, above)
    watcher = Monitor(
        loaded, series, sensitivity=sensitivity, quantiles=asked.quantiles, by_source=True
    )
    if data is None:
        chunks = _replay(schema, steps or REPLAY_STEPS)
    elif is_array_file(data):
        chunks = [read_as_arrays(data, schema, table.get("clips"))]
    else:
        chunks = _table_rows(schema, data, table)
    watch(watcher, chunks, asked, scores_only)


def _table_rows(
    schema: "Schema", data: options.Paths, table: "TableKeywords"
) -> Iterable["Recording"]:
    from teb_deploy.data.table.options import TableOptions
    from teb_deploy.data.table.streaming import stream_as
    from teb_deploy.monitor import lookahead

    check_takes_tables(schema)
    chunks = stream_as(data, schema, TableOptions(**table))
    if "ahead" not in schema.extras:
        return chunks
    if not (isinstance(data, str) and _is_pipe(data)):
        return lookahead.from_file(chunks, schema)
    note(
        f"This model reads {', '.join(schema.extras['ahead'].names)} ahead, so each row is "
        f"answered when {schema.horizon} more of its series have come."
    )
    return lookahead.from_pipe(chunks, schema)


def _is_pipe(path: str) -> bool:
    return path == "-" or Path(path).is_fifo() or Path(path).is_char_device()


def task_rows(task: str, steps: int) -> "Recording":
    """Held-out samples of a built-in task."""
    with needs("train"):
        from teb_deploy.paper.tasks import get_task

        return get_task(task).replay(steps)


def check_takes_tables(schema: "Schema") -> None:
    if not all(signal.columns for signal in schema.signals.values()):
        raise TebError(
            "This model's inputs are not columns of a table.",
            "Pass a .npz file with the arrays 'source' and 'target'.",
        )


def _replay(schema: "Schema", steps: int) -> Iterable["Recording"]:
    from teb_deploy.monitor.watch import paced

    if schema.task is None:
        names = ", ".join(repr(name) for s in schema.signals.values() for name in s.names)
        raise TebError(
            f"This model needs data. After it, pass a table with the columns {names}, "
            "or - for standard input."
        )
    recording = task_rows(schema.task, steps)
    note(f"Replaying {len(recording):,} held-out steps of {schema.task}.")
    return paced(recording) if sys.stdout.isatty() else [recording]


@click.command()
@click.argument("model")
@options.data()
@click.option("-o", "--output", required=True, metavar="PATH", help="The new file, or head.")
@options.prior
@options.force
@options.as_json
@table_options
def recalibrate(
    model: str,
    data: options.Paths,
    output: str,
    prior: str | None,
    force: bool,
    as_json: bool,
    table: "TableKeywords",
) -> None:
    """Set a model's alarms anew on healthy rows, without training.

    MODEL is an ONNX file or a head, and the result is a copy of it that forecasts as it does.
    """
    result = teb.recalibrate(model, data, output=output, prior=prior, force=force, **table)
    summarise(result.figures(), as_json, written=result.path)


COMMANDS: list[click.Command] = [monitor, recalibrate]

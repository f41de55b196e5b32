"""The command that serves models."""

import os
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from teb_deploy.cli import options
from teb_deploy.cli.monitoring import REPLAY_STEPS, check_takes_tables, task_rows
from teb_deploy.cli.table_options import table_options
from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs

if TYPE_CHECKING:
    from teb_deploy.data.recording import Recording
    from teb_deploy.data.table import TableOptions
    from teb_deploy.data.table.options import TableKeywords
    from teb_deploy.schema import Schema

_POSITIVE = click.FloatRange(0.001, 10**9)


@click.command(context_settings={"show_default": True})
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs a token.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option(
    "--token-file",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Holds the token that clients must send.  [default: the variable TEB_TOKEN]",
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A name of a proxy in front; repeatable."
)
@click.option(
    "--state",
    default="teb-state",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where streams are saved, and restored from.",
)
@click.option(
    "--save-every", default=2.0, type=_POSITIVE, metavar="SECONDS", help="Also saved on stopping."
)
@click.option(
    "--idle",
    type=_POSITIVE,
    metavar="SECONDS",
    help="Drop a stream after so long without a row.  [default: a day, or the model's max gap]",
)
@click.option(
    "--silence",
    type=_POSITIVE,
    metavar="SECONDS",
    help="Raise no_data after so long without a row.  [default: from the model and the stream]",
)
@click.option(
    "--sensitivity", default=1.0, help="At 2, alarms need half the evidence; at 0.5, twice as much."
)
@click.option("--max-streams", default=10_000, type=click.IntRange(1), help="For each model.")
@click.option(
    "--max-connections",
    default=12_000,
    type=click.IntRange(10),
    help="Past it, the one that has waited longest on its client is closed.",
)
@click.option(
    "--deadline",
    default=45.0,
    type=_POSITIVE,
    metavar="SECONDS",
    help="For a client to finish a request, to read an answer, or to use an idle connection.",
)
@click.option(
    "--replay",
    is_flag=False,
    flag_value="",
    metavar="[DATA]",
    help="Feed the first model a table, a .npz file, or its built-in task's held-out samples.",
)
@click.option("--replay-rate", default=10.0, type=_POSITIVE, metavar="ROWS", help="A second.")
@options.device
@options.compile
@table_options
def serve(
    models: tuple[str, ...],
    host: str,
    port: int,
    token_file: TextIO | None,
    allow_host: tuple[str, ...],
    state: Path,
    save_every: float,
    idle: float | None,
    silence: float | None,
    sensitivity: float,
    max_streams: int,
    max_connections: int,
    deadline: float,
    replay: str | None,
    replay_rate: float,
    device: str,
    compile: bool,
    table: "TableKeywords",
) -> None:
    """Serve many streams over HTTP and WebSockets, with a live page.

    A MODEL is named after its file, or as in NAME=MODEL. Post rows to /streams/ID as JSON keyed by
    column name, or use an Open Inference Protocol client. The address goes to standard output.
    To deploy a retrained model, replace its file: the streams carry on.
    """
    from teb_deploy.data.table import TableOptions

    with needs("serve"):
        from teb_deploy.serve.server import running
        from teb_deploy.serve.server.access import Access
        from teb_deploy.serve.server.streams.reloading import ModelSource
        from teb_deploy.serve.server.streams.service import StreamSettings

    reading = TableOptions(**table)
    if reading.max_gap is not None:
        raise TebError(
            "A served stream keeps its model's max gap.", f"Pass {option('max_gap')} to `fit`."
        )
    if reading != TableOptions() and not replay:
        raise TebError(
            f"The table options are for {option('replay', 'DATA')}.", "Add it, or leave them out."
        )
    token = token_file.read().strip() if token_file else os.environ.get("TEB_TOKEN")
    settings = running.ServerSettings(
        access=Access(host, token, tuple(map(str.lower, allow_host))),
        port=port,
        state=state,
        save_every=save_every,
        streams=StreamSettings(
            max_streams=max_streams, idle=idle, silence=silence, sensitivity=sensitivity
        ),
        max_connections=max_connections,
        deadline=deadline,
        replay_rate=replay_rate,
    )
    sources = {name: ModelSource(each, device, compile) for name, each in _named(models).items()}
    rows = None if replay is None else partial(_recording, data=replay, reading=reading)
    running.serve(sources, settings, rows)


def _named(references: tuple[str, ...]) -> dict[str, str]:
    """Each by its own name, or its file's, or its folder's where two files are called the same."""
    stems = Counter(Path(reference).stem for reference in references)
    named: dict[str, str] = {}
    for reference in references:
        path, given = Path(reference), re.fullmatch(r"([\w.-]+)=(.+)", reference)
        if given and not path.exists():
            name, reference = given[1], given[2]
        else:
            name = path.stem if stems[path.stem] == 1 else path.absolute().parent.name
        if name in named:
            raise TebError(f"Two models would be called {name!r}.", "Name them, as in NAME=MODEL.")
        named[name] = reference
    return named


def _recording(schema: "Schema", data: str, reading: "TableOptions") -> "Recording":
    """The rows to replay: those of `data`, or of the model's task where that is empty."""
    from teb_deploy.data.arrays import is_array_file, read_as_arrays
    from teb_deploy.data.table.reading import read_as

    if data and is_array_file(data):
        return read_as_arrays(data, schema, reading.clips)
    if data:
        check_takes_tables(schema)
        return read_as(data, schema, reading)
    if schema.task is None:
        raise TebError(
            "This model is not of a built-in task.", f"Pass its data: {option('replay', 'DATA')}."
        )
    return task_rows(schema.task, REPLAY_STEPS)


COMMANDS: list[click.Command] = [serve]

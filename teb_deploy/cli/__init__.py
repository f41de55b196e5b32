"""The `teb-deploy` command. Commands are thin, and import heavy modules only when they run."""

import atexit
import gc
import signal
import sys
from typing import Any

import click

from teb_deploy.cli import (
    benchmarking,
    estimating,
    exporting,
    monitoring,
    serving,
    sharing,
    training,
)
from teb_deploy.console import tolerate_any_encoding
from teb_deploy.errors import TebError, command_line
from teb_deploy.files import writing

_ALLOCATIONS_PER_COLLECTION = 100_000


class _Group(click.Group):
    """Shows a user's mistake as a line or two, with no traceback."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        tolerate_any_encoding()  # before parsing, which is what prints the help
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with command_line(), writing("the output or a temporary file"):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe leaves
        except click.UsageError as error:
            error.ctx = None  # which drops the usage text
            raise
        except (TebError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Group,
    commands=[
        *training.COMMANDS,
        *exporting.COMMANDS,
        *estimating.COMMANDS,
        *monitoring.COMMANDS,
        *serving.COMMANDS,
        *benchmarking.COMMANDS,
        *sharing.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="teb-deploy")
def cli() -> None:
    """Forecast a target stream and see, live, when a source stream informs it."""


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that drafts are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The libraries make a million objects that never die. To search those for cycles again and
    # again, and once more at the exit, would take a fifth of a short command's time.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    cli()

"""Following rows to standard output: as JSON lines, or as the live view."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import keep_rows
from teb_deploy.errors import TebError
from teb_deploy.monitor.lines import Questions, columns_of, encode, parts, with_errors
from teb_deploy.monitor.monitor import Monitor
from teb_deploy.monitor.tally import Tally
from teb_deploy.runtime.results import Reading

Show = Callable[[Recording, Reading], None]

_REPLAY_SECONDS_PER_ROW = 0.1


def watch(
    monitor: Monitor, chunks: Iterable[Recording], asked: Questions, scores_only: bool = False
) -> None:
    """Show every row until the data ends or Ctrl-C, then sum up on standard error."""
    schema = monitor.model.schema
    tally = Tally(schema.step_seconds)
    is_live = sys.stdout.isatty() and not (asked or scores_only)
    output = _live_view(monitor, tally) if is_live else _json_lines(asked, scores_only)
    # Ctrl-C is the usual way to end a live feed.
    with suppress(KeyboardInterrupt), output as show:
        for chunk in chunks:
            for part in parts(len(chunk), schema):
                rows = chunk[part]
                readings = _read(monitor, rows, tally)
                if rows.is_absent is not None:
                    rows = keep_rows(rows, rows.is_own())
                if len(rows):
                    show(rows, readings)
    note(str(tally))
    if tally.bad_lines and not tally.good_lines:
        raise TebError(f"No line could be read. {tally.last_error}")


def _read(monitor: Monitor, rows: Recording, tally: Tally) -> Reading:
    """A bad line is a missing row of its series. If it names none, no stream takes it."""
    is_stray = rows.is_stray()
    readings = monitor.run(rows[~is_stray] if is_stray.any() else rows)
    tally.add(readings)
    tally.add_lines(rows.own_count(), [] if rows.errors is None else [*filter(None, rows.errors)])
    if not is_stray.any():
        return readings
    if readings.series is None:  # There were stray lines alone.
        readings = replace(readings, series=np.empty(0, object))
    is_stray = is_stray[rows.is_own()]
    return readings.placed(np.where(is_stray, -1, np.cumsum(~is_stray) - 1))


def paced(recording: Recording) -> Iterator[Recording]:
    """Row by row, slowly enough to be watched."""
    for row in range(len(recording)):
        yield recording[row : row + 1]
        time.sleep(_REPLAY_SECONDS_PER_ROW)


@contextmanager
def _json_lines(asked: Questions, scores_only: bool) -> Iterator[Show]:
    def show(rows: Recording, readings: Reading) -> None:
        columns = columns_of(readings, asked, scores_only)
        if rows.errors is not None:
            columns = with_errors(columns, rows.errors)
        sys.stdout.buffer.write(encode(columns))
        sys.stdout.buffer.flush()

    yield show


@contextmanager
def _live_view(monitor: Monitor, tally: Tally) -> Iterator[Show]:
    from rich.live import Live

    from teb_deploy.monitor.view import View

    view = View(monitor.model.info, tally, monitor.series)
    with Live(view, refresh_per_second=10):
        yield view.add

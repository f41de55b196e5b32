"""Notes and progress bars. Both go to standard error, which leaves standard output to results.

Notes are records of the logger "teb_deploy", at the level INFO. A higher level silences both.
"""

import codecs
import io
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SYMBOLS = {"β": "beta", "γ": "gamma", "→": "->", "−": "-", "×": "x", "±": "+/-", "…": "..."}
# The live view draws with these and with Braille dots. Each must stay one cell wide.
_DRAWING = {"│": "|", "▀": "#"} | {chr(dots): "*" for dots in range(0x2800, 0x2900)}
_SPELLINGS = str.maketrans(_SYMBOLS | _DRAWING)


def tolerate_any_encoding() -> None:
    """Where an output stream lacks a character, as cp1252 lacks β, spell it out or escape it."""
    codecs.register_error("teb-spell-out", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(errors="teb-spell-out")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    spelled = error.object[error.start : error.end].translate(_SPELLINGS)
    return spelled.encode("ascii", "backslashreplace").decode(), error.end


class _ToStandardError(logging.Handler):
    """Shows notes, unless the program's own logging already prints them."""

    def emit(self, record: logging.LogRecord) -> None:
        streams = (getattr(handler, "stream", None) for handler in logging.root.handlers)
        if not (_LOG.propagate and {sys.stdout, sys.stderr}.intersection(streams)):
            print(self.format(record), file=sys.stderr, flush=True)


_LOG = logging.getLogger("teb_deploy")
_LOG.setLevel(_LOG.level or logging.INFO)
_LOG.addHandler(_ToStandardError())
_held_notes: ContextVar[list[str] | None] = ContextVar("held_notes", default=None)


def note(text: str) -> None:
    """Tell the user something on the way to a result."""
    if (held := _held_notes.get()) is None:
        _LOG.info(text)
    else:
        held.append(text)


@contextmanager
def holding_notes() -> Iterator[list[str]]:
    """This thread's notes go into the list instead, and it shows no progress."""
    token = _held_notes.set(notes := list[str]())
    try:
        yield notes
    finally:
        _held_notes.reset(token)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """A bar, shown on terminals and in notebooks. Yields `update(done, status)`."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    is_wanted = _LOG.isEnabledFor(logging.INFO) and _held_notes.get() is None
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        disable=not (is_wanted and (console.is_terminal or console.is_jupyter)),
    ) as bar:
        task = bar.add_task(label, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)

"""The one exception that users are meant to see, and how its messages name an option."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

_on_command_line = False


class TebError(Exception):
    """A mistake that the user can mend; its text is the cause, and then any remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        self.cause, self.remedy = cause, remedy
        super().__init__(str(self))

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}" if self.remedy else self.cause


def option(name: str, value: str | float | None = None) -> str:
    """An option as this user would type it: `--max-gap 3` in a command, `max_gap=3` in Python."""
    if _on_command_line:
        flag = f"--{name.replace('_', '-')}"
        if value is False:
            return flag.replace("--", "--no-")
        return flag if value is None or value is True else f"{flag} {value}"
    if value is None:
        return f"`{name}`"
    return f"{name}={json.dumps(value) if isinstance(value, str) else value}"


@contextmanager
def command_line() -> Iterator[None]:
    """While a command runs, messages name flags. That holds for all of its threads."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before

"""Commands in lines that fit on paper, and that a shell joins again when they are copied."""

import re
import shlex
from unicodedata import east_asian_width

_COLUMNS = 76
"""A4 holds 85 of the usual fonts, and each line also takes a space and a backslash."""


def in_printed_lines(command: str) -> str:
    """No line is indented, since text that is copied from a PDF may lose or gain spaces there."""
    lines = [""]
    for word in shlex.split(command):
        first, *others = _pieces(word)
        if _width(lines[-1] + first) < _COLUMNS:
            lines[-1] += first
        else:
            lines.append(first)
        lines += others
        lines[-1] += " "
    return "\\\n".join(lines).rstrip()


def _pieces(word: str) -> list[str]:
    """Each is quoted by itself, since a backslash joins no lines within quotes."""
    pieces = [""]
    for character in word:
        if _width(_quoted(pieces[-1] + character)) > _COLUMNS:
            pieces.append("")
        pieces[-1] += character
    return [*map(_quoted, pieces)]


def _quoted(text: str) -> str:
    """A run of spaces is copied from a PDF as one, so empty quotes keep them apart."""
    return re.sub("(?<= )(?= )", "''", shlex.quote(text))


def _width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)

"""The part of the live view that has a line for each of several sources."""

from collections.abc import Mapping, Sequence

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from teb_deploy.data.recording import Array
from teb_deploy.monitor.charts import printable, sparkline, text_line
from teb_deploy.monitor.foremost import foremost_sources

_MEAN_ROWS = 50
"""One row's gain is too noisy to read."""
_HEADINGS = "  expected_gain  mean gain  "


def source_lines(
    expected_gains: Mapping[str, Array],
    gains: Mapping[str, Array],
    lost: Sequence[str],
    most: int,
    width: int,
) -> list[Text]:
    """A heading, and a line for each of up to `most` sources, from their recent scores.

    The sources whose links are `lost` are shown before any others, and in red.
    """
    shown = foremost_sources(expected_gains, lost, most)
    title = "source" if len(shown) == len(gains) else f"{len(shown)} of {len(gains)} sources"
    labels = {name: printable(name) for name in shown}
    # Names often differ only at their ends, so they may take half of the width.
    name_width = min(max(map(cell_len, [title, *labels.values()])), width // 2)
    rows = max(width - name_width - len(_HEADINGS), 1)
    # All share one scale, so that an idle source's noise stays flat.
    highest = max(np.nan_to_num(expected_gains[name][-rows:]).max() for name in shown)
    lines = [text_line((f"{title:<{name_width}}{_HEADINGS}recent expected_gain", "dim"))]
    for name, label in labels.items():
        line = text_line()
        line.append(label, "bold red" if name in lost else "")
        line.truncate(name_width, pad=True)
        line.append(f"  {_nats(expected_gains[name][-1:]):>13}", "magenta")
        line.append(f"  {_nats(gains[name][-_MEAN_ROWS:]):>9}  ", "green")
        lines.append(line.append(sparkline(expected_gains[name][-rows:], highest), "magenta"))
    return lines


def _nats(scores: Array) -> str:
    """The mean of those that are known."""
    known = scores[np.isfinite(scores)]
    return f"{known.mean():z.3f}" if len(known) else "–"

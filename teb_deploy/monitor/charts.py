"""Charts, pictures and lines of text for a terminal."""

from collections.abc import Iterable

import numpy as np
from rich.text import Text

from teb_deploy.data.recording import Array

_BLANK_BRAILLE = 0x2800
_BRAILLE_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_DOTS_PER_LINE, POINTS_PER_CELL = _BRAILLE_DOTS.shape
_BLOCKS = "▁▂▃▄▅▆▇█"


def line_chart(series: dict[str, Array], height: int, margin: int) -> Text:
    """Series of one even length, by style, on a shared axis whose labels take `margin` cells.

    Where two cross, the cell has the later one's style.
    """
    values = np.concatenate(list(series.values()))
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    layers = {style: _braille(points, low, high, height) for style, points in series.items()}
    labels = {0: _label(high, high - low), height - 1: _label(low, high - low)}
    lines = []
    for row in range(height):
        line = Text.assemble((f"{labels.get(row, ''):>{margin - 2}} │", "dim"))
        for dots in zip(*(layer[row].tolist() for layer in layers.values()), strict=True):
            styles = [style for style, drawn in zip(layers, dots, strict=True) if drawn]
            glyph = chr(_BLANK_BRAILLE + int(np.bitwise_or.reduce(dots)))
            if styles:
                line.append(glyph, styles[-1])
            else:
                line.append(" ")
        lines.append(line)
    return _stack(lines)


def sparkline(values: Array, highest: float) -> str:
    """A cell for each value, from 0 to `highest`. One that is not finite is a gap."""
    heights = np.rint((values / (highest or 1)).clip(0, 1) * (len(_BLOCKS) - 1))
    return "".join(_BLOCKS[int(height)] if np.isfinite(height) else " " for height in heights)


def picture(frame: Array) -> Text:
    """A (channels, height, width) frame in [0, 1], grey or by its first RGB group."""
    channels = frame[:3] if len(frame) >= 3 else frame[[0, 0, 0]]
    pixels = (np.nan_to_num(channels).clip(0, 1) * 255).astype(int).transpose(1, 2, 0).tolist()
    colours = [["#{:02x}{:02x}{:02x}".format(*pixel) for pixel in row] for row in pixels]
    # A cell is twice as high as wide, so it shows two pixels.
    return _stack(
        Text.assemble(*(("▀", f"{top} on {under}") for top, under in zip(*pair, strict=True)))
        for pair in zip(colours[::2], colours[1::2], strict=False)
    )


def text_line(*parts: str | tuple[str, str]) -> Text:
    """From texts, each perhaps with a style. It is cut short at the terminal's edge."""
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def printable(text: str) -> str:
    """Names are the user's text, so their control characters must not reach the terminal."""
    return "".join(char if char.isprintable() else "\ufffd" for char in text)


def _braille(points: Array, low: float, high: float, height: int) -> Array:
    """The line through `points`, as each cell's dots; a point that is not finite is a gap."""
    finite = np.where(np.isfinite(points), points, np.nan)
    depth = np.rint((high - finite) / (high - low or 1) * (_DOTS_PER_LINE * height - 1))
    previous = np.append(np.nan, depth[:-1])
    levels = np.arange(_DOTS_PER_LINE * height)[:, None]
    joins_previous = (levels - depth) * (levels - previous) < 0
    drawn = (levels == depth) | joins_previous
    by_cell = drawn.reshape(height, _DOTS_PER_LINE, -1, POINTS_PER_CELL)
    return (by_cell * _BRAILLE_DOTS[:, None]).sum((1, 3))


def _label(value: float, span: float) -> str:
    """With digits enough to tell the axis's ends apart, even far from zero."""
    extra = np.log10(abs(value) / span) if 0 < span < abs(value) else 0
    return f"{value:.{min(3 + int(extra), 8)}g}"


def _stack(lines: Iterable[Text]) -> Text:
    return Text("\n", no_wrap=True, overflow="crop").join(lines)

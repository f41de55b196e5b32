"""A graph of links as a picture: the columns on a circle, and an arrow for each link."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import depth_first_order

from teb_deploy.data.recording import Array
from teb_deploy.graph.links import Link
from teb_deploy.registry.card import printable

_INK, _FAINT, _BLUE = "#1a202c", "#a0aec0", "#2b6cb0"
_BOW_CLOCKWISE, _BOW_COUNTERCLOCKWISE = 0.08, 0.3
"""How far an arrow curves inward, as a share of its length. Two opposite links then stay apart."""
_LABEL_AT = 0.42
"""How far along an arrow its delay stands. Arrows across the circle all meet at their middles."""
_THINNEST, _THICKEST = 0.7, 4.5
"""In points."""
_MOST_LEVEL_NAMES = 16
"""More names than this would overlap at the top and the bottom, so they point outward."""


def draw(columns: Sequence[str], links: Sequence[Link], path: Path) -> None:
    """Columns without a link are only listed, unless there are no others."""
    linked = {name for link in links for name in (link.source, link.target)}
    names = _neighbours_together([name for name in columns if name in linked or not links], links)
    angles = np.pi - 2 * np.pi * np.arange(len(names)) / len(names)
    places = dict(zip(names, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    inches = float(np.clip(3.5 + 0.3 * len(names), 5, 30))
    figure = Figure(figsize=(inches, inches))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), aspect="equal")
    axes.set_axis_off()

    for name, place in places.items():
        _draw_column(axes, name, place, is_level=len(names) <= _MOST_LEVEL_NAMES)
    strongest = max((link.transfer_entropy for link in links), default=0.0)
    for link in links:
        strength = link.transfer_entropy / strongest if strongest else 0.0
        _draw_link(axes, link, places[link.source], places[link.target], strength)

    # The caption goes under everything else, however far the names reach.
    caption = _caption(links, [name for name in columns if name not in names])
    drawn = axes.get_tightbbox()
    assert drawn is not None
    below = (drawn.y0 - figure.dpi / 8) / figure.bbox.height
    figure.text(0.5, below, caption, ha="center", va="top", fontsize=9, parse_math=False)
    figure.savefig(path, dpi=150, bbox_inches="tight", pad_inches=0.2)


def _caption(links: Sequence[Link], unlinked: Sequence[str]) -> str:
    if not links:
        return "No direct link was found."
    strongest = max(link.transfer_entropy for link in links)
    lines = [
        "Direct links, each with its delay in rows.",
        f"A wider arrow carries more: the widest, {strongest:.3f} nats a step.",
    ]
    if any(link.acts_on == "spread" for link in links):
        lines.append("A dashed one changes how widely its target scatters.")
    if unlinked:
        listed = printable(f"No link: {', '.join(unlinked)}.")
        lines += textwrap.wrap(listed, 90, max_lines=8, placeholder=" …")
    return "\n".join(lines)


def _neighbours_together(columns: Sequence[str], links: Sequence[Link]) -> list[str]:
    """In the order of a walk along the links, so that few arrows cross."""
    is_linked = np.zeros((len(columns), len(columns)), bool)
    for link in links:
        is_linked[columns.index(link.source), columns.index(link.target)] = True
    order: list[int] = []
    # A walk starts where no link arrives, if it can.
    for start in np.argsort(is_linked.any(0), kind="stable"):
        if start not in order:
            order += depth_first_order(csr_array(is_linked), start, directed=False)[0].tolist()
    return [columns[at] for at in order]


def _draw_column(axes: Axes, name: str, place: Array, is_level: bool) -> None:
    axes.plot(*place, "o", markersize=9, color=_INK)
    across, up = place
    text = textwrap.fill(printable(name), 24, max_lines=3 if is_level else 1, placeholder="…")
    upright = np.degrees(np.arctan2(up, across)) + (180 if across < 0 else 0)
    is_above_or_below = is_level and abs(across) < 0.1
    axes.annotate(
        text,
        tuple(place),
        tuple(12 * place),
        textcoords="offset points",
        ha="center" if is_above_or_below else "left" if across >= 0 else "right",
        va=("bottom" if up > 0 else "top") if is_above_or_below else "center",
        rotation=0 if is_level else upright,
        rotation_mode="anchor",
        color=_INK,
        parse_math=False,
    )


def _draw_link(axes: Axes, link: Link, start: Array, end: Array, strength: float) -> None:
    """`strength` is its transfer entropy over the largest."""
    width = _THINNEST + (_THICKEST - _THINNEST) * np.sqrt(strength)
    is_clockwise = start[0] * end[1] < start[1] * end[0]
    bow = _BOW_CLOCKWISE if is_clockwise else -_BOW_COUNTERCLOCKWISE
    if np.allclose(start, -end):  # Straight across, each of two links keeps to its own right.
        bow = _BOW_CLOCKWISE
    arrow = FancyArrowPatch(
        tuple(start),
        tuple(end),
        arrowstyle="-|>",
        connectionstyle=f"arc3,rad={bow}",
        mutation_scale=12 + 2 * width,
        shrinkA=7,
        shrinkB=7,
        linewidth=width,
        linestyle="--" if link.acts_on == "spread" else "-",
        joinstyle="miter",
        color=_BLUE,
    )
    axes.add_patch(arrow)
    # The arrow is a parabola, which leaves the straight line most at its middle.
    along = end - start
    aside = 2 * _LABEL_AT * (1 - _LABEL_AT) * bow * np.array([along[1], -along[0]])
    across, up = start + _LABEL_AT * along + aside
    badge = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": _FAINT}
    axes.text(across, up, str(link.delay), ha="center", va="center", fontsize=8, bbox=badge)

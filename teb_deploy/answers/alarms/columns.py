"""The columns that the alarms watch. A frame counts as one, under its role's name."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.schema import Layout, Signal

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def watched_names(layout: Layout, *roles: str) -> tuple[str, ...]:
    """The columns of these roles, or of all: sources, targets, given."""
    signals = layout.signals
    chosen = [role for role in signals if not roles or role in roles]
    return tuple(name for role in chosen for name in signals[role].names or (role,))


def watched_values(layout: Layout, values: Mapping[str, Array]) -> Array:
    """(rows, `watched_names`), from arrays by role. A code or an unknown class becomes NaN."""
    parts, codes = [], list[tuple[float, ...]]()
    for role, signal in layout.signals.items():
        if signal.columns:
            parts.append(_of_known_classes(signal, values[role].astype(float)))
        else:
            with np.errstate(invalid="ignore"):
                parts.append(values[role].reshape(-1, signal.size) @ _uneven_weights(signal.size))
        codes += [column.codes for column in signal.columns] or [()]
    watched = np.concatenate(parts, 1)
    return np.where(is_among(watched, codes), np.nan, watched) if any(codes) else watched


def is_among(values: Array, choices: Sequence[Sequence[float]]) -> Array:
    """Whether each value is one of its column's `choices`, of which some column must have any."""
    most = max(map(len, choices))
    first, *others = np.transpose([[*own, *[np.nan] * (most - len(own))] for own in choices])
    is_found = values == first
    for choice in others:
        is_found = is_found | (values == choice)
    return is_found


def blank_marker(layout: Layout) -> float:
    """The largest power of two that a state holds. It stands for a blank, as NaN equals nothing."""
    return 2.0 ** (np.finfo(layout.dtype).maxexp - 1)


def _of_known_classes(signal: Signal, values: Array) -> Array:
    classes = np.array([float(len(column.classes)) for column in signal.columns])
    if not classes.any():
        return values
    is_known = (values == np.rint(values).clip(0, classes - 1)) | (classes == 0)
    return np.where(is_known, values, np.nan)


def _uneven_weights(size: int) -> Array:
    """Under these, a frame's mean changes even when a shape in it only moves."""
    return (0.5 + np.arange(size) * _GOLDEN_RATIO % 1)[:, None] / size

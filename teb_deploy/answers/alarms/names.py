"""From the file's `alarms` and `blame` to the names of the alarms in force and their columns."""

from functools import lru_cache

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.schema import GRAVEST_FIRST

Active = dict[str, tuple[str, ...]]
"""Each alarm in force, gravest first, with its columns, the most to blame first. Equal rows share
one dict, so it must not be changed."""


def active_alarms(names: tuple[str, ...], alarms: Array, blame: Array) -> Active:
    """Of one row, from the columns' `names`."""
    flags = alarms.tobytes()
    if True not in flags:
        return {}
    # The columns that an alarm does not name tie, so rows with the same answer have the same order.
    return _by_name(names, flags, (-blame * alarms).argsort(kind="stable").tobytes())


def active_by_row(names: tuple[str, ...], alarms: Array, blame: Array) -> list[Active]:
    active: list[Active] = [{}] * len(alarms)
    if True in alarms.tobytes():  # For a few rows, this is far quicker than NumPy's `any`.
        for row in np.flatnonzero(alarms.any((1, 2))).tolist():
            active[row] = active_alarms(names, alarms[row], blame[row])
    return active


@lru_cache(1024)  # An alarm names the same columns row after row.
def _by_name(names: tuple[str, ...], flags: bytes, order: bytes) -> Active:
    is_named = np.frombuffer(flags, bool).reshape(-1, len(names))
    worst_first = np.frombuffer(order, np.intp).reshape(is_named.shape)
    active = {}
    for alarm, named, columns in zip(GRAVEST_FIRST, is_named, worst_first, strict=True):
        if named.any():  # A column in two roles is named once.
            active[alarm] = tuple(dict.fromkeys(names[at] for at in columns[named[columns]]))
    return active

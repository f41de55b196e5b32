"""What a model carries from its training rows, beside its weights."""

from collections.abc import Iterable, Mapping

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.schema import Schema

_ByRole = dict[str, tuple[float, ...]]


def usual_values(schema: Schema, parts: Iterable[Mapping[str, Array]]) -> tuple[_ByRole, _ByRole]:
    """Each column's mean and standard deviation, from rows by role. A frame has one of each."""
    parts, centre, spread = list(parts), {}, {}
    for role, signal in schema.signals.items():
        rows = [part[role].reshape(-1, len(signal.columns) or 1) for part in parts]
        values = np.ma.masked_invalid(np.concatenate(rows, dtype=float))
        centre[role] = tuple(values.mean(0).filled(0).tolist())
        spread[role] = tuple(np.where(values.ptp(0).filled(0) > 0, values.std(0), 1).tolist())
    return centre, spread

"""A source that has no news. What a head does with it is not owed to the real one."""

import numpy as np

from teb_deploy.data.calendar import schedule_of
from teb_deploy.data.extras import with_extras
from teb_deploy.data.least_squares import residuals
from teb_deploy.data.recording import Array, Recording
from teb_deploy.nn.table.calendar import Schedule
from teb_deploy.schema import Schema


def idle_source(recording: Recording, schema: Schema) -> Array:
    """It stays at a middling value, but for the hours that it keeps, and has the same blanks.

    A head with a calendar reads a source against those hours. To it, a shop that stayed half open
    all night would be news every day, and far larger news than the real source has.
    """
    source = recording.values["source"]
    usual = _usual_by_the_hours(recording, schema)
    in_order, present = np.sort(source - usual, axis=0), np.isfinite(source).sum(0)
    middle = in_order[present // 2, np.arange(source.shape[1])]
    # A value past those of the real source might be screened out as impossible.
    idle = (usual + middle).clip(np.fmin.reduce(source), np.fmax.reduce(source))
    return np.where(np.isnan(source), np.nan, idle).astype(source.dtype)


def _usual_by_the_hours(recording: Recording, schema: Schema) -> Array:
    """Each source's value by its own schedule alone, or 0 if it has none or holds classes."""
    source, columns = recording.values["source"], schema.signals["source"].columns
    usual = np.zeros_like(source)
    cycle = schedule_of(recording, "source") if schema.calendar else None
    if cycle is None:
        return usual
    times = with_extras(recording, schema).values["time"]
    for at in {jump.target for jump in cycle.jumps if not columns[jump.target].classes}:
        hours = Schedule(cycle, [at], np.zeros(1), schema.step_seconds).along(times)
        is_known = np.isfinite(source[:, at]) & np.isfinite(hours[:, 0])
        values = source[is_known, at, None]
        usual[is_known, at] = (values - residuals(hours[is_known], values))[:, 0]
    return usual

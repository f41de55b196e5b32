"""How large a link a head may have missed, by what the baseline's errors share with the source.

A head that has learned nothing has a gain of exactly 0, with a narrow interval. That rules out no
link, so the verdict "none" also rests on this search, which needs no training.
"""

import numpy as np

from teb_deploy.data.least_squares import residuals, spread
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import first_rows
from teb_deploy.evidence.trace import Trace
from teb_deploy.evidence.verdict import FEWEST_TO_FIND, RULED_OUT

FARTHEST_LAG = 168
"""The furthest back that a source is searched for: a week of hourly rows."""

_MOST_ROWS = 5000
"""These bound a link to within an eighth of what "none" rules out."""
_MARGIN = 1.645
"""Standard errors, for a bound that holds 95 times in 100."""
_FURTHEST_OUT = 3.0
"""In deviations. Values are clipped there, so that no one row makes a correlation."""


def largest_missed(trace: Trace, recording: Recording) -> Array:
    """In nats, for each target: a bound on any weak link at one lag of one source.

    The source may act by its value, its step, or the size of either. It may move the target, widen
    it, or move it by an amount that depends on where the target stands.
    """
    source = recording.values["source"]
    if (abs(np.diff(source, axis=0)) > 0).sum(0).min() < FEWEST_TO_FIND:
        # A source that has hardly ever changed has not shown what it can do.
        return np.full(recording.layout.target.size, RULED_OUT)
    chosen = np.random.default_rng(0).permutation(len(trace.row))[:_MOST_ROWS]
    origins = trace.row[chosen] - 1
    errors = tamed(trace.outcomes.shortfall[chosen, 0])
    state = tamed(recording.values["target"][origins])
    effects = tamed(np.hstack([errors, abs(errors), errors * state])).astype(np.float32)

    causes = tamed(np.hstack([source, np.diff(source, axis=0, prepend=np.nan)]))
    causes = np.hstack([causes, tamed(abs(causes))])
    if "given" in recording.values:
        # What a given column repeats of the source is used already, and would dilute the rest.
        causes = tamed(residuals(tamed(recording.values["given"]), causes))
    causes = causes.astype(np.float32)

    rows_before = origins - first_rows(recording)[origins]
    largest = np.zeros(effects.shape[1])
    for lag in range(min(FARTHEST_LAG, rows_before.max()) + 1):
        reaches = rows_before >= lag
        correlations = causes[origins[reaches] - lag].T @ effects[reaches] / len(origins)
        largest = np.maximum(largest, abs(correlations).max(0))
    bound = largest.reshape(-1, errors.shape[1]).max(0) + _MARGIN / np.sqrt(len(origins))
    # A weak link of correlation ρ carries about ρ²/2 nats.
    return np.asarray(bound**2 / 2)


def tamed(values: Array) -> Array:
    """Each column with a mean of 0 and a deviation of 1, its outliers clipped, and blanks at 0."""
    return _standard(_standard(values).clip(-_FURTHEST_OUT, _FURTHEST_OUT))


def _standard(values: Array) -> Array:
    known = np.ma.masked_invalid(values)
    centred = (known - known.mean(0)).filled(0)
    return np.asarray(centred / spread(centred))

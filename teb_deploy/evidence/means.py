"""Means over rows that are not independent, and the one rule for choosing between two things."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from teb_deploy.data.recording import Array

_BLOCKS, _SHORTEST_BLOCK = 20, 8
"""Twenty block means give a t-interval within 7% of the normal one, and leave the blocks long."""
_CLEAR_LEAD = 2.0
"""Standard errors. A challenger that is no better then wins about one time in forty."""


@dataclass(frozen=True)
class Mean:
    """A mean over consecutive rows, with its standard error."""

    value: float
    error: float
    freedom: int

    @classmethod
    def of(cls, values: Array, block: int | None = None) -> "Mean":
        """The error comes from the means of blocks, which autocorrelation does not deceive.

        They are long, unless rows are known to be unrelated past so many: `block`.
        """
        if len(values) < 2:
            return cls(float(values.sum()), math.inf, 1)
        count = len(values) // block if block else min(len(values) // _SHORTEST_BLOCK, _BLOCKS)
        starts = np.arange(max(count, 2)) * len(values) // max(count, 2)
        means = np.add.reduceat(values, starts, dtype=float) / np.diff(starts, append=len(values))
        variance = max(
            means.var(ddof=1) / len(means), values.var(ddof=1, dtype=float) / len(values)
        )
        return cls(float(values.mean(dtype=float)), math.sqrt(variance), len(means) - 1)

    @property
    def interval(self) -> tuple[float, float]:
        """95%."""
        margin = float(stdtrit(self.freedom, 0.975)) * self.error
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        """One-sided, against a true mean of 0 or less."""
        return float(stdtr(self.freedom, -self.value / max(self.error, 1e-300)))


def beats(challenger: Array, holder: Array | float = 0.0) -> bool:
    """Whether a challenger's scores are clearly higher than the holder's, on the same rows."""
    lead = Mean.of(challenger - holder)
    return lead.value > _CLEAR_LEAD * lead.error


def nats_saved(errors: Array, holders_errors: Array) -> Array:
    """About what each row gains by the first errors in place of the second: (rows, forecasts).

    The likelihood is Student's with 4 degrees of freedom, so that no one row decides.
    """
    variance = np.square(holders_errors).mean(0).clip(min=1e-24)
    new, old = (np.log1p(np.square(each) / variance / 4) for each in (errors, holders_errors))
    return 2.5 * (old - new).mean(1)

"""A recording as the three variables of I(source's past; target's next value | target's past)."""

from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.data import least_squares
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import positions
from teb_deploy.data.windows import Windows
from teb_deploy.estimators.features import features_of

_MOST_WINDOWS, _MOST_NUMBERS = 50_000, 2_000_000


@dataclass(frozen=True)
class Variables:
    """One row for each window, series by series in time order, with features of about unit size."""

    source: Array
    future: Array
    past: Array
    """Of the target, and of the given columns."""
    ends: Array
    span: int
    """Windows whose ends are closer than this share a row."""
    position: Array
    """Of each window, from 0 to 1; see `teb_deploy.data.splits`."""

    @classmethod
    def of(
        cls,
        recording: Recording,
        source_history: int,
        target_history: int,
        finer: Array | None = None,
    ) -> "Variables":
        """`finer` is (rows, any): what else is known of the past on each row; see `finer_past`."""
        coded = features_of(recording)
        history = max(source_history, target_history)
        width = history * sum(values.shape[1] for values in coded.values())
        windows = Windows.of(replace(recording, values=coded), history)
        windows = windows.at_most(min(_MOST_WINDOWS, _MOST_NUMBERS // width))
        samples = windows.samples()
        source = _newest_first(samples.windows.pop("source"), source_history)
        past = np.hstack([_newest_first(w, target_history) for w in samples.windows.values()])
        if finer is not None:
            past = np.hstack([past, finer[windows.ends]])
        position = positions(recording)[windows.ends]
        return cls(source, samples.future[:, 0], past, windows.ends, history + 1, position)

    def sharpened(self) -> "Variables":
        """The same conditional information, in features that a classifier can resolve.

        In a smooth stream the innovation is a small difference between large numbers. Subtracting a
        function of the past changes nothing, given the past.
        """
        past = _innovations(self.past, self.past[:, :0])
        return replace(
            self,
            source=_innovations(self.source, past),
            future=_innovations(self.future, past),
            past=past,
        )


def _newest_first(windows: Array, steps: int) -> Array:
    return windows[:, ::-1][:, :steps].reshape(-1, steps * windows.shape[2])


def _innovations(features: Array, known: Array) -> Array:
    """Each feature that `known` and the earlier features mostly predict, less that prediction."""
    residuals = features.copy()
    for index, feature in enumerate(features.T):
        before = np.hstack([known, features[:, :index]])
        # Subtracting would smear a frequent value into a thin sheet, which is harder to learn.
        repeats = np.unique(feature, return_counts=True)[1].max() > 0.2 * len(feature)
        if before.size and not repeats:
            rest = least_squares.residuals(before, feature[:, None])[:, 0]
            if rest.var() < 0.5 * feature.var():
                size = max(rest.std(), 1e-4)  # Rounding errors must not be magnified.
                residuals[:, index] = 3 * np.arcsinh(rest / size / 3)
    return residuals

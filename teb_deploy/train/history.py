"""Choosing how far back to look, on validation rows, with forecasts that have a closed form."""

from dataclasses import replace

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import Splits
from teb_deploy.nn.encoders import Columns
from teb_deploy.schema import MAX_WINDOW
from teb_deploy.train.linear import lag_contrasts, least_squares, standardiser
from teb_deploy.train.start import Design
from teb_deploy.train.verdict import Mean

CANDIDATES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_ROWS_PER_INPUT = 10
_NEGLIGIBLE = 0.004
"""Nats a step that are not worth a longer history."""


def choose_history(recording: Recording, longest: int = CANDIDATES[-1]) -> int:
    """The shortest history that does about as well as any, both with the source and without.

    Were it too short for the target alone, a source that the target drives would seem to inform it.
    """
    layout = recording.layout
    width = Columns(layout.signals).width
    most = len(Splits.of(recording, 1).train)

    def affordable(history: int) -> bool:
        if history > longest or history * width > MAX_WINDOW // 4:
            return False
        rows = len(Splits.of(recording, history).train)
        return rows >= max(0.6 * most, _ROWS_PER_INPUT * history * width)

    candidates = [history for history in CANDIDATES if affordable(history)]
    splits = Splits.of(recording, max(candidates, default=1))
    if len(candidates) < 2 or len(splits.validation) < 10:
        return 1
    return max(
        _shortest(candidates, Design.of(splits.train, view), Design.of(splits.validation, view))
        for view in {layout, layout.without_source()}
    )


def _shortest(candidates: list[int], train: Design, validation: Design) -> int:
    fits = [_log_likelihood(train, validation, lags, candidates[-1]) for lags in candidates]
    best = max(fits, key=np.mean)
    losses = (Mean.of(best - fit) for fit in fits)
    return next(
        lags
        for lags, loss in zip(candidates, losses, strict=True)
        if loss.value <= max(loss.error, _NEGLIGIBLE)
    )


def _log_likelihood(train: Design, validation: Design, lags: int, history: int) -> Array:
    """Of each validation row, under the better of a linear forecast and a mildly nonlinear one."""
    recent = slice(-lags * train.series.shape[1], None)
    features = standardiser(train.rows, lag_contrasts(train.series, history, lags))
    level = standardiser(train.rows, train.last_target[:, :1])

    def expand(design: Design) -> tuple[Design, Design, Array]:
        bounded = features(design.rows).clip(-4, 4)
        bent = [design.rows[:, recent], abs(bounded), bounded * np.tanh(level(design.rows))]
        sizes = np.hstack([np.log(0.2 + abs(bounded)), np.tanh(level(design.rows))])
        return replace(design, rows=bent[0]), replace(design, rows=np.hstack(bent)), sizes

    (*fitted, sizes), (*held, held_sizes) = expand(train), expand(validation)
    fits = []
    for known, unknown in zip(fitted, held, strict=True):
        mean = least_squares(known.rows, known.future)
        errors = abs(known.future - mean(known.rows))
        unit = errors.mean(0) + 1e-6 * known.future.std(0)
        log_scale = least_squares(sizes, np.log(0.1 + errors / unit), 0.05)(held_sizes)
        distance = (unknown.future - mean(unknown.rows)) / (1.3 * unit * np.exp(log_scale))
        fits.append((-3 * np.log1p(distance**2 / 5) - log_scale - np.log(unit)).sum(1))  # t, ν = 5
    return max(fits, key=np.mean)

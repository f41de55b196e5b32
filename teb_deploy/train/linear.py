"""Least squares on a table's windows, and the linear features that networks read from them."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from teb_deploy.data.recording import Array


@dataclass(frozen=True)
class Affine:
    """rows -> rows @ weight + bias."""

    weight: Array
    bias: Array

    def __call__(self, rows: Array) -> Array:
        return rows @ self.weight + self.bias

    def __sub__(self, other: "Affine") -> "Affine":
        return Affine(self.weight - other.weight, self.bias - other.bias)

    def then(self, matrix: Array) -> "Affine":
        return Affine(self.weight @ matrix, self.bias @ matrix)

    def beside(self, other: "Affine") -> "Affine":
        return Affine(np.hstack([self.weight, other.weight]), np.hstack([self.bias, other.bias]))


def standardiser(rows: Array, weight: Array) -> Affine:
    """`weight`, rescaled so that its features have mean 0 and variance 1 over `rows`."""
    centre = rows.mean(0)
    weight = weight / spread((rows - centre) @ weight)
    return Affine(weight, -centre @ weight)


def spread(rows: Array) -> Array:
    """Each column's standard deviation, or infinity for a constant: dividing by it drops it."""
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(0), np.inf)


def least_squares(rows: Array, outcomes: Array, ridge: Array | float = 0.0) -> Affine:
    """Ridge regression in standardised units, with a penalty for each column or one for all."""
    centre, scale, mean = rows.mean(0), spread(rows), outcomes.mean(0)
    standard = (rows - centre) / scale
    gram = standard.T @ standard / len(rows)
    gram[np.diag_indices_from(gram)] += ridge + 1e-10  # one-hot columns are collinear
    moment = standard.T @ (outcomes - mean) / len(rows)
    weight = linalg.cho_solve(linalg.cho_factor(gram), moment) / scale[:, None]
    return Affine(weight, mean - centre @ weight)


def lag_contrasts(series: Array, history: int, lags: int) -> Array:
    """Which combinations of a window a network sees: (history × columns, features).

    `series` is (rows, columns), in time order. A rough column gives its last `lags` values. A
    smooth one gives its last value and its steps, which hold the same and are less alike. One that
    wanders, as prices do, gives only its steps: its future levels are unlike any seen in training.
    """
    columns = series.shape[1]
    slot = np.eye(history * columns).reshape(history, columns, -1)[history - lags :]
    contrasts = []
    for column, values in enumerate(series.T):
        levels = slot[:, column]
        if wanders(values):
            contrasts.append(np.diff(levels, axis=0))
        elif _is_smooth(values):
            contrasts += [np.diff(levels, axis=0), levels[-1:]]
        else:
            contrasts.append(levels)
    return np.concatenate(contrasts).T


def _is_smooth(values: Array) -> bool:
    """Whether neighbours correlate above 0.75."""
    return bool(np.diff(values).var() < 0.5 * values.var())


def wanders(values: Array) -> bool:
    """Whether much of the variance lies between eighths of the series. States do not wander."""
    between = np.var([part.mean() for part in np.array_split(values, 8)])
    return bool(between > 0.4 * values.var() and len(np.unique(values)) > 16)

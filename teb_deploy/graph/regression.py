"""A robust linear fit, and a score test of whether more columns would improve it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from teb_deploy.data.recording import Array

_HUBER_LIMIT = 2.5
"""Mean absolute errors, which is two deviations of a normal law. A larger error counts as this."""
_REWEIGHTINGS = 2
"""The test is valid for any weights, so they need not have settled."""
_EXTREMES = 25
"""So many of a column's largest values are drawn in. No fewer rows than this could pass a test, so
a heavy tail then keeps its power, and so does a column that is mostly zero."""
ROUNDING = 1e-6
"""What is left of a column below this share of its size is taken for rounding."""


class Score(NamedTuple):
    """What a test says of some columns, as the logarithms of two p-values."""

    log_p: float
    """This one holds whatever the errors are like, and decides."""
    plain_log_p: float
    """This one takes the errors for alike. It follows the gain in fit closely, and so ranks."""


@dataclass(frozen=True)
class Regression:
    """Weighted least squares on some of a table's rows. Arrays are multiplied by `root_weights`."""

    rows: Array
    root_weights: Array
    span: Array
    """(rows, rank): orthonormal columns that span the design."""
    weighted_errors: Array
    blocks: Array
    """For each of the rows, a number. Errors within one block may be related."""

    @classmethod
    def fit(
        cls, design: Array, outcome: Array, rows: Array, blocks: Array, *, is_bounded: bool
    ) -> "Regression":
        """With Huber's weights, unless the outcome is bounded and so has no outliers."""
        design, outcome, root_weights = design[rows], outcome[rows], np.ones(len(rows))
        for _ in range(0 if is_bounded else _REWEIGHTINGS):
            sizes = np.abs(_errors(design, outcome, root_weights))
            limit = _HUBER_LIMIT * max(sizes.mean(), ROUNDING)
            root_weights = np.sqrt(limit / sizes.clip(min=limit))
        weighted = design * root_weights[:, None]
        span = weighted @ _whitening(weighted.T @ weighted)
        errors = _beyond(span, _beyond(span, outcome * root_weights))
        return cls(rows, root_weights, span, errors, blocks[rows])

    @property
    def errors(self) -> Array:
        """In the outcome's own units."""
        return self.weighted_errors / self.root_weights

    @property
    def freedom(self) -> int:
        return len(self.rows) - self.span.shape[1]

    def extended(self, columns: Array) -> "Regression":
        """With more columns, (all rows, any), and the same weights. A new fit is far slower."""
        new = self._new_directions(self._weighted(columns), self.span[:, :0])
        errors = _beyond(new, self.weighted_errors)
        return replace(self, span=np.hstack([self.span, new]), weighted_errors=errors)

    def score(self, columns: Array, beside: Array | None = None) -> Score:
        """Test `columns`, (all rows, any), as if the fit had the columns `beside` as well."""
        errors, extra = self.weighted_errors, self.span[:, :0]
        if beside is not None:
            extra = self._new_directions(self._weighted(beside), extra)
            errors = _beyond(extra, errors)
        directions = self._new_directions(self._weighted(columns), extra)
        directions = self._new_directions(winsorised(directions), extra)
        count, freedom = directions.shape[1], self.freedom - extra.shape[1]
        if not 0 < count < freedom:
            return Score(0.0, 0.0)

        totals = directions.T @ errors
        unexplained = max(errors @ errors, ROUNDING**2 * len(errors))
        plain = _log_p(totals @ totals / unexplained, count, freedom)

        robust = self._sandwich_log_p(directions * errors[:, None], len(errors) - freedom)
        # Alone, that is deceived where a rare event has not happened to fall on a column's rows.
        return Score(max(plain, robust), plain)

    def _sandwich_log_p(self, products: Array, fitted: int) -> float:
        """That the means of `products`, (rows, any), are 0, going by their own scatter.

        They come from the errors of a regression on `fitted` columns.
        """
        by_block = np.column_stack([np.bincount(self.blocks, each) for each in products.T])
        blocks = np.count_nonzero(by_block.any(1))
        if not blocks:
            return 0.0
        standardised = products.sum(0) @ _whitening(by_block.T @ by_block)
        # Fitting shrinks the errors, and the more so where the rows of a block repeat each other.
        repeats = max(np.square(by_block).sum() / np.square(products).sum(), 1)
        freedom = blocks * (1 - fitted * repeats / len(products))
        return _log_p(standardised @ standardised / blocks, products.shape[1], freedom)

    def _weighted(self, columns: Array) -> Array:
        return columns[self.rows] * self.root_weights[:, None]

    def _new_directions(self, columns: Array, extra: Array) -> Array:
        """Orthonormal columns for what neither the design nor `extra` has of these."""
        columns = columns / np.linalg.norm(columns, axis=0).clip(min=np.finfo(float).tiny)
        rest = _beyond(extra, _beyond(self.span, columns))
        sizes, axes = np.linalg.eigh(rest.T @ rest)
        is_new = sizes > (10 * ROUNDING) ** 2
        return rest @ (axes[:, is_new] / np.sqrt(sizes[is_new]))


def winsorised(columns: Array) -> Array:
    """With each column's few largest values, of either sign, drawn in to the next."""
    rank = len(columns) - 1 - min(_EXTREMES, len(columns) // 10)
    limit = np.partition(np.abs(columns), rank, axis=0)[rank]
    return np.clip(columns, -limit, limit)


def _errors(design: Array, outcome: Array, root_weights: Array) -> Array:
    weighted = design * root_weights[:, None]
    whitening = _whitening(weighted.T @ weighted)
    return outcome - design @ (whitening @ (whitening.T @ (weighted.T @ (outcome * root_weights))))


def _whitening(gram: Array) -> Array:
    """The matrix that makes columns with these products orthonormal, less any redundant ones."""
    scale = np.sqrt(np.diag(gram))
    scale = np.where(scale > 0, scale, np.inf)
    sizes, axes = np.linalg.eigh(gram / np.outer(scale, scale))
    is_kept = sizes > ROUNDING**2
    return axes[:, is_kept] / np.sqrt(sizes[is_kept]) / scale[:, None]


def _beyond(span: Array, values: Array) -> Array:
    return values - span @ (span.T @ values)


def _log_p(share: float, count: int, freedom: float) -> float:
    """That `count` columns explain this share of so many values by chance (Bartlett's formula)."""
    statistic = -max(freedom - count / 2 - 1, 0) * math.log(max(1 - share, ROUNDING**2))
    p_value = chdtrc(count, statistic)
    return math.log(p_value) if p_value > 0 else -statistic / 2

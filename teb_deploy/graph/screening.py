"""A rough score for every term at once, which leaves only a few for the exact test."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy import fft
from scipy.special import ndtri
from scipy.stats import rankdata

from teb_deploy.data.recording import Array
from teb_deploy.graph.channels import standard
from teb_deploy.graph.regression import ROUNDING, Regression, winsorised
from teb_deploy.graph.terms import Lag, Shape, Term, Terms, broken_line

NEAR_DELAYS = 8
"""Up to this delay, values are also tried in pairs."""
_MOST_NEAR_LAGS = 256
"""The work grows with the square of their number, so a wide table has fewer near delays."""
_SHORTLIST = 8
"""Of each shape, from one screening. What these leave over is found by the next."""
_CURVE_DEGREE = 5
"""Of the polynomials that stand in for a curve here. They have about as many turns."""

Candidate = tuple[float, Term]
"""With about the logarithm of its share of the level over its p-value. Higher is better."""


class Screen:
    """Made once for a table, and then used for the errors of any regression on it."""

    def __init__(self, terms: Terms) -> None:
        self.terms, channels = terms, terms.channels
        near = int(np.clip(_MOST_NEAR_LAGS // len(channels.columns), 1, NEAR_DELAYS))
        has_share = np.isfinite(terms.log_lag_shares[:, : near + 1])
        self.near_lags = [Lag(*place) for place in np.argwhere(has_share).tolist()]
        self.near_values = np.column_stack([channels.lagged(*lag) for lag in self.near_lags])
        self.near_tamed = _tamed(self.near_values)

        self.length = fft.next_fast_len(len(channels) + terms.history, real=True)
        steps = channels.filled - channels.filled[channels.earlier_rows(1)]
        signals: dict[Shape, Array] = {
            "line": _tamed(channels.filled)[..., None],
            "step": _tamed(steps)[..., None],
            "bend": np.stack([_bend(values) for values in channels.filled.T], 1),
            "curve": np.stack([_curves(values) for values in channels.filled.T], 1),
        }
        self.spectra = {
            shape: fft.rfft(values.T.astype(np.float32, order="C"), self.length).conj()
            for shape, values in signals.items()
        }
        """By shape: (signals, channels, frequencies)."""

    def shortlist(
        self, fit: Regression, chosen: Collection[Term], without: str | None, least: float
    ) -> list[Term]:
        """The likeliest terms beyond those `chosen`, none of which reads the column `without`."""
        is_allowed = np.array([not without or c != without for c in self.terms.channels.columns])
        influence = np.zeros(len(self.terms.channels), np.float32)
        influence[fit.rows] = fit.weighted_errors * fit.root_weights
        influence /= max(np.linalg.norm(influence), np.finfo(np.float32).tiny)
        candidates = [
            *self._near_lines(fit, is_allowed),
            *self._at_any_delay(influence, is_allowed),
            *self._products(influence, is_allowed, chosen),
        ]
        promising = (term for merit, term in candidates if merit > least and term not in chosen)
        return list(dict.fromkeys(promising))

    def _near_lines(self, fit: Regression, is_allowed: Array) -> Iterator[Candidate]:
        """These are cleared of the fit first, since a smooth column's lags are nearly the same."""
        values = self.near_values[fit.rows] * fit.root_weights[:, None]
        # A value that the fit has already leaves only rounding, which must not be divided by.
        whole = np.einsum("ij,ij->j", values, values)
        left = whole - np.square(fit.span.T @ values).sum(0)
        variance = np.square(fit.weighted_errors).mean() * np.maximum(left, ROUNDING**2 * whole)
        squares = (fit.weighted_errors @ values) ** 2 / variance.clip(min=np.finfo(float).tiny)
        channel, delay = np.transpose(self.near_lags)
        shares = self.terms.log_shape_share("line") + self.terms.log_lag_shares[channel, delay]
        merits = squares / 2 + shares
        for merit, (at,) in _best(merits, is_allowed[channel]):
            yield merit, Term("line", (self.near_lags[at],))

    def _at_any_delay(self, influence: Array, is_allowed: Array) -> Iterator[Candidate]:
        spectrum = fft.rfft(influence, self.length)
        for shape, spectra in self.spectra.items():
            scores = fft.irfft(spectra * spectrum, self.length)[..., 1 : self.terms.history + 1]
            # Each signal past the first raises what it takes to pass by about two.
            squares = np.square(scores).sum(0) - 2 * (len(spectra) - 1)
            shares = self.terms.log_shape_share(shape) + self.terms.log_lag_shares[:, 1:]
            merits = squares / 2 + shares
            if shape == "step":  # It reads one row further back than its delay.
                merits[:, -1] = -np.inf
            for merit, (channel, at) in _best(merits, is_allowed[:, None]):
                yield merit, Term(shape, (Lag(channel, at + 1),))

    def _products(
        self, influence: Array, is_allowed: Array, chosen: Collection[Term]
    ) -> Iterator[Candidate]:
        """Of any two values that are near, or that act already."""
        far = sorted({lag for term in chosen for lag in term.lags} - set(self.near_lags))
        lags, values = [*self.near_lags, *far], self.near_tamed
        if far:
            far_values = np.column_stack([self.terms.channels.lagged(*lag) for lag in far])
            values = np.hstack([values, _tamed(far_values)])
        totals = (values * influence[:, None]).T @ values
        sizes = np.square(values) * np.abs(influence[:, None])
        variance = np.maximum(sizes.T @ sizes, np.finfo(np.float32).tiny)

        channel, delay = np.transpose(lags)
        of_lags = self.terms.log_lag_shares[channel, delay]
        shares = self.terms.log_shape_share("product") + np.add.outer(of_lags, of_lags)
        merits = totals**2 / variance / 2 + shares
        is_pair = np.triu(np.outer(is_allowed[channel], is_allowed[channel]), 1)
        for merit, pair in _best(merits, is_pair):
            yield merit, Term("product", tuple(sorted(lags[at] for at in pair)))


def _best(merits: Array, is_allowed: Array) -> Iterator[tuple[float, list[int]]]:
    """The highest, each with its index."""
    flat = np.where(is_allowed, merits, -np.inf).ravel()
    for at in np.argpartition(-flat, min(_SHORTLIST, len(flat) - 1))[:_SHORTLIST]:
        yield float(flat[at]), [int(each) for each in np.unravel_index(at, merits.shape)]


def _tamed(values: Array) -> Array:
    return standard(winsorised(values)).astype(np.float32)


def _bend(values: Array) -> Array:
    """(rows, 1): what a bend at the median adds to a straight line."""
    return _orthonormal(winsorised(broken_line(values, 1)), 2)[:, 1:]


def _curves(values: Array) -> Array:
    """What polynomials of the normal scores add to a straight line.

    The scores are squeezed first, or the high powers would see only the tails.
    """
    scores = np.tanh(ndtri((rankdata(values) - 0.5) / len(values)) / 2)
    powers = scores[:, None] ** np.arange(2, _CURVE_DEGREE + 1)
    return _orthonormal(np.column_stack([values, powers]), _CURVE_DEGREE)[:, 1:]


def _orthonormal(columns: Array, count: int) -> Array:
    """`count` columns with a mean square of 1, or zeros where a column adds nothing new."""
    directions, triangle = np.linalg.qr(columns - columns.mean(0))
    is_new = np.abs(np.diag(triangle)) > ROUNDING
    return np.pad(directions * is_new, [(0, 0), (0, count - len(is_new))]) * np.sqrt(len(columns))

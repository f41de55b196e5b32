"""The ways in which earlier values may act on an outcome, and the share of the level each gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from teb_deploy.data.recording import Array
from teb_deploy.graph.channels import Channels

Shape = Literal["line", "step", "bend", "curve", "product"]
_SHARES: dict[Shape, float] = {"line": 0.4, "step": 0.1, "bend": 0.2, "curve": 0.1, "product": 0.2}
"""Of the chance of a false link. Any split is valid; this one favours the simpler shapes."""

_CURVE_KNOTS = 6
"""In the test of a curve. They follow up to three turns."""
_MOST_KNOTS, _ROWS_PER_KNOT = 15, 20
"""In the fit of one. It is finer than the test, since whatever it leaves over could be credited to
a column that resembles the source."""
_FURTHEST_KNOT = 2.5
"""As a normal score, for the finest curve. Fewer knots lie closer to the middle."""
_MOST_SURFACE_KNOTS, _ROWS_PER_SURFACE_KNOT = 3, 150
"""Along each axis, in the fit of a product."""


class Lag(NamedTuple):
    """One channel's value so many rows before the outcome."""

    channel: int
    delay: int


class Term(NamedTuple):
    shape: Shape
    lags: tuple[Lag, ...]
    """Two for a product, in order, and otherwise one."""

    @property
    def parts(self) -> list["Term"]:
        """What joins a regression when it passes its test. A step is the difference of two lines.

        Neither of those shows by itself where a column wanders, though only one may be needed.
        """
        if self.shape != "step":
            return [self]
        channel, delay = self.lags[0]
        return [Term("line", (Lag(channel, each),)) for each in (delay, delay + 1)]


@dataclass(frozen=True)
class Terms:
    """Makes the columns of a regression for any term. They are (rows, any)."""

    channels: Channels
    history: int
    """The longest delay."""

    def tested(self, term: Term) -> Array:
        """The few columns by which a term is tested."""
        values, *other = (self.channels.lagged(*lag) for lag in term.lags)
        match term.shape:
            case "line":
                return values[:, None]
            case "step":
                channel, delay = term.lags[0]
                return (values - self.channels.lagged(channel, delay + 1))[:, None]
            case "bend":
                return broken_line(values, 1)
            case "curve":
                return broken_line(values, _CURVE_KNOTS)
            case "product":
                return (values * other[0])[:, None]

    def fitted(self, term: Term) -> Array:
        """The columns that it adds to a regression, once it has passed that test."""
        if term.shape == "line":
            return self.tested(term)
        values, *other = (self.channels.lagged(*lag) for lag in term.lags)
        if not other:
            return self.fine_curve(values)
        knots = min(len(values) // _ROWS_PER_SURFACE_KNOT, _MOST_SURFACE_KNOTS)
        first, second = broken_line(values, knots), broken_line(other[0], knots)
        surface = first[:, :, None] * second[:, None, :]
        return np.hstack([first, second, surface.reshape(len(values), -1)])

    def fine_curve(self, values: Array) -> Array:
        """The square lets it go on bending past the outermost knots."""
        knots = int(np.clip(len(values) // _ROWS_PER_KNOT, 1, _MOST_KNOTS))
        return np.column_stack([broken_line(values, knots), values**2])

    def is_known(self, term: Term) -> Array:
        """A mask of the rows on which none of its values is a blank that was filled in."""
        return np.all([self.channels.is_known(*lag) for lag in term.lags], axis=0)

    def log_share(self, term: Term) -> float:
        """The shares of all the terms that read one column add up to 1 at most."""
        of_lags = sum(self.log_lag_shares[lag] for lag in term.lags)
        return self.log_shape_share(term.shape) + float(of_lags)

    def log_shape_share(self, shape: Shape) -> float:
        partners = len(set(self.channels.columns)) if shape == "product" else 1
        return math.log(_SHARES[shape] / partners)

    @cached_property
    def log_lag_shares(self) -> Array:
        """(channels, delays from 0). A column's channels share alike, and near delays get more."""
        columns, by_delay = self.channels.columns, 1 / np.arange(1, self.history + 1)
        shares = np.full((len(columns), self.history + 1), -np.inf)
        for channel, column in enumerate(columns):
            # Which series a row is in is the same at any delay.
            own = by_delay if column else by_delay[:1]
            shares[channel, 1 : len(own) + 1] = np.log(own / own.sum() / columns.count(column))
        return shares

    def columns_of(self, term: Term) -> list[str | None]:
        return [self.channels.columns[lag.channel] for lag in term.lags]

    def reading(self, column: str, terms: Sequence[Term]) -> list[Term]:
        """Those of the terms that read a column."""
        return [term for term in terms if column in self.columns_of(term)]

    def in_every_shape(self, column: str, terms: Sequence[Term]) -> list[Term]:
        """The terms, and every other by which the column could act alone at the same delays."""
        lags = [lag for term in terms for lag in term.lags]
        own = [lag for lag in lags if self.channels.columns[lag.channel] == column]
        alone = [Term(shape, (lag,)) for lag in own for shape in _SHARES if shape != "product"]
        return list(dict.fromkeys([*terms, *alone]))


def broken_line(values: Array, knots: int) -> Array:
    """Columns that make any line with so many bends.

    The bends lie at the quantiles of evenly spaced normal scores, and so reach into the tails.
    """
    reach = _FURTHEST_KNOT * math.sqrt(max(knots - 1, 0) / (_MOST_KNOTS - 1))
    places = np.unique(np.quantile(values, ndtr(np.linspace(-reach, reach, knots))))
    places = places[(values.min() < places) & (places < values.max())]
    return np.column_stack([values, np.maximum(values[:, None] - places, 0)])

"""Searches that go on until every quantile is settled, so they run in NumPy alone.

They start from a formula's estimates, and for most forecasts only confirm those. A function that
they are given takes the indices of the entries that are not settled, and a point for each.
"""

from collections.abc import Callable

import numpy as np

from teb_deploy.answers.distributions.marginal import TINY
from teb_deploy.data.recording import Array

_TOLERANCE = 1e-8
"""Of a quantile's level, as a share of the smaller tail."""
_MOST_ROUNDS = 100


def excess_over(levels: Array, tails: Array) -> Array:
    """Of the chance of at most a point, from the smaller of its two `tails`."""
    return np.where(levels < 0.5, tails[0] - levels, (1 - levels) - tails[1])


def settle(
    excess_and_density: Callable[[Array, Array], tuple[Array, Array]],
    levels: Array,
    start: Array,
    bracket: tuple[Array, Array],
) -> Array:
    """Newton's method, with bisection where that strays."""
    low, high = bracket
    found, points = np.empty_like(start), np.fmin(np.fmax(start, low), high)
    unsettled, last_move = np.arange(len(levels)), high - low
    tolerance = _TOLERANCE * np.minimum(levels, 1 - levels)
    for _ in range(_MOST_ROUNDS):
        excess, density = excess_and_density(unsettled, points)
        newton = points - excess / np.maximum(density, TINY)
        is_off = abs(excess) > tolerance[unsettled]
        found[unsettled] = points
        if not is_off.any():
            break
        low, high = np.where(excess < 0, points, low), np.where(excess < 0, high, points)
        converges = (low < newton) & (newton < high) & (abs(newton - points) < last_move / 2)
        following = np.where(converges, newton, (low + high) / 2)
        goes_on = is_off & (newton != points) & (following != points)
        unsettled, points, low, high, last_move = (
            each[goes_on] for each in (unsettled, following, low, high, abs(following - points))
        )
    return found


def settle_whole(
    is_reached: Callable[[Array, Array], Array], start: Array, bracket: tuple[Array, Array]
) -> Array:
    """The least whole numbers that reach their levels: it tries near `start`, and then bisects."""
    low, high = (each.copy() for each in bracket)
    guesses = [start - 1, start]
    while len(unsettled := np.flatnonzero(low < high)):
        first, last = low[unsettled], high[unsettled]
        guess = guesses.pop()[unsettled] if guesses else np.floor((first + last) / 2)
        guess = np.fmin(np.fmax(guess, first), last - 1)
        reaches = is_reached(unsettled, guess)
        low[unsettled] = np.where(reaches, first, guess + 1)
        high[unsettled] = np.where(reaches, guess, last)
    return low


def each_pair(parameters: Array, levels: Array) -> tuple[Array, Array]:
    """The parameters and the level of each entry of a flattened (levels, forecasts)."""
    return np.tile(parameters, len(levels)), levels.repeat(parameters.shape[1])

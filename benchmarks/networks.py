"""Simulated tables whose direct links are known, and tables that have none."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import processes
from processes import autoregression

LONGEST_DELAY = 5
_SETTLING_ROWS = 200

BENT = {
    "square": lambda x: (np.minimum(x**2, 9) - 1) / 1.35,
    "size": lambda x: (abs(x) - 0.8) / 0.6,
    "saturating": lambda x: np.tanh(2 * x) / 0.8,
    "wave": lambda x: np.sin(2 * x) / 0.7,
    "threshold": lambda x: ((x > 0.5) - 0.31) / 0.46,
    "bump": lambda x: (np.exp(-(x**2)) - 0.58) / 0.34,
}
"""Each has a mean of about 0 and a deviation of about 1, for a standard normal value."""


class Network(NamedTuple):
    table: pd.DataFrame
    delays: dict[tuple[str, str], int]
    """By source and target, for each direct link."""


def network(columns, rows, seed, bent_share, longest_delay=LONGEST_DELAY):
    """A random graph with 1.2 links a column, of which about `bent_share` are nonlinear.

    It always has a chain of three columns and a common cause of two. Each column keeps 0.2 to 0.8
    of its last value. A link adds 0.25 to 0.6 noise deviations for each deviation of its source.
    """
    rng = np.random.default_rng([seed, columns, rows])
    pairs = [(0, 1), (1, 2), (0, 3)]
    free = [(a, b) for b in range(columns) for a in range(b) if (a, b) not in [*pairs, (0, 2)]]
    pairs += [free[at] for at in rng.permutation(len(free))[: round(1.2 * columns) - len(pairs)]]
    names = [f"c{number}" for number in rng.permutation(columns)]
    values, delays = [], {}
    for target in range(columns):
        drive = rng.standard_normal(rows + _SETTLING_ROWS)
        for source in (a for a, b in pairs if b == target):
            delay = delays[names[source], names[target]] = int(rng.integers(1, longest_delay + 1))
            shape = BENT[rng.choice(list(BENT))] if rng.random() < bent_share else np.positive
            strength = rng.choice([-1, 1]) * rng.uniform(0.25, 0.6)
            drive += strength * shape(np.roll(values[source], delay))
        level = autoregression(drive, rng.uniform(0.2, 0.8))
        values.append((level - level.mean()) / level.std())
    table = pd.DataFrame(dict(zip(names, values, strict=True)))[sorted(names)]
    return Network(table[_SETTLING_ROWS:].reset_index(drop=True), delays)


def _frame(columns):
    return pd.DataFrame(np.transpose(columns)).add_prefix("c")


def _smooth(rng, shape):
    return np.array([autoregression(each, rng.uniform(0, 0.95)) for each in rng.normal(size=shape)])


def autoregressions(rng, shape):
    return _frame(_smooth(rng, shape))


def short(rng, shape):
    return autoregressions(rng, (shape[0], 100))


def random_walks(rng, shape):
    """Their steps share a shock on the same row, as prices do, and some of them drift."""
    steps = rng.normal(size=shape) + rng.normal(size=shape[1])
    return _frame((steps + rng.choice([0, 0.2], (shape[0], 1))).cumsum(1))


def shared_trend(rng, shape):
    return _frame(_smooth(rng, shape) + np.linspace(0, 10, shape[1]))


def shared_day(rng, shape):
    """A wave and a sharp working day, which reach each column at another hour. It has no dates."""
    hours = (np.arange(shape[1]) + rng.integers(24, size=(shape[0], 1))) % 24
    return _frame(_smooth(rng, shape) + 2 * np.sin(2 * np.pi * hours / 24) + 3 * (hours < 9))


def heavy_tails(rng, shape):
    """Student's t with 2 degrees of freedom, whose outliers hit all columns on the same row."""
    shocks = rng.normal(size=shape) / np.sqrt(rng.chisquare(2, shape[1]) / 2)
    return _frame(autoregression(shocks, 0.5))


def changing_spread(rng, shape):
    seeds = rng.integers(2**32, size=shape[0])
    return _frame([processes.changing_spread(shape[1], seed).target for seed in seeds])


def mostly_zero(rng, shape):
    return _frame(np.maximum(autoregression(rng.normal(size=shape), 0.6) - 0.9, 0) ** 1.5)


def classes(rng, shape):
    """Three each, which last a while. One is rare."""
    states = np.digitize(autoregression(rng.normal(size=shape), 0.7), [0, 2.5])
    return _frame(np.array(["low", "high", "rare"])[states])


def blanks(rng, shape):
    return autoregressions(rng, shape).mask(rng.random(shape[::-1]) < 0.15)


def sites(rng, shape):
    """Five series of unlike sizes and levels, which share most of each row's weather."""
    rows = shape[1] // 5
    weather = rng.normal(size=(shape[0], rows)) + rng.normal(size=rows)
    tables = []
    for site in range(5):
        values = autoregression(weather + 0.3 * rng.normal(size=weather.shape), 0.6)
        dates = pd.date_range("2020-01-01", periods=rows)
        tables.append(_frame(3**site * (values + 5 * site)).assign(date=dates, site=f"s{site}"))
    return pd.concat(tables, ignore_index=True)


NULLS = (
    *(autoregressions, short, random_walks, shared_trend, shared_day, heavy_tails),
    *(changing_spread, mostly_zero, classes, blanks, sites),
)
"""Each makes a table without links, from a generator and (columns, rows)."""

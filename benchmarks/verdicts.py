"""How often the verdict is right, on simulated streams and with default settings.

Usage: python benchmarks/verdicts.py [SECTION ...]
"""

import io
import tempfile
from collections import Counter
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
import processes
from markdown_table import main, table
from scipy import stats

import teb_deploy as teb
from teb_deploy.evidence.verdict import LEVEL, RULED_OUT

RUNS = 100
THINNED_RUNS = 20
NULL_ROWS = (200, 365, 700, 1200, 2000)


def measure(pair, seed=0, **options):
    """A pair that has times is fitted with the calendar, unless those are for a grid."""
    streams = {"source": pair.source, "target": pair.target, "given": pair.given}
    if pair.time is not None:
        frame = pd.DataFrame({"time": pair.time, "x": pair.source, "y": pair.target})
        streams = {
            "data": frame,
            "source": "x",
            "target": "y",
        }
        streams["calendar"] = "every" not in options
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
        return teb.fit(**streams, seed=seed, export=False, output=scratch, **options)


def granger(pair, lags=2):
    """The p-value of the linear F-test."""
    outcome, rows = pair.target[lags:], len(pair.target) - lags
    own, other = (
        [values[lags - lag : -lag] for lag in range(1, lags + 1)]
        for values in (pair.target, pair.source)
    )
    blind, informed = (
        np.linalg.lstsq(np.column_stack([np.ones(rows), *terms]), outcome)[1][0]
        for terms in (own, own + other)
    )
    freedom = rows - 2 * lags - 1
    return stats.f.sf((blind / informed - 1) * freedom / lags, lags, freedom)


def power():
    """Weak linear links, beside Granger's test at the same level, which is told the lags."""
    table("nats", "rows", "runs", "`transfer`", "`none`", "Granger", "mean `gain`")
    for nats, rows in ((0.04, 365), (0.008, 2000)):
        pairs = [processes.linear(rows, seed, nats) for seed in range(RUNS)]
        runs = [measure(pair, seed) for seed, pair in enumerate(pairs)]
        verdicts = Counter(run.verdict for run in runs)
        by_granger = sum(granger(pair) < LEVEL for pair in pairs)
        gain = np.mean([run.transfer_entropy for run in runs])
        yield nats, rows, RUNS, verdicts["transfer"], verdicts["none"], by_granger, gain


NULLS = {
    "independent streams": processes.independent_noise,
    "a target that drives the source nonlinearly": processes.reverse_nonlinear,
    "two random walks": processes.random_walks,
    "heavy tails with a changing spread": processes.changing_spread,
    "a shared cycle, with `--calendar`": processes.shared_cycle,
}
MORE_NULLS = {
    "a target that drives the source linearly": processes.reverse_only,
    "rain at two unrelated places": processes.mostly_zero,
    "values that are held for ten rows": processes.held_values,
    "an echo of a given column": processes.echo_of_given,
    "an echo of another target": processes.echo_of_other_target,
}


def nulls(cases=NULLS):
    """Streams in which the source carries nothing."""
    table("null case", "runs", "`transfer`", "`inconclusive`", "`none`", "mean `gain`")
    for name, make in cases.items():
        yield name, *_null_figures(make)


def more_nulls():
    yield from nulls(MORE_NULLS)


def nulls_with_blanks():
    """A tenth of the cells are blank, in runs of three on average. Both columns share half."""

    def with_blanks(make):
        def spoiled(rows, seed):
            pair, rng = make(rows, seed), np.random.default_rng([seed, 1])
            lengths = (rng.random((3, rows)) < 0.05 / 3) * rng.geometric(1 / 3, (3, rows))
            shared, *own = np.maximum.accumulate(np.arange(rows) + lengths, 1) > np.arange(rows)
            source, target = (
                np.where(shared | is_blank, np.nan, np.ravel(values))
                for values, is_blank in zip(pair[:2], own, strict=True)
            )
            return pair._replace(source=source, target=target)

        return spoiled

    yield from nulls({name: with_blanks(make) for name, make in NULLS.items()})


def thinned():
    """Means of five rows, beside Granger's test on those means. The first two have no link."""
    cases = {
        "a target that drives the source": {"echo": 4.0},
        "the same, through a curve": {"echo": 4.0, "is_curved": True},
        "a source that drives the target": {"drive": 0.3},
        "both at once": {"echo": 1.0, "drive": 0.3},
    }
    table("under `--every`", "runs", "`transfer`", "`inconclusive`", "`none`", "Granger")
    for name, link in cases.items():
        verdicts, by_granger = Counter(), 0
        for seed, rows in enumerate(np.resize(NULL_ROWS, THINNED_RUNS)):
            fine = processes.finely_coupled(5 * rows, seed, **link)
            means = (values.reshape(rows, 5).mean(1) for values in fine[:2])
            by_granger += granger(processes.Pair(*means)) < LEVEL
            verdicts[measure(fine, seed, every="5min").verdict] += 1
        counts = (verdicts[each] for each in ("transfer", "inconclusive", "none"))
        yield name, THINNED_RUNS, *counts, by_granger


def weak_prior():
    """A nonlinear target, over a prior that has seen only white noise."""
    noise = np.random.default_rng(RUNS).standard_normal(3000)
    table("null case", "runs", "`transfer`", "`inconclusive`", "`none`", "mean `gain`")
    with tempfile.TemporaryDirectory() as scratch:
        prior = teb.train_prior(target=noise, history=2, output=f"{scratch}/prior")
        yield "a weak prior", *_null_figures(processes.nonlinear_alone, prior=prior)


def _null_figures(make, **options):
    sizes = np.resize(NULL_ROWS, RUNS)
    runs = [measure(make(rows, seed), seed, **options) for seed, rows in enumerate(sizes)]
    verdicts = Counter(run.verdict for run in runs)
    counts = (verdicts[each] for each in ("transfer", "inconclusive", "none"))
    return RUNS, *counts, np.mean([run.transfer_entropy for run in runs])


def missed():
    """Links of just the size that `none` rules out, on rows that may be too few to find them."""
    cases = {
        "linear": lambda rows, seed: processes.linear(rows, seed, RULED_OUT),
        "linear, 20 rows back": lambda rows, seed: processes.linear(rows, seed, RULED_OUT, lag=20),
        "by the source's size": lambda rows, seed: processes.by_size(rows, seed, RULED_OUT),
    }
    sizes = (365, 700, 1200, 2000)
    table("`transfer` / `none`, of 25", *(f"{rows:,} rows" for rows in sizes))
    for name, make in cases.items():
        by_size = [
            Counter(measure(make(rows, seed), seed).verdict for seed in range(25)) for rows in sizes
        ]
        yield name, *(f"{each['transfer']} / {each['none']}" for each in by_size)


if __name__ == "__main__":
    main(power, nulls, more_nulls, nulls_with_blanks, thinned, weak_prior, missed)

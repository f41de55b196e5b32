"""Many sites, whole distributions, inputs known ahead, and each kind of target.

Usage: TEB_DATA=FOLDER python benchmarks/forecasts.py [SECTION ...]
"""

import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import processes
from markdown_table import main, table

import teb_deploy as teb

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def path_of(name):
    return Path(os.environ["TEB_DATA"], name)


def figures(data=None, **options):
    with tempfile.TemporaryDirectory() as scratch:
        return teb.fit(data, **options, export=False, output=scratch)


def over_persistence(run):
    return run.rmse["model"] / run.rmse["persistence"]


def rivers():
    """Twelve rivers in one model, and the cost of the whole `fit`."""
    table("flow in", "verdict", "median RMSE over persistence's", "CPU s", "peak MB", "by site")
    for column in ("Qmmd", "Qls"):
        start = time.process_time()
        with tempfile.TemporaryDirectory() as scratch:
            run = teb.fit(
                path_of("rivers.csv"), source="Ptot", target=column, by="site", output=scratch
            )
        seconds, megabytes = time.process_time() - start, resource.getrusage(0).ru_maxrss / 1000
        ratios = [over_persistence(each) for each in run.by_series.values()]
        each_site = " ".join(f"{ratio:.2f}" for ratio in ratios)
        yield column, run.verdict, np.median(ratios), round(seconds), round(megabytes), each_site


def rivers_alone():
    """Each of them in a `fit` of its own."""
    table("site", "RMSE over persistence's")
    for site, rows in pd.read_csv(path_of("rivers.csv")).groupby("site"):
        yield site, over_persistence(figures(rows, source="Ptot", target="Qmmd"))


def odet():
    """A week ahead: the share of days under each quantile, the pinball loss and the RMSE."""
    table("rain", "day", *(f"{level:.0%}" for level in LEVELS), "lowest", "pinball", "RMSE")
    for name, ahead in (("past", None), ("known ahead", "Ptot")):
        run = figures(
            path_of("river_odet.csv"), source="Ptot", target="Qmmd", horizon=7, ahead=ahead
        )
        later = run.forward
        quantiles = np.stack([later.forecast.quantile(level)[..., 0] for level in LEVELS], -1)
        for day in (1, 7):
            excess = later.future[:, day - 1] - quantiles[:, day - 1]
            excess = excess[np.isfinite(excess[:, 0])]
            pinball = np.maximum(LEVELS * excess, (LEVELS - 1) * excess).mean()
            shares = (f"{share:.1%}" for share in (excess <= 0).mean(0))
            yield name, day, *shares, quantiles.min(), f"{pinball:.4f}", run.by_lead[day - 1].rmse


def load():
    """Trained on 2012, with the calendar and the temperature ahead, and scored on 2013."""
    rows = pd.read_csv(path_of("victoria_load.csv"))
    is_early = rows.Time < "2013"
    options = {"source": "Temperature", "target": "Demand", "ahead": "Temperature"}
    with tempfile.TemporaryDirectory() as scratch:
        fitted = teb.fit(rows[is_early], **options, calendar=True, horizon=24, output=scratch)
        later = teb.evaluate(fitted.model, rows[is_early.sum() - fitted.history :])
    table("hours ahead", "RMSE", "baseline's", "in the 90% band", "verdict")
    for lead in (later.by_lead[hours - 1] for hours in (1, 6, 24)):
        yield lead.lead, round(lead.rmse), round(lead.baseline_rmse), lead.coverage, lead.verdict


def kinds():
    """Mean gain beside the exact log-likelihood ratio of the same rows: 10,000 rows, seed 0."""
    table("link", "exact", "measured", "mean `expected_gain`")
    for law in processes.DISCRETE_LAWS:
        pair = processes.discrete(10_000, 0, law)
        run = figures(source=pair.source, target=pair.target)
        yield law, pair.ratio[run.trace.row].mean(), run.transfer_entropy, run.expected_gain


def expected_gain():
    table("data", "mean `gain`", "mean `expected_gain`", "correlation with the exact value")
    pair = processes.gated(10_000, 0)
    run = figures(source=pair.source, target=pair.target)
    before, square = run.trace.row - 1, processes.RHO**2
    exact = (
        pair.coupled[before] * (square * (pair.source[before, 0] ** 2 - 1) - np.log(1 - square)) / 2
    )
    correlation = np.corrcoef(exact, run.trace.forecast.expected_gain)[0, 1]
    yield "gated process", run.transfer_entropy, run.expected_gain, correlation
    run = figures(path_of("river_odet.csv"), source="Ptot", target="Qmmd")
    yield "Odet", run.transfer_entropy, run.expected_gain, ""


def trials():
    """600 trials of 8 steps with a link of 0.347 nats, and sites that only share their weather."""
    table("data", "seed", "verdict", "nats", "exact on the same rows")
    for seed in range(3):
        frame, ratio = processes.trials(600, 8, seed)
        run = figures(frame, source="x", target="y", by="trial")
        yield "trials", seed, run.verdict, run.transfer_entropy, ratio[run.trace.row].mean()
        run = figures(processes.shared_weather(5, 900, seed), source="x", target="y", by="site")
        yield "shared weather", seed, run.verdict, run.transfer_entropy, 0.0


if __name__ == "__main__":
    main(rivers, rivers_alone, odet, load, kinds, expected_gain, trials)

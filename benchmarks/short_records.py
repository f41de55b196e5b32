"""What a pretrained prior does for a short record: train on 365 rows, and score the later ones.

Usage: TEB_DATA=FOLDER python benchmarks/short_records.py [SECTION ...]
"""

import os
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import main, table

import teb_deploy as teb

TRAINING_ROWS, LATER_ROWS = 365, 3000
SHUFFLES = 8
CHRONOS = "hf://amazon/chronos-bolt-tiny"


def read(name, **options):
    return pd.read_csv(Path(os.environ["TEB_DATA"], name), **options)


def real_pairs():
    """By name: the source and the target."""
    odet, load = read("river_odet.csv"), read("victoria_load.csv")
    indices, stocks = read("dj_hsi_1990_2011.csv").dropna(), read("stocks_wide.csv")
    rig, plant = read("skab/anomaly-free.csv", sep=";"), read("tennessee/normal_train.csv")
    rivers = read("rivers.csv")
    weather = rivers[rivers.site == rivers.site.min()]
    body = read("SFI-heartRate_breathVol_bloodOx-extract.txt", sep=r"\s+", comment="%", header=None)
    pairs = {
        "Odet: rain → flow": (odet.Ptot, odet.Qmmd),
        "Dow Jones → Hang Seng": (indices.DJ, indices.HSI),
        "temperature → load": (load.Temperature, load.Demand),
        "load → temperature": (load.Demand, load.Temperature),
        "rain → daily temperature": (weather.Ptot, weather.Temp),
        "SKAB: current → temperature": (rig.Current, rig.Temperature),
        "Tennessee: cooling → reactor": (plant.XMV10, plant.XMEAS9),
        "Santa Fe: breath → heart": (body[1], body[0]),
        "stocks: one return → another": (stocks.iloc[:, -1], stocks.iloc[:, 1]),
    }
    return {n: pd.DataFrame({"x": x.values, "y": y.values}) for n, (x, y) in pairs.items()}


def on_later_rows(frame, first=0, **options):
    """The fit on a year of rows from `first`, its CPU seconds, and its figures later on."""
    cut = first + TRAINING_ROWS
    with tempfile.TemporaryDirectory() as scratch:
        start = time.process_time()
        fitted = teb.fit(frame[first:cut], source="x", target="y", output=scratch, **options)
        seconds = time.process_time() - start
        later = frame[cut - teb.load(fitted.model).schema.recent : cut + LATER_ROWS]
        return fitted, seconds, teb.evaluate(fitted.model, later)


def over_persistence(run, name="model"):
    return run.rmse[name] / run.rmse["persistence"]


def real(**options):
    """RMSE over persistence's. The prior alone is scored only by `fit`, on the rows it held out."""
    table("series", "model", "baseline", "ARX", "mean `gain`", "baseline ÷ prior", "CPU s")
    ratios = []
    for name, frame in real_pairs().items():
        fitted, seconds, later = on_later_rows(frame, **options)
        ratios.append([over_persistence(later, each) for each in ("model", "baseline", "arx")])
        over_prior = fitted.rmse["baseline"] / fitted.rmse["prior"]
        yield name, *ratios[-1], later.transfer_entropy, over_prior, round(seconds)
    yield "geometric mean", *np.exp(np.log(ratios).mean(0)), "", "", ""


def chronos():
    """The same with Chronos-Bolt as the prior."""
    yield from real(prior=CHRONOS)


def weak():
    """The same with a prior that has seen only white noise."""
    noise = np.random.default_rng(99).standard_normal(3000)
    with tempfile.TemporaryDirectory() as scratch:
        yield from real(prior=teb.train_prior(target=noise, output=Path(scratch, "prior")))


def is_transfer_when_shuffled(frame, head, rng):
    year = frame[:TRAINING_ROWS]
    shuffled = year.assign(x=rng.permutation(year.x))
    with tempfile.TemporaryDirectory() as scratch:
        options = {"start_from": head, "export": False, "output": scratch}
        return teb.fit(shuffled, source="x", target="y", **options).verdict == "transfer"


def new_rivers():
    """A year of each of four rivers, from a prior and head that were trained on the other eight."""
    rivers = read("rivers.csv")
    set_aside = sorted(set(rivers.site))[1::3]
    others = rivers[~rivers.site.isin(set_aside)]
    table("river", "year", "model", "baseline", "verdict", "`transfer` with shuffled rain")
    with tempfile.TemporaryDirectory() as pooled:
        options = {"target": "Qmmd", "by": "site"}
        prior = teb.train_prior(others, **options, output=Path(pooled, "prior"))
        head = teb.train_head(
            others, source="Ptot", **options, prior=prior, output=Path(pooled, "head")
        )
        ratios, rng = [], np.random.default_rng(0)
        for site, year in product(set_aside, (1999, 2003)):
            own = rivers[(rivers.site == site) & (rivers.Date >= str(year))]
            frame = pd.DataFrame({"x": own.Ptot.values, "y": own.Qmmd.values})
            fitted, _, later = on_later_rows(frame, start_from=head)
            false = sum(is_transfer_when_shuffled(frame, head, rng) for _ in range(SHUFFLES))
            ratios.append([over_persistence(later, name) for name in ("model", "baseline")])
            yield site, year, *ratios[-1], fitted.verdict, f"{false} of {SHUFFLES}"
        yield "median", "", *np.median(ratios, axis=0), "", ""


if __name__ == "__main__":
    main(real, chronos, weak, new_rivers)

"""`fit` with default settings on public recordings, which docs/accuracy.md credits.

Usage: TEB_DATA=FOLDER python benchmarks/real_data.py
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import main, table

import teb_deploy as teb


def recordings():
    """By name: the data, and the two columns."""
    folder = Path(os.environ["TEB_DATA"])
    indices = folder / "dj_hsi_1990_2011.csv"
    returns = 100 * np.log(pd.read_csv(indices, index_col="date").dropna()).diff().dropna()
    return {
        "Odet": (folder / "river_odet.csv", "Ptot", "Qmmd"),
        "closes": (indices, "DJ", "HSI"),
        "% log returns": (returns.reset_index(drop=True), "DJ", "HSI"),
        "Santa Fe": (folder / "SFI-heartRate_breathVol_bloodOx-extract.txt", "2", "1"),
        "SKAB": (folder / "skab/anomaly-free.csv", "Current", "Volume Flow RateRMS"),
        "gas furnace": (folder / "gasrate_co2.csv", "1", "2"),
    }


def real():
    errors = ("model", "baseline", "persistence", "ar", "arx")
    table("data", "source → target", "verdict", "nats", "95% interval", "history", *errors)
    for name, (data, first, second) in recordings().items():
        both_ways = name in ("Odet", "closes", "% log returns")
        for source, target in [(first, second), (second, first)][: 1 + both_ways]:
            with tempfile.TemporaryDirectory() as scratch:
                run = teb.fit(data, source=source, target=target, output=scratch)
            interval = "{:.3f} to {:.3f}".format(*run.interval)
            rmse = (f"{run.rmse[error]:.4g}" for error in errors)
            pair = f"{source} → {target}"
            yield name, pair, run.verdict, run.transfer_entropy, interval, run.history, *rmse


if __name__ == "__main__":
    main(real)

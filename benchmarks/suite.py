"""A default `fit` on any folder of forecasting tasks, scored on the rows that come after its own.

Usage: TEB_TASKS=FOLDER python benchmarks/suite.py

The folder has `data/NAME.csv` for each task, and `tasks.json`: a list in which each task has its
`name`, `sources`, `target` and `horizon`. A task may bring other forecasters' losses, by the same
measure, as `"peers": {"long": {"trees": 0.76}}`. They are printed beside ours.
"""

import io
import json
import os
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import main, table
from scipy.stats import gmean

import teb_deploy as teb

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
TRAINING_SHARE = 0.8
PEERS = ("trees", "arx")


def pinball(outcomes, quantiles):
    """The mean loss of `quantiles`, which are (rows, levels)."""
    excess = outcomes[:, None] - quantiles
    return np.mean(excess * (LEVELS - (excess < 0)))


def relative_loss(target, quantiles, training_rows, horizon):
    """The pinball loss over that of persistence, as a mean of the first lead's and the last's.

    `quantiles` are (rows, leads, levels). Persistence has the quantiles of the target's earlier
    changes, and stands in for any forecast that is missing.
    """
    leads = sorted({1, horizon})
    outcomes = pd.concat([target.shift(-lead) for lead in leads], axis=1)
    is_scored = (target.index >= training_rows) & target.notna() & outcomes.notna().all(axis=1)
    ratios = []
    for lead, outcome in zip(leads, outcomes[is_scored].to_numpy().T, strict=True):
        usual_changes = target[:training_rows].diff(lead).quantile(LEVELS).to_numpy()
        persistence = target[is_scored].to_numpy()[:, None] + usual_changes
        own = quantiles[is_scored, lead - 1]
        own = np.where(np.isnan(own), persistence, own)
        ratios.append(pinball(outcome, own) / pinball(outcome, persistence))
    return np.mean(ratios)


def measure(task, rows):
    """The relative loss of the exported file, the verdict, and the CPU seconds of `fit`."""
    training_rows = int(TRAINING_SHARE * len(rows))
    options = {"source": task["sources"], "target": task["target"], "horizon": task["horizon"]}
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
        start = time.process_time()
        fitted = teb.fit(rows[:training_rows], **options, output=scratch)
        seconds = time.process_time() - start
        readings = teb.Monitor(fitted.model).run(rows)
    quantiles = np.stack([readings.quantile(level)[..., 0] for level in LEVELS], -1)
    target = rows[task["target"]].astype(float)
    return relative_loss(target, quantiles, training_rows, task["horizon"]), fitted.verdict, seconds


def tasks():
    folder = Path(os.environ["TEB_TASKS"])
    table("task", "rows", "horizon", "teb-deploy", *PEERS, "verdict", "CPU s")
    losses = []
    for task in json.loads((folder / "tasks.json").read_text(encoding="utf-8")):
        rows = pd.read_csv(folder / "data" / f"{task['name']}.csv")
        loss, verdict, seconds = measure(task, rows)
        peers = task.get("peers", {}).get("long", {})
        losses.append([loss, *(peers.get(name, np.nan) for name in PEERS)])
        yield task["name"], len(rows), task["horizon"], *losses[-1], verdict, f"{seconds:.1f}"
    yield "geometric mean", "", "", *gmean(losses), "", ""


if __name__ == "__main__":
    main(tasks)

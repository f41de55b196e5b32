"""A default `fit` on any folder of forecasting tasks, scored on the rows that come after its own.

Usage: TEB_TASKS=FOLDER python benchmarks/suite.py [SECTION ...]

The folder has `data/NAME.csv` for each task, and `tasks.json`: a list in which each task has its
`name`, `sources`, `target` and `horizon`. A task may bring other forecasters' losses, by the same
measure, as `"peers": {"long": {"trees": 0.76}}`. They are printed beside ours. Each section
is a setting, and has peers of its own.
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
import torch
from markdown_table import main, table
from scipy.stats import gmean

import teb_deploy as teb
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.nn.table.output import Placed
from teb_deploy.registry.api import resolve
from teb_deploy.runtime.rows import as_rows
from teb_deploy.train.table.rows.examples import recall
from teb_deploy.workflow.stored.priors import load_model

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
TRAINING_SHARE = 0.8
SHORT_ROWS, BLANK_SHARE = 365, 0.03


def pinball(outcomes, quantiles):
    """The mean loss of `quantiles`, which are (rows, levels)."""
    excess = outcomes[:, None] - quantiles
    return np.mean(excess * (LEVELS - (excess < 0)))


def figures(target, quantiles, first, horizon):
    """From the row `first` on: the relative loss, and the shares answered and in the 80% band.

    That loss is the pinball loss over that of persistence, as a mean of the first lead's and the
    last's. `quantiles` are (rows, leads, levels), for the last of the target's rows. Persistence
    has the quantiles of the target's earlier changes, and stands in for a missing forecast.
    """
    leads = sorted({1, horizon})
    outcomes = pd.concat([target.shift(-lead) for lead in leads], axis=1)
    is_scored = (target.index >= first) & target.notna() & outcomes.notna().all(axis=1)
    quantiles, ratios, is_inside = quantiles[is_scored[-len(quantiles) :]], [], []
    is_answered = np.isfinite(quantiles).all((1, 2))
    for lead, outcome in zip(leads, outcomes[is_scored].to_numpy().T, strict=True):
        usual_changes = target[:first].diff(lead).quantile(LEVELS).to_numpy()
        persistence = target[is_scored].to_numpy()[:, None] + usual_changes
        own = np.where(is_answered[:, None], quantiles[:, lead - 1], persistence)
        ratios.append(pinball(outcome, own) / pinball(outcome, persistence))
        is_inside.append(((own[:, 0] <= outcome) & (outcome <= own[:, -1]))[is_answered])
    return np.mean(ratios), is_answered.mean(), np.mean(is_inside)


def quantiles_of_model(fitted, rows):
    readings = teb.Monitor(fitted.model).run(rows)
    return np.moveaxis(readings.quantile(LEVELS)[..., 0], 0, -1), readings.alarm.astype(bool)


@torch.no_grad()
def quantiles_of_prior(fitted, rows):
    """The prior's own forecast, which no interface gives, from inside the stored head."""
    model, info = load_model(resolve(fitted.folder / "head")), teb.load(fitted.model).info
    recording, places = as_rows(info.schema, rows, None, None, ahead=None, time=None)
    past = recall(model.memory, recording)
    prior = Placed(*(part[2:] for part in model.stages(model.context(past))[0]))
    parameters = model.control.output.report(prior).distribution[:, 0].numpy()
    quantiles = Distribution.of_table(info, parameters).quantile(LEVELS)[..., 0]
    own = slice(None) if places is None else places
    return np.moveaxis(quantiles, 0, -1)[own], np.zeros(len(rows))


def scored(setting, peers, forecast=quantiles_of_model):
    folder, losses = Path(os.environ["TEB_TASKS"]), []
    headings = "in the 80% band", "answered", "in alarm", "verdict", "CPU s"
    table("task", "rows", "horizon", "teb-deploy", *peers, *headings)
    for task in json.loads((folder / "tasks.json").read_text(encoding="utf-8")):
        rows, horizon = pd.read_csv(folder / "data" / f"{task['name']}.csv"), task["horizon"]
        if setting == "gaps":
            used = rows[[*task["sources"], task["target"]]].astype(float)
            rows[used.columns] = used.mask(
                np.random.default_rng(0).random(used.shape) < BLANK_SHARE
            )
        cut = int(TRAINING_SHARE * len(rows))
        start = max(cut - SHORT_ROWS, 0) if setting == "short" else 0
        options = {"source": task["sources"], "target": task["target"], "horizon": horizon}
        with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
            began = time.process_time()
            fitted = teb.fit(rows[start:cut], **options, output=scratch)
            seconds = time.process_time() - began
            quantiles, is_in_alarm = forecast(fitted, rows[start:])
        loss, answered, inside = figures(
            rows[task["target"]].astype(float), quantiles, cut, horizon
        )
        theirs = task.get("peers", {}).get(setting, {})
        losses.append([loss, *(theirs.get(name, np.nan) for name in peers)])
        shares = (f"{each:.1%}" for each in (inside, answered, is_in_alarm[cut - start :].mean()))
        yield (
            task["name"],
            len(rows),
            horizon,
            *losses[-1],
            *shares,
            fitted.verdict,
            f"{seconds:.1f}",
        )
    yield "geometric mean", "", "", *gmean(losses), *[""] * len(headings)


def long():
    """Training has all of the first 80% of the rows."""
    yield from scored("long", ("trees", "arx"))


def short():
    """Training has the last 365 of those."""
    yield from scored("short", ("trees", "chronos", "prior"))


def gaps():
    """3% of the cells are blank at random, in the later rows too."""
    yield from scored("gaps", ("trees", "arx"))


def prior_alone():
    """The prior that `short` stands on, with no source and no training."""
    yield from scored("short", ("chronos", "prior"), quantiles_of_prior)


if __name__ == "__main__":
    main(long, short, gaps, prior_alone)

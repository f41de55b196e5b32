"""Scores against known answers, and alarms, all with default settings.

Usage: python benchmarks/accuracy.py [SECTION ...]
"""

import tempfile

import numpy as np
import processes
from markdown_table import main, table
from verdicts import measure

import teb_deploy as teb
from teb_deploy.paper.figures import auroc

SEEDS = range(3)


def exact(pair, run):
    """The mean of the exact log-likelihood ratio over the rows that `run` scored."""
    return pair.ratio[run.trace.row].mean()


def known():
    """Mean gain beside the exact log-likelihood ratio of the same held-out rows."""
    cases = {
        "gated, λ = −1": (lambda seed: processes.gated(10_000, seed, -1), {}),
        "gated, λ = 0": (lambda seed: processes.gated(10_000, seed), {}),
        "gated, λ = 1": (lambda seed: processes.gated(10_000, seed, 1), {}),
        "gated, `--history 10`": (lambda seed: processes.gated(10_000, seed), {"history": 10}),
        "gated, ten noise sources": (lambda seed: processes.gated(10_000, seed, 0, 10), {}),
        "gated, `--beta 1`": (lambda seed: processes.gated(10_000, seed), {"beta": 1}),
        "±1 source plus noise": (lambda seed: processes.signs(10_000, seed), {}),
        "linear, 20,000 rows": (lambda seed: processes.linear(20_000, seed, 0.04), {}),
        "a given season, 4,000 rows": (lambda seed: processes.seasonal_strength(4000, seed), {}),
    }
    table("process", "exact", "measured", "difference", "`transfer`", "AUROC of `kl`")
    for name, (make, options) in cases.items():
        runs = [(pair, measure(pair, seed, **options)) for seed in SEEDS for pair in [make(seed)]]
        truth = np.mean([exact(pair, run) for pair, run in runs])
        found = np.mean([run.transfer_entropy for _, run in runs])
        areas = [
            auroc(run.trace.kl, pair.coupled[run.trace.row - 1])
            for pair, run in runs
            if pair.coupled is not None
        ]
        hits = sum(run.verdict == "transfer" for _, run in runs)
        yield name, truth, found, found - truth, f"{hits} of 3", np.mean(areas) if areas else ""


def coverage():
    """How often the 95% interval holds the process's exact transfer entropy, in 100 runs."""
    cases = {
        "linear, 0.1 nats": (lambda rows, seed: processes.linear(rows, seed, 0.1), 0.1),
        "linear, 0.4 nats": (lambda rows, seed: processes.linear(rows, seed, 0.4), 0.4),
        "gated": (processes.gated, -np.log(1 - processes.RHO**2) / 4),
        "±1 source plus noise": (processes.signs, np.log(2)),
    }
    table("process", "exact", "runs", "interval holds it", "mean error")
    for name, (make, truth) in cases.items():
        runs = [measure(make((850, 1200, 2000)[seed % 3], seed), seed) for seed in range(25)]
        held = sum(run.interval[0] <= truth <= run.interval[1] for run in runs)
        yield name, truth, len(runs), held, np.mean([run.transfer_entropy - truth for run in runs])


def units():
    """The same gated process in other units."""
    pair = processes.gated(10_000, 0)
    table("units", "verdict", "β", "transfer entropy", "`kl`")
    for name, factor, offset in (
        ("as is", 1, 0),
        ("× 1e-6", 1e-6, 0),
        ("× 1e6", 1e6, 0),
        ("+ 1e7", 1, 1e7),
    ):
        run = measure(processes.Pair(pair.source * factor + offset, pair.target * factor + offset))
        yield name, run.verdict, f"{run.beta:g}", run.transfer_entropy, run.kl


def alarms():
    """The gated process, cut for 500 steps in each of 30 streams, and 400,000 healthy steps."""
    table("seed", "median steps to `link_lost`", "median steps to clear", "cleared", "false alarms")
    for seed in SEEDS:
        training = processes.gated(10_000, seed)
        with tempfile.TemporaryDirectory() as scratch:
            fitted = teb.fit(source=training.source, target=training.target, output=scratch)
            model = teb.load(fitted.model)

        def alarms_on(pair, model=model):
            return teb.Monitor(model).run(pair.source, pair.target).alarm

        cuts = (processes.gated(2000, 100 + i, cut=slice(500, 1000)) for i in range(30))
        lost = np.array([alarms_on(pair) == "link_lost" for pair in cuts])
        raised = np.where(lost[:, 500:].any(1), lost[:, 500:].argmax(1), np.inf)
        healthy = alarms_on(processes.gated(400_000, 1000 + seed)).astype(bool)
        false = int((healthy[1:] & ~healthy[:-1]).sum())
        clear = np.median((~lost[:, 1000:]).argmax(1))
        yield seed, f"{np.median(raised):g}", f"{clear:g}", f"{(~lost[:, -1]).sum()} of 30", false


if __name__ == "__main__":
    main(known, coverage, units, alarms)

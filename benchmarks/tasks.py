"""The README's commands on a built-in task, measured on held-out samples through the ONNX file.

Usage: python benchmarks/tasks.py
"""

import tempfile
from contextlib import chdir

import numpy as np
from markdown_table import main, table
from timing import command

import teb_deploy as teb
from teb_deploy.data.tasks import get_task
from teb_deploy.train.task_figures import auroc, held_out


def last_step(model, samples):
    """Step one stream through each sample's window."""
    fleet = model.streams(len(samples))
    for t in range(model.schema.history):
        step = fleet.step(samples.windows["source"][:, t], samples.windows["target"][:, t])
    return step


def log_likelihood(mean, future):
    """The paper's: at variance 0.1, summed over a forecast's values."""
    per_value = -np.square(mean - future) / 0.2 - np.log(2 * np.pi * 0.1) / 2
    return per_value.reshape(len(mean), -1).sum(1, dtype=float)


def rotmnist():
    samples = held_out(get_task("rotmnist"), "test")
    table("seed", "log-likelihood", "baseline's", "`kl`", "AUROC", "`train-head`, s", "peak MB")
    for seed in range(3):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            command("pull rotmnist-prior")
            cost = command(f"train-head --beta 1 --seed {seed}")
            command("export")
            step = last_step(teb.load("model.onnx"), samples)
        fits = (log_likelihood(f, samples.future).mean() for f in (step.prediction, step.baseline))
        yield seed, *fits, float(step.kl.mean()), auroc(step.kl, samples.switched), *cost


if __name__ == "__main__":
    main(rotmnist)

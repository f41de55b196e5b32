"""The runtime's speed, on one core. Linux only.

Usage: python benchmarks/speed.py [ratios] [latency] [start] [memory], or gpu

It trains its models as needed, unless TEB_TABLE, TEB_POSITIVE and TEB_FRAMES name folders that hold
a model.onnx and its head/: a default table model, one of a positive target, and a rotmnist head.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import processes
from markdown_table import main, table

import teb_deploy as teb
from teb_deploy.bench import contest
from teb_deploy.bench.pytorch import Weights
from teb_deploy.bench.timing import race
from teb_deploy.registry.api import resolve
from teb_deploy.train.resources import one_thread

MODELS = ("table", "rotmnist")
FOLDERS = {"table": "TEB_TABLE", "positive": "TEB_POSITIVE", "rotmnist": "TEB_FRAMES"}
FORMAT_1 = Path(__file__).parents[1] / "tests/fixtures/format-1/table/model.onnx"
SECONDS = 0.7
LAUNCHES = 5
SCRATCH = tempfile.TemporaryDirectory()

FIRST_STEPS = """
import sys, time
start = time.perf_counter()
import teb_deploy
model = teb_deploy.load(sys.argv[1], compile="compile" in sys.argv)
stream = model.stream()
import numpy
tick = [numpy.zeros(signal.shape) for signal in model.schema.signals.values()]
times = [time.perf_counter()]
for _ in range(200):
    stream.step(*tick)
    times.append(time.perf_counter())
steps = numpy.diff(times)
print([times[1] - start, float(steps[0] / numpy.median(steps))])
"""


@cache
def model_file(name):
    if folder := os.environ.get(FOLDERS.get(name, "")):
        return Path(folder, "model.onnx")
    folder = Path(SCRATCH.name, name)
    if name == "table":
        pair = processes.gated(10_000, 0)
        rows = pd.DataFrame({"x": pair.source[:, 0], "y": pair.target})
        return teb.fit(rows, source="x", target="y", output=folder).model
    if name == "positive":
        pair = processes.gated(3000, 0)
        rows = pd.DataFrame({"x": pair.source[:, 0], "y": np.exp(pair.target)})
        return teb.fit(rows, source="x", target="y", kind={"y": "positive"}, output=folder).model
    if name == "new":
        pair = processes.gated(1000, 0)
        return teb.fit(source=pair.source, target=pair.target, prior=name, output=folder).model
    # Speed does not depend on how long the head has trained.
    head = teb.train_head(prior="rotmnist-prior", beta=1, steps=20, output=folder / "head")
    return teb.export_model(head, folder / "model.onnx")


def ratios():
    """p50s within one race. The format 1 file is a table model whose algebra was folded by hand."""
    file = model_file("table")
    ours, compiled, stored = teb.load(file), teb.load(file, compile=True), teb.load(FORMAT_1)
    eager = Weights(resolve(file.parent / "head"), "cpu").eager
    on_new_prior = teb.load(model_file("new"), compile=True)
    positive = teb.load(model_file("positive"))
    compiled_positive = teb.load(model_file("positive"), compile=True)
    entrants = {
        "compiled, positive target": (compiled_positive, positive.info),
        "uncompiled, positive target": (positive, positive.info),
        "compiled, with `--prior new`": (on_new_prior, on_new_prior.info),
        "compiled": (compiled, ours.info),
        "uncompiled": (ours, ours.info),
        "format 1 file": (stored, stored.info),
        "eager PyTorch": (eager, ours.info),
    }
    pairs = {
        1: [
            ("format 1 file", "compiled"),
            ("eager PyTorch", "compiled"),
            ("uncompiled", "format 1 file"),
            ("format 1 file", "compiled, with `--prior new`"),
            ("format 1 file", "compiled, positive target"),
            ("uncompiled, positive target", "format 1 file"),
        ],
        1024: [
            ("uncompiled", "format 1 file"),
            ("compiled", "format 1 file"),
            ("uncompiled, positive target", "format 1 file"),
        ],
    }
    table("streams", "time of a table model's step", "ratio")
    for width, compared in pairs.items():
        contenders = {
            name: contest.enter(entrant, width, contest.ticks_for(info, width))
            for name, (entrant, info) in entrants.items()
            if any(name in pair for pair in compared)
        }
        with one_thread():
            p50 = {timing.contender: timing.p50_us for timing in race(contenders, width, SECONDS)}
        for above, below in compared:
            yield f"{width:,}", f"{above} ÷ {below}", f"{p50[above] / p50[below]:.2f}"


def latency(device="cpu"):
    found = {
        name: contest.bench(model_file(name), device, seconds=SECONDS, compile=device == "cpu")
        for name in MODELS
    }
    table("model", "streams", "contender", "p50 µs", "p99 µs", "steps a second")
    for name in MODELS:
        for t in found[name].timings:
            times = f"{t.p50_us:,.1f}", f"{t.p99_us:,.1f}"
            yield name, f"{t.streams:,}", t.contender, *times, f"{t.steps_per_second:,.0f}"


def launch(name, *options):
    """In a fresh process: seconds until the first step's result, and that step's time ÷ p50."""
    line = [sys.executable, "-c", FIRST_STEPS, model_file(name), *options]
    env = os.environ | {"TEB_CACHE": str(Path(SCRATCH.name, "cache"))}
    return json.loads(subprocess.check_output(line, env=env))


def start():
    """Medians over fresh processes, except for the first build, which happens once."""
    table("model", "engine", "import, load and first step, s", "first step ÷ p50")
    for name in MODELS:
        runs = {
            "ONNX Runtime": [launch(name) for _ in range(LAUNCHES)],
            "compiled, first build": [launch(name, "compile")],
            "compiled, cached": [launch(name, "compile") for _ in range(LAUNCHES)],
        }
        for engine, launches in runs.items():
            seconds, spike = np.median(launches, axis=0)
            yield name, engine, f"{seconds:.2f}", f"{spike:.1f}"
    times = [time.perf_counter()]
    for _ in range(LAUNCHES):
        subprocess.check_output([Path(sys.executable).with_name("teb-deploy"), "--help"])
        times.append(time.perf_counter())
    yield "", "`teb-deploy --help`", f"{np.median(np.diff(times)):.2f}", ""


def memory():
    """Growth of resident memory after the first hundredth of the run."""
    table("model", "streams", "steps", "MB gained")
    for name, width, calls in (
        ("table", 1024, 10_000),
        ("table", 1, 300_000),
        ("rotmnist", 64, 3_000),
        ("rotmnist", 1, 30_000),
    ):
        model = teb.load(model_file(name))
        step, ticks = contest.enter(model, width, contest.ticks_for(model.info, width))
        resident = []
        for count in (calls // 100, calls):
            for tick in islice(cycle(ticks), count):
                step(*tick)
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            resident.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
        yield name, f"{width:,}", f"{calls * width:,}", f"{resident[1] - resident[0]:.2f}"


def gpu():
    """Loading checks the outputs against the CPU's."""
    yield from latency("cuda")


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    main(*[gpu] if sys.argv[1:] == ["gpu"] else [ratios, latency, start, memory])

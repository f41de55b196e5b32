"""The runtime against its targets, on one core. Linux only.

Usage: python benchmarks/speed.py [latency] [ratios] [start] [memory], or gpu

It trains a default table model and a rotmnist head first, unless TEB_TABLE and TEB_FRAMES name
folders that hold a model.onnx and its head/.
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
from teb_deploy.bench.contest import BOUND, EAGER, OURS, PLAIN, SCORES_ONLY

MODELS = ("table", "rotmnist")
SECONDS = 0.7
LAUNCHES = 5
SCRATCH = tempfile.TemporaryDirectory()

FIRST_STEPS = """
import sys, time
start = time.perf_counter()
import teb_deploy
model = teb_deploy.load(sys.argv[1])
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
    if folder := os.environ.get("TEB_TABLE" if name == "table" else "TEB_FRAMES"):
        return Path(folder, "model.onnx")
    folder = Path(SCRATCH.name, name)
    if name == "table":
        pair = processes.gated(10_000, 0)
        rows = pd.DataFrame({"x": pair.source[:, 0], "y": pair.target})
        return teb.fit(rows, source="x", target="y", output=folder).model
    # Speed does not depend on how long the head has trained.
    head = teb.train_head(prior="rotmnist-prior", beta=1, steps=20, output=folder / "head")
    return teb.export_model(head, folder / "model.onnx")


@cache
def timings(name, device):
    result = contest.bench(model_file(name), device, seconds=SECONDS)
    if result.left_out:
        sys.exit("The targets need the timings of PyTorch.")
    return {(timing.contender, timing.streams): timing for timing in result.timings}


def targets():
    table("model", "measure", "measured", "target", "met")


def judged(name, measure, value, least=None, most=None):
    met = value <= most if least is None else value >= least
    target = f"≤ {most:,}" if least is None else f"≥ {least:,}"
    return name, measure, f"{value:,.2f}", target, "yes" if met else "NO"


def latency(device="cpu"):
    found = {name: timings(name, device) for name in MODELS}
    table("model", "streams", "contender", "p50 µs", "p99 µs", "steps a second")
    for name in MODELS:
        for t in found[name].values():
            figures = (f"{value:,.0f}" for value in (t.p50_us, t.p99_us, t.steps_per_second))
            yield name, f"{t.streams:,}", t.contender, *figures


def ratios():
    found = {name: timings(name, "cpu") for name in MODELS}
    targets()
    for name, t in found.items():
        ours = t[OURS, 1]
        if name == "table":
            yield judged(name, "step ÷ bare bound call", ours.p50_us / t[BOUND, 1].p50_us, most=1.3)
            yield judged(name, "plain run loop ÷ step", t[PLAIN, 1].p50_us / ours.p50_us, least=1)
            gain = t[OURS, 1024].steps_per_second / ours.steps_per_second
            yield judged(name, "steps a second, 1,024 streams ÷ one", gain, least=40)
        least = 5 if name == "table" else 3
        yield judged(name, "eager PyTorch ÷ step", t[EAGER, 1].p50_us / ours.p50_us, least)
        yield judged(name, "p99 ÷ p50", ours.p99_us / ours.p50_us, most=3)


def start():
    """Medians over fresh processes."""
    targets()
    for name in MODELS:
        line = [sys.executable, "-c", FIRST_STEPS, model_file(name)]
        runs = [json.loads(subprocess.check_output(line)) for _ in range(LAUNCHES)]
        seconds, spike = np.median(runs, axis=0)
        yield judged(name, "import, load and first step, s", seconds, most=1)
        yield judged(name, "first step ÷ p50", spike, most=3)
    times = [time.perf_counter()]
    for _ in range(LAUNCHES):
        subprocess.check_output([Path(sys.executable).with_name("teb-deploy"), "--help"])
        times.append(time.perf_counter())
    yield judged("", "`teb-deploy --help`, s", np.median(np.diff(times)), most=0.3)


def memory():
    """Growth of resident memory after the first hundredth of the run."""
    targets()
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
        measure = f"MB gained in {calls * width:,} steps, {width:,} at a time"
        yield judged(name, measure, resident[1] - resident[0], most=1)


def gpu():
    """The targets are for an H100 or H200. Loading checks the outputs against the CPU's."""
    yield from latency("cuda")
    t = timings("rotmnist", "cuda")
    ours, fleet = t[OURS, 1].p50_us, t[SCORES_ONLY, 1024].steps_per_second
    targets()
    yield judged("rotmnist", "p50, µs", ours, most=150)
    yield judged("rotmnist", "eager PyTorch ÷ step", t[EAGER, 1].p50_us / ours, least=5)
    yield judged("rotmnist", "steps a second, 1,024 streams, scores only", fleet, least=1_000_000)


if __name__ == "__main__":
    for name in MODELS:
        model_file(name)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    main(*[gpu] if sys.argv[1:] == ["gpu"] else [latency, ratios, start, memory])

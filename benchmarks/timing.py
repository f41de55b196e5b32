"""Time and peak memory of whole commands.

Usage: TEB_DATA=FOLDER python benchmarks/timing.py [SECTION ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import processes
from markdown_table import main, table

METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(round(used.ru_utime + used.ru_stime), used.ru_maxrss // 1024, file=sys.stderr)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: int
    megabytes: int
    output: bytes
    """The start of what the command printed."""


def command(line):
    """Run `teb-deploy line`."""
    start, program = time.perf_counter(), Path(sys.executable).with_name("teb-deploy")
    with tempfile.TemporaryFile() as output:
        # A child inherits the peak memory of a large parent, so a small one stands between.
        meter = [sys.executable, "-c", METER, program, *line.split()]
        done = subprocess.run(meter, stdout=output, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"`teb-deploy {line}` failed:\n{done.stderr}")
        output.seek(0)
        cpu_seconds, megabytes = map(int, done.stderr.split()[-2:])
        return Cost(
            round(time.perf_counter() - start, 1), cpu_seconds, megabytes, output.read(1 << 16)
        )


def against_import():
    """The whole `fit` of the Odet, in turns with a bare import of torch. Medians of five."""
    odet = pd.read_csv(Path(os.environ["TEB_DATA"], "river_odet.csv"))
    table("years of the Odet", "`fit`, s", "`import torch`, s", "ratio")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for years, rows in ((20, odet), (1, odet[:365])):
            rows.to_csv("t.csv", index=False)
            line = "fit t.csv --source Ptot --target Qmmd --force"
            turns = [(command(line).seconds, _seconds_to_import_torch()) for _ in range(5)]
            fit, bare = np.median(turns, axis=0)
            yield years, f"{fit:.1f}", f"{bare:.1f}", f"{fit / bare:.1f}"


def _seconds_to_import_torch():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - start


def tables():
    table("command", "rows", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for rows in (10_000, 200_000, 1_000_000):
            pair = processes.gated(rows, 0)
            pd.DataFrame({"x": pair.source[:, 0], "y": pair.target}).to_csv("t.csv", index=False)
            cost = command("fit t.csv --source x --target y --force")
            yield "`fit`", f"{rows:,}", f"{cost.seconds:.0f}", cost.megabytes
        data = Path("t.csv").read_text().splitlines(keepends=True)
        Path("part.csv").write_text("".join(data[:250_001]))
        for name, rows in (("part.csv", 250_000), ("t.csv", 1_000_000)):
            cost = command(f"monitor t/model.onnx {name}")
            yield "`monitor`", f"{rows:,}", f"{cost.seconds:.0f}", cost.megabytes


def wide():
    """5,000 rows in which one source drives every target."""
    source, *shocks = np.random.default_rng(0).standard_normal((33, 5000))
    targets = processes.autoregression(0.5 * np.roll(source, 1) + np.array(shocks), 0.6)
    table("targets", "horizon", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for count, horizon in ((1, 1), (1, 24), (32, 1), (32, 24)):
            columns = {f"y{number}": values for number, values in enumerate(targets[:count])}
            pd.DataFrame({"x": source} | columns).to_csv("t.csv", index=False)
            cost = command(f"fit t.csv --source x --target y* --horizon {horizon} --force")
            yield count, horizon, f"{cost.seconds:.0f}", cost.megabytes


if __name__ == "__main__":
    main(against_import, tables, wide)

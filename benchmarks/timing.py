"""Time and peak memory of whole commands.

Usage: python benchmarks/timing.py
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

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
    seconds: int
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
            round(time.perf_counter() - start), cpu_seconds, megabytes, output.read(1 << 16)
        )


def tables():
    table("command", "rows", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for rows in (10_000, 1_000_000):
            pair = processes.gated(rows, 0)
            pd.DataFrame({"x": pair.source[:, 0], "y": pair.target}).to_csv("t.csv", index=False)
            cost = command("fit t.csv --source x --target y --force")
            yield "`fit`", f"{rows:,}", cost.seconds, cost.megabytes
        data = Path("t.csv").read_text().splitlines(keepends=True)
        Path("part.csv").write_text("".join(data[:250_001]))
        for name, rows in (("part.csv", 250_000), ("t.csv", 1_000_000)):
            cost = command(f"monitor t/model.onnx {name}")
            yield "`monitor`", f"{rows:,}", cost.seconds, cost.megabytes


if __name__ == "__main__":
    main(tables)

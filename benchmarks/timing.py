"""Time and peak memory of whole commands.

Usage: python benchmarks/timing.py
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import pandas as pd
import processes
from markdown_table import main, table


def command(line):
    """Run `teb-deploy line`. Returns its seconds and peak megabytes."""
    start = time.perf_counter()
    program = Path(sys.executable).with_name("teb-deploy")
    child = subprocess.Popen([program, *line.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"`teb-deploy {line}` failed.")
    return round(time.perf_counter() - start), usage.ru_maxrss // 1024


def tables():
    table("command", "rows", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for rows in (10_000, 1_000_000):
            pair = processes.gated(rows, 0)
            pd.DataFrame({"x": pair.source[:, 0], "y": pair.target}).to_csv("t.csv", index=False)
            yield "`fit`", f"{rows:,}", *command("fit t.csv --source x --target y --force")
        data = Path("t.csv").read_text().splitlines(keepends=True)
        Path("part.csv").write_text("".join(data[:250_001]))
        for name, rows in (("part.csv", 250_000), ("t.csv", 1_000_000)):
            yield "`monitor`", f"{rows:,}", *command(f"monitor t/model.onnx {name}")


if __name__ == "__main__":
    main(tables)

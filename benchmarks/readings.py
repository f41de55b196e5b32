"""The time of a whole reading: a step with its band, `expected_gain`, `surprise` and alarm.

Usage: TEB_DATA=FOLDER TEB_TASKS=FOLDER python benchmarks/readings.py [steps] [interfaces] [spark]

The folders are those of `real_data.py` and `suite.py`. Models are fitted with default settings,
and kept in the folder TEB_MODELS if that is set. `spark` needs Java and the `spark` extra.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import main, table
from speed import FORMAT_1

import teb_deploy as teb
from teb_deploy.bench import contest
from teb_deploy.bench.timing import race

BAND = [0.05, 0.95]
SCRATCH = tempfile.TemporaryDirectory()
TASKS = {
    "Odet": ("TEB_DATA", "river_odet.csv", {"source": "Ptot", "target": "Qmmd"}),
    "`price_de`": (
        "TEB_TASKS",
        "data/price_de.csv",
        {"source": ["load_forecast", "renewables_forecast"], "target": "price", "horizon": 24},
    ),
    "dengue": ("TEB_TASKS", "data/dengue_san_juan.csv", {"source": "temp", "target": "cases"}),
}
LONG_RUN, FLEET, PIPED_ROWS = 100_000, 1024, 2000


@cache
def fitted(name):
    """The model's file, and the task's rows."""
    variable, file, options = TASKS[name]
    data = Path(os.environ[variable], file)
    folder = Path(os.environ.get("TEB_MODELS", SCRATCH.name), data.stem)
    if not folder.exists():
        teb.fit(data, **options, output=folder)
    return folder / "model.onnx", pd.read_csv(data)


def whole_reading(step, *rows):
    reading = step(*rows)
    return reading.quantile(BAND), reading.expected_gain, reading.surprise, reading.alarm


def steps():
    """p50s within one race, each over that of the format 1 file's bare step in ONNX Runtime."""
    kinds = [f"{kind}, {how}" for kind in ("whole", "bare") for how in ("compiled", "uncompiled")]
    table("model", *kinds, "format 1 step, µs")
    stored = teb.load(FORMAT_1)
    for name in TASKS:
        file, rows = fitted(name)
        models = teb.load(file, compile=True), teb.load(file)
        signals = models[0].schema.signals.values()
        ticks = [*zip(*(rows[[*each.names]].to_numpy(float) for each in signals), strict=True)]
        calls = [partial(whole_reading, teb.Monitor(model).step) for model in models]
        calls += [model.stream().step for model in models]
        contenders = {kind: (call, ticks) for kind, call in zip(kinds, calls, strict=True)}
        contenders["format 1"] = contest.enter(stored, 1, contest.ticks_for(stored.info, 1))
        p50 = {timing.contender: timing.p50_us for timing in race(contenders, 1, 1.0)}
        yield (
            name,
            *(f"{p50[kind] / p50['format 1']:.2f}" for kind in kinds),
            round(p50["format 1"]),
        )


def odet_rows(count):
    """The Odet's rows without their dates, repeated as often as it takes."""
    rows = fitted("Odet")[1][["Ptot", "Qmmd"]]
    return rows.iloc[np.arange(count) % len(rows)]


def by_run(compile):
    monitor = teb.Monitor(teb.load(fitted("Odet")[0], compile=compile))
    source, target = odet_rows(LONG_RUN).to_numpy().T
    start = time.process_time()
    whole_reading(monitor.run, source, target)
    return (time.process_time() - start) / LONG_RUN


def by_fleet(compile, ticks=50):
    fleet = teb.Monitor(teb.load(fitted("Odet")[0], compile=compile)).streams(FLEET)
    rows = odet_rows(FLEET + ticks).to_numpy()
    start = time.process_time()
    for tick in range(ticks):
        whole_reading(fleet.step, *rows[tick : tick + FLEET].T)
    return (time.process_time() - start) / ticks / FLEET


def monitor_command(data, compile):
    options = [f"--quantile={level}" for level in BAND] + ["--compile"] * compile
    line = [Path(sys.executable).with_name("teb-deploy"), "monitor", fitted("Odet")[0], data]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*line, *options], text=True, bufsize=1, **pipes)


def added_seconds_per_row(monitor_rows, count):
    """The command's CPU time for `count` rows, less that for a few, which is its start."""
    used = []
    for rows in (10, 10, count + 10):  # The first run may have to compile.
        monitor_rows(odet_rows(rows))
        used.append(os.times().children_user + os.times().children_system)
    few, many = np.diff(used)
    return (many - few) / count


def by_file(compile):
    def monitor_rows(rows):
        rows.to_csv(file := Path(SCRATCH.name, "rows.csv"), index=False)
        assert monitor_command(file, compile).communicate()[0].count("\n") == len(rows)

    return added_seconds_per_row(monitor_rows, LONG_RUN)


def by_pipe(compile):
    def monitor_rows(rows):
        header, *lines = rows.to_csv(index=False).splitlines(keepends=True)
        with monitor_command("-", compile) as process:
            process.stdin.write(header)
            for line in lines:  # Each waits for the last one's answer, as a live sensor's would.
                process.stdin.write(line)
                assert process.stdout.readline()

    return added_seconds_per_row(monitor_rows, PIPED_ROWS)


def interfaces():
    """CPU time for each of the Odet's rows."""
    table("through", "µs a row", "compiled")
    for name, seconds in {
        f"a fleet of {FLEET:,}": by_fleet,
        f"`Monitor.run` on {LONG_RUN:,} rows": by_run,
        f"`monitor` on a file of {LONG_RUN:,} rows": by_file,
        "`monitor` on a pipe, a row at a time": by_pipe,
    }.items():
        yield name, *(f"{seconds(compile) * 1e6:,.0f}" for compile in (False, True))


def spark():
    """Wall time for each row of a stored table, on one local worker that has been warmed up."""
    from pyspark.sql import SparkSession

    from teb_deploy.serve.spark import score

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
    settings |= {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "1"}
    table("keys", "rows of each", "µs a row")
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        for is_timed, keys, each in ((False, 2, 1000), (True, 2, 25_000), (True, 100, 100)):
            places = np.arange(keys * each)
            rows = odet_rows(len(places)).assign(id=places // each, step=places % each)
            frame, start = session.createDataFrame(rows), time.perf_counter()
            scored = score(frame, fitted("Odet")[0], key="id", time="step", quantiles=BAND)
            scored.write.format("noop").mode("overwrite").save()
            if is_timed:
                yield keys, f"{each:,}", f"{(time.perf_counter() - start) / len(rows) * 1e6:,.0f}"


if __name__ == "__main__":
    main(steps, interfaces, spark)

"""The alarms on real plants and meters, beside PCA and Hotelling's T² on the same rows,
and a live feed with bad lines.

Usage: TEB_DATA=FOLDER python benchmarks/alarms.py [SECTION]...

Every model has default settings. With TEB_MODELS=FOLDER, they are kept there for the next run.
docs/alarms.md credits the data.
"""

import io
import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.json
from markdown_table import main, table
from scipy import stats

import teb_deploy as teb

TENNESSEE_ONSET, SKAB_TRAINING_ROWS = 160, 400
FAULT_ROWS, RECOVERY_ROWS, IN_TIME = 72, 200, 24

BAD_LINES = (
    lambda line: line + b"x",  # text in a number
    lambda line: line.replace(b"open", b"ajar").replace(b"shut", b"ajar"),  # an unknown class
    lambda line: b"2000-13-45" + line[10:],  # a bad date
    lambda line: line[:7] + line[19:],  # a date that is cut short
    lambda line: line[:7],  # the start of a line
    lambda line: line[: len(line) // 2],  # half a line
    lambda line: line + line,  # two lines in one
    lambda line: b'"' + line,  # an opening quote
    lambda line: b"WARN lost the sensor, trying again",
    lambda line: b"\x00\xff\xfe\x81",
)

SCRATCH = tempfile.TemporaryDirectory()
MODELS = Path(os.environ.get("TEB_MODELS", SCRATCH.name))


def read(name, **options):
    return pd.read_csv(Path(os.environ["TEB_DATA"], name), **options)


def fitted(name, rows, **columns):
    folder = MODELS / name
    if not (folder / "model.onnx").exists():
        teb.fit(rows, **columns, output=folder)
    return teb.load(folder / "model.onnx")


def in_alarm(model, rows):
    return teb.Monitor(model).run(rows).alarm.astype(bool)


def pca(healthy):
    """T² and SPE of the components with 90% of the variance, at 99%, for three rows running."""
    mean, spread, rows = healthy.mean(), healthy.std(), len(healthy)
    variances, axes = np.linalg.eigh(healthy.corr())
    variances, axes = variances[::-1], axes[:, ::-1]
    kept = int(np.searchsorted(variances.cumsum() / variances.sum(), 0.9)) + 1

    def statistics(new):
        squares = (((new - mean) / spread).to_numpy() @ axes) ** 2
        return (squares[:, :kept] / variances[:kept]).sum(1), squares[:, kept:].sum(1)

    errors, error_limit = statistics(healthy)[1], np.inf
    if errors.any():  # Box's approximation: a scaled χ² with the errors' mean and variance.
        freedom = 2 * errors.mean() ** 2 / errors.var()
        error_limit = errors.mean() / freedom * stats.chi2.ppf(0.99, freedom)
    limits = hotelling_limit(0.99, kept, rows), error_limit

    def alarms(new):
        is_over = np.any([s > limit for s, limit in zip(statistics(new), limits, strict=True)], 0)
        return pd.Series(is_over).rolling(3).sum().to_numpy() == 3

    return alarms


def hotelling(healthy):
    """T² of all the columns, as a median of five rows, at 99.9%."""
    mean, precision = healthy.mean(), np.linalg.inv(healthy.cov())
    limit = hotelling_limit(0.999, healthy.shape[1], len(healthy))

    def alarms(new):
        centred = (new - mean).to_numpy()
        statistic = pd.Series((centred @ precision * centred).sum(1))
        return statistic.rolling(5).median().to_numpy() > limit

    return alarms


def hotelling_limit(level, columns, rows):
    factor = columns * (rows - 1) * (rows + 1) / (rows * (rows - columns))
    return factor * stats.f.ppf(level, columns, rows - columns)


def detectors(model, healthy):
    """By name, a function from rows to a mask of those in alarm."""
    numbers = list(healthy.select_dtypes("number"))
    rivals = {"PCA": pca(healthy[numbers]), "T²": hotelling(healthy[numbers])}
    ours = {"teb-deploy": lambda rows: in_alarm(model, rows)}
    return ours | {name: lambda rows, f=f: f(rows[numbers]) for name, f in rivals.items()}


def percent(mask):
    return f"{np.mean(mask):.2%}"


def tennessee():
    """A fault is held if at least half of its rows are in alarm."""
    healthy = read("tennessee/normal_train.csv")
    model = fitted("tennessee", healthy, source="XMV*", target="XMEAS*")
    faults = [read(f"tennessee/fault_{number:02}.csv") for number in range(1, 11)]
    table("", "held", "median delay", "delay for faults 1 to 10", "healthy rows in alarm")
    for name, alarms in detectors(model, healthy).items():
        before, after = np.hsplit(np.array([*map(alarms, faults)]), [TENNESSEE_ONSET])
        is_held, delays = after.mean(1) >= 0.5, after.argmax(1)
        each = (str(delay) if held else "–" for delay, held in zip(delays, is_held, strict=True))
        false = np.append(before, alarms(read("tennessee/normal_test.csv")))
        yield name, is_held.sum(), f"{np.median(delays[is_held]):g}", " ".join(each), percent(false)
    readings = teb.Monitor(model).run(faults[5]).take(slice(TENNESSEE_ONSET, None))
    is_named = np.array(["XMEAS1" in columns for columns in readings.alarm_columns])
    print(f"\nFault 6 names XMEAS1 after {is_named.argmax()} rows, on {percent(is_named)}.")


def skab():
    """A fault is caught if at least half of its rows are in alarm, and noticed if any is."""
    masks, is_fault, is_before = {}, [], []
    for run in range(8):
        rows = read(f"skab/valve1_{run}.csv", sep=";", parse_dates=["datetime"])
        labels = rows.pop("anomaly").to_numpy(bool)[SKAB_TRAINING_ROWS:]
        rows = rows.drop(columns="changepoint")
        healthy, sources = rows[:SKAB_TRAINING_ROWS], ["Current", "Voltage"]
        targets = [name for name in rows.columns[1:] if name not in sources]
        model = fitted(f"skab-{run}", healthy, source=sources, target=targets)
        is_fault.append(labels)
        is_before.append(~labels.cumsum().astype(bool))
        for name, alarms in detectors(model, healthy).items():
            masks.setdefault(name, []).append(alarms(rows)[SKAB_TRAINING_ROWS:])
    table("", "caught", "noticed", "in alarm before the fault", "of all healthy rows", "F1")
    for name, by_run in masks.items():
        shares = np.array([mask[own].mean() for mask, own in zip(by_run, is_fault, strict=True)])
        raised, fault, before = map(np.concatenate, (by_run, is_fault, is_before))
        f1 = f"{2 * (raised & fault).sum() / (raised.sum() + fault.sum()):.2f}"
        false = percent(raised[before]), percent(raised[~fault])
        yield name, (shares >= 0.5).sum(), (shares > 0).sum(), *false, f1


def meters():
    """Each fault is tried once a month. It has cleared if its alarm ends within 200 rows of it."""
    rows = read("victoria_load.csv", parse_dates=["Time"]).drop(columns="Holiday")
    healthy, later = (rows[rows.Time.dt.year == year] for year in (2012, 2013))
    columns = {"source": "Temperature", "target": "Demand"}
    found = detectors(fitted("load", healthy, **columns), healthy)
    with_calendar = fitted("load-calendar", healthy, **columns, calendar=True)
    found = {"teb-deploy, calendar": lambda rows: in_alarm(with_calendar, rows)} | found
    faults = {"zeroed": lambda x: 0 * x, "doubled": lambda x: 2 * x, "frozen": lambda x: x.iloc[0]}
    headings = (f"{fault}: caught, longest delay, cleared" for fault in faults)
    table("", "2013 in alarm", *headings)
    for name, alarms in found.items():
        tried = (meter_fault(alarms, later, fault) for fault in faults.values())
        yield name, percent(alarms(later)), *tried


def meter_fault(alarms, rows, fault):
    """The starts are a month and an hour apart, so that they fall at different times of day."""
    delays, cleared = [], 0
    starts = range(RECOVERY_ROWS, len(rows) - FAULT_ROWS - RECOVERY_ROWS, 30 * 24 + 1)
    for start in starts:
        part = rows.iloc[start - RECOVERY_ROWS : start + FAULT_ROWS + RECOVERY_ROWS].copy()
        faulty = part.index[RECOVERY_ROWS:-RECOVERY_ROWS]
        part.loc[faulty, "Demand"] = fault(part.Demand[faulty])
        _, during, after = np.split(alarms(part), [RECOVERY_ROWS, -RECOVERY_ROWS])
        if during[:IN_TIME].any():
            delays.append(during.argmax())
            cleared += not after.all()
    return f"{len(delays)} of {len(starts)}, {max(delays, default='–')}, {cleared}"


def river():
    rows = read("river_odet.csv", parse_dates=["Date"])[["Date", "Ptot", "Qmmd"]]
    healthy, later = rows[rows.Date < "2015"], rows[rows.Date >= "2015"]
    model = fitted("odet", healthy, source="Ptot", target="Qmmd")
    table("", "2015 to 2018 in alarm", "episodes")
    for name, alarms in detectors(model, healthy).items():
        mask = alarms(later)
        yield name, percent(mask), (np.diff(mask.astype(int), prepend=0) > 0).sum()


def feed():
    """A million lines through `monitor -`, 1% of them bad, against the same lines clean."""
    rng, rows = np.random.default_rng(0), 1_000_000
    rain, noise = rng.standard_normal((2, rows))
    valve = rng.integers(2, size=rows)
    columns = {"rain": rain, "valve": np.array(["shut", "open"])[valve]}
    frame = pd.DataFrame(columns | {"flow": np.roll(rain + valve, 1) + noise})
    frame.insert(0, "time", pd.date_range("2000", periods=rows, freq="min"))
    history = fitted("feed", frame[:2000], source="rain,valve", target="flow").schema.history
    header, *clean = frame.to_csv(index=False, float_format="%.4f").encode().splitlines()
    is_bad, dirty = np.zeros(rows, bool), clean.copy()
    is_bad[rng.choice(rows, rows // 100, replace=False)] = True
    for row, spoil in zip(np.flatnonzero(is_bad), cycle(BAD_LINES)):
        dirty[row] = spoil(clean[row])
    (expected, clean_seconds), (answers, seconds) = (
        piped(MODELS / "feed", [header, *lines]) for lines in (clean, dirty)
    )
    is_whole = np.convolve(is_bad, np.ones(history + 1))[:rows] == 0
    scores = ["step", "prediction", "scale", "baseline", "expected_gain", "surprise", "kl", "gain"]
    ours, theirs = (each[scores][is_whole].to_numpy(float) for each in (answers, expected))
    is_same = np.isclose(ours, theirs, rtol=1e-4, atol=1e-4, equal_nan=True).all(1)
    table(
        "lines",
        "answers",
        "bad",
        "errors on them",
        "elsewhere",
        "whole windows",
        "as clean",
        "time",
    )
    has_error = answers.error.notna().to_numpy()
    counts = is_bad, has_error[is_bad], has_error[~is_bad], is_whole, is_same
    figures = (f"{count:,}" for count in (rows, len(answers), *map(np.sum, counts)))
    yield *figures, f"{seconds:.0f} s of CPU, against {clean_seconds:.0f} s"


def piped(model, lines):
    command = [sys.executable, "-c", "from teb_deploy.cli import main; main()", "monitor"]
    before = os.times()
    printed = subprocess.check_output([*command, model, "-"], input=b"\n".join(lines) + b"\n")
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])
    answers = pyarrow.json.read_json(io.BytesIO(printed)).drop(["alarm_columns", "alarms"])
    return answers.to_pandas(), seconds


if __name__ == "__main__":
    main(tennessee, skab, meters, river, feed)

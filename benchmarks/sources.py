"""Telling several sources apart, with default settings.

Usage: TEB_DATA=FOLDER TEB_TASKS=FOLDER python benchmarks/sources.py [SECTION ...]
"""

import io
import os
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import alarms
import numpy as np
import pandas as pd
from markdown_table import main, table
from processes import autoregression

import teb_deploy as teb

NAMES = ["a", "b", "c", "idle"]
WEIGHTS, DELAYS = (1.0, -1.5, 0.8), (1, 2, 3)
ROWS, CUT_AT = 3000, 600


def fit(rows, source, target, **options):
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
        result = teb.fit(rows, source=source, target=target, output=scratch, **options)
        return result, teb.load(result.model) if result.is_exported else None


def pulses(rng, rows):
    return (rng.random((rows, 4)) < 0.08) * rng.uniform(1, 3, (rows, 4))


def bursts(rng, rows):
    """Noise that is switched on for twenty rows at a time."""
    is_on = (rng.random((rows // 20, 4)) < 0.15).repeat(20, 0)
    return is_on * rng.normal(0, 2, (rows, 4))


def white(rng, rows):
    return rng.standard_normal((rows, 4))


def smooth(rng, rows):
    return autoregression(0.44 * rng.standard_normal((4, rows)), 0.9).T


def four_sources(make, rows, seed, cut=None):
    """The rows, and the effects of the three sources that act. One may end at `CUT_AT`."""
    rng = np.random.default_rng(seed)
    sources = make(rng, rows)
    acting = zip(WEIGHTS, sources.T, DELAYS, strict=False)
    effects = np.column_stack([weight * np.roll(x, delay) for weight, x, delay in acting])
    if cut is not None:
        effects[CUT_AT:, cut] = 0
    target = autoregression(effects.sum(1) + 0.3 * rng.standard_normal(rows), 0.5)
    return pd.DataFrame(sources, columns=NAMES).assign(y=target), effects


def which():
    """Three models of each kind. Each of their three links is cut in a later stream."""
    headings = "informing source is highest", "right verdicts and delays", "cuts found"
    table("sources", *headings, "median rows to find", "`link_lost` names it alone")
    for make in (pulses, bursts, white, smooth):
        highest, right, delays, alone = [], 0, [], []
        for seed in range(100, 103):
            result, model = fit(four_sources(make, ROWS, seed)[0], NAMES, "y")
            right += [each.delay for each in result.by_source.values()] == [*DELAYS, None] and (
                result.by_source["idle"].verdict != "transfer"
            )
            rows, effects = four_sources(make, 2000, seed + 10)
            lone = 5 + np.flatnonzero(np.count_nonzero(effects[5:], 1) == 1)
            scores = model.run(rows).expected_gain_by_source[lone - 1]
            highest += [*(scores.argmax(1) == abs(effects[lone]).argmax(1))]
            for cut in range(3):
                readings = teb.Monitor(model).run(four_sources(make, 1200, seed + 20, cut)[0])
                lost = [each.get("link_lost") for each in readings.alarms[CUT_AT:]]
                alone += [columns == (NAMES[cut],) for columns in lost if columns]
                delays += np.flatnonzero([*map(bool, lost)])[:1].tolist()
        shares = (f"{np.mean(each):.1%}" if each else "–" for each in (highest, alone))
        figures = f"{right} of 3", f"{len(delays)} of 9", f"{np.median(delays):g}"
        yield make.__name__, next(shares), *figures, next(shares)


def idle():
    """A source that tells nothing more than a true one, with which it goes together."""
    cases = {
        "a noisy copy": lambda x, noise: (x, x + 0.4 * noise),
        "a noisy copy of a smooth source": lambda x, noise: (
            (slow := autoregression(0.44 * x, 0.9)),
            slow + 0.3 * noise,
        ),
        "a late copy": lambda x, noise: (x, np.roll(x, 1) + 0.3 * noise),
        "the size of a source that acts by its size": lambda x, noise: (x, abs(x) + 0.3 * noise),
    }
    table("the idle source is", "runs", "`transfer`", "its mean figure", "true source found")
    for name, make in cases.items():
        runs = []
        for seed, rows in enumerate(np.resize((365, 1000, 3000), 15)):
            x, noise, shocks = np.random.default_rng(seed).standard_normal((3, rows))
            true, other = make(x, noise)
            drive = 1.5 * abs(true) if "size" in name else true
            target = autoregression(np.roll(drive, 1) + shocks, 0.5)
            frame = pd.DataFrame({"true": true, "idle": other, "y": target})
            runs.append(fit(frame, "true,idle", "y", export=False)[0].by_source)
        false, found = (sum(run[n].verdict == "transfer" for run in runs) for n in ("idle", "true"))
        yield name, len(runs), false, np.mean([run["idle"].transfer_entropy for run in runs]), found


def danube():
    """Kempten is upstream of Dillingen. Lenggries is on a river that joins further down."""
    rows = pd.read_csv(Path(os.environ["TEB_TASKS"], "data/river_danube.csv"))

    table("source", "nats", "95% interval", "verdict", "delay")
    for name, each in fit(rows, "kempten,lenggries", "dillingen", export=False)[
        0
    ].by_source.items():
        interval = "{:z.3f} to {:z.3f}".format(*each.interval)
        yield name, each.transfer_entropy, interval, each.verdict, each.delay or "–"


def tennessee():
    """Whether an alarm in force has the control that answers the fault among its first three."""
    healthy = alarms.read("tennessee/normal_train.csv")
    model = alarms.fitted("tennessee", healthy, source="XMV*", target="XMEAS*")
    table("fault", "control", "first named after", "share of the faulty rows")
    for fault, control in {1: "XMV3", 4: "XMV10", 6: "XMV3", 7: "XMV4"}.items():
        readings = teb.Monitor(model).run(alarms.read(f"tennessee/fault_{fault:02}.csv"))
        in_force = readings.alarms[alarms.TENNESSEE_ONSET :]
        named = np.array([any(control in own[:3] for own in each.values()) for each in in_force])
        yield fault, control, named.argmax(), alarms.percent(named)


if __name__ == "__main__":
    main(which, idle, danube, tennessee)

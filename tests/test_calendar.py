"""Which cycles a calendar has, and that a model uses them."""

import numpy as np
import pandas as pd
import pytest

import teb_deploy as teb
from teb_deploy.data.calendar import cycles_of
from teb_deploy.data.table.reading import read_recording


def dated(rows, step):
    x, y = np.random.default_rng(0).standard_normal((2, rows))
    return pd.DataFrame(
        {"time": pd.date_range("2021-01-04", periods=rows, freq=step), "x": x, "y": y}
    )


def cycles(table):
    return {c.name: c.harmonics for c in cycles_of(read_recording(table, target=["y"]))}


@pytest.mark.parametrize(
    ("rows", "step", "highest"),
    [
        (72, "h", {"day": 6}),
        (500, "h", {"day": 6, "week": 20}),
        (1500, "6h", {"day": 2, "week": 13}),
        (3000, "6h", {"day": 2, "week": 13, "year": 2}),
        (100, "D", {"week": 3}),
        (600, "B", {"week": 3, "year": 2}),
        (60, "MS", {"year": 2}),
    ],
)
def test_a_cycle_needs_rows_that_are_fine_and_long_enough(rows, step, highest):
    found = cycles(dated(rows, step))
    assert {name: max(harmonics) for name, harmonics in found.items()} == highest
    assert all(harmonic % 7 for harmonic in found.get("week", ()))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (dated(300, "s"), "too few or too far apart"),
        (dated(50, "YS"), "too few or too far apart"),
        (dated(300, "h").drop(columns="time"), "needs a column of dates"),
    ],
)
def test_rows_that_show_no_cycle_are_refused(table, cause):
    with pytest.raises(teb.TebError, match=cause):
        cycles(table)


def test_a_source_that_only_tells_the_weekday_adds_nothing_to_a_calendar(tmp_path):
    table = dated(330, "D")
    table["y"] += 6 * (table.time.dt.day_of_week == 5)
    table["x"] += 6 * (table.time.dt.day_of_week == 4)
    settings = {"history": 1, "beta": 10, "export": False, "output": tmp_path}
    result = teb.fit(table, source="x", target="y", calendar=True, **settings)
    assert result.verdict != "transfer"
    assert result.rmse["baseline"] < 1.25

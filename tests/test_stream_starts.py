"""A model forecasts before its window is full, and that must raise no alarm."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import teb_deploy as teb

STARTS = range(1500, 2000, 10)


@pytest.fixture(scope="module")
def rows():
    """Hourly rows with a strong season, which a stream cannot know on its first day."""
    x, noise = np.random.default_rng(0).standard_normal((2, 2600))
    season = np.resize(np.random.default_rng(1).normal(0, 3, 24), len(x))
    time = pd.date_range("2024-01-01", periods=len(x), freq="h")
    return pd.DataFrame({"time": time, "x": x, "y": season + 0.8 * np.roll(x, 1) + 0.5 * noise})


@pytest.fixture(scope="module")
def model(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starts")
    return teb.load(teb.fit(rows[:1500], source="x", target="y", output=folder).model)


@pytest.fixture(scope="module")
def unlinked(rows):
    """The rows after training, with the source of other days."""
    return rows[1500:].assign(x=rows.x[:1100].to_numpy())


def test_a_healthy_stream_is_quiet_wherever_in_the_season_it_starts(model, rows):
    assert not [at for at in STARTS if any(teb.Monitor(model).run(rows[at : at + 100]).alarm)]


@pytest.mark.parametrize("rows_before", [50, 500], ids=["row by row", "in lanes"])
def test_it_is_quiet_after_a_break_too(model, rows, rows_before):
    for at in STARTS[::2]:
        around = pd.concat([rows[at - 100 - rows_before : at - 100], rows[at : at + 100]])
        readings = teb.Monitor(model).run(around)
        assert not readings.ready[rows_before], "The pause must be long enough to break the stream."
        assert not any(readings.alarm[rows_before:]), at


def test_a_link_that_is_broken_from_the_start_is_found_once_the_window_is_full(model, unlinked):
    alarms = teb.Monitor(model).run(unlinked).alarms
    first_row = min(row for row, each in enumerate(alarms) if "link_lost" in each)
    assert 0 < first_row - model.info.thresholds.start_rows < 50


def test_a_run_in_parts_does_not_start_anew_with_each(model, unlinked):
    whole, monitor = teb.Monitor(model).run(unlinked), teb.Monitor(model)
    assert whole.alarm[100] == whole.alarm[600] == "link_lost"
    parts = (monitor.run(unlinked[start:stop]) for start, stop in pairwise([0, 20, 75, 600, 1100]))
    assert [each for part in parts for each in part.alarms] == list(whole.alarms)


def trials(count, seed, is_linked=True):
    x, unseen, noise = np.random.default_rng(seed).standard_normal((3, count * 14))
    y = np.roll(x if is_linked else unseen, 1) + 0.3 * noise
    return pd.DataFrame({"trial": np.arange(count).repeat(14), "x": x, "y": y})


def test_short_trials_keep_their_alarms(tmp_path):
    model = teb.fit(trials(150, 0), source="x", target="y", by="trial", output=tmp_path).model

    def share_in_alarm(rows):
        by_trial = (teb.Monitor(model).run(own[["x", "y"]]) for _, own in rows.groupby("trial"))
        return np.mean([any(readings.alarm) for readings in by_trial])

    assert share_in_alarm(trials(30, 1)) < 0.1
    assert share_in_alarm(trials(30, 2, is_linked=False)) > 0.7

"""Sources that were filled in with later values, and true ramps that only look like them."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import teb_deploy as teb
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.loading import read_table

ROWS = 3000
TIME = np.arange(ROWS)


def wandering(drive, memory=0.8):
    return lfilter([1], [1, -memory], drive)


def sample_times(rng):
    """By the way of sampling, the times at which a column was measured."""
    gaps = np.convolve(rng.random(ROWS) < 0.02, np.ones(6), "same") > 0
    return {
        "every 6": TIME[::6],
        "every 2": TIME[::2],
        "every 48": TIME[::48],
        "uneven": TIME[rng.random(ROWS) < 0.2],
        "gaps": TIME[~gaps],
        "single gaps": TIME[rng.random(ROWS) > 0.1],
        "between rows": np.cumsum(rng.uniform(4, 8, ROWS // 6)),
    }


def interpolated(values, times):
    """Between two rows, a process has the value of the earlier."""
    times = times[times < ROWS]
    return np.interp(TIME, times, values[times.astype(int)])


def true_ramps(rng):
    level = wandering(rng.standard_normal(ROWS))
    smooth = wandering(wandering(wandering(rng.standard_normal(ROWS), 0.97), 0.97), 0.97)
    smooth /= smooth.std()
    settings = np.repeat(rng.uniform(20, 80, ROWS // 50), 50)
    corners = np.cumsum(rng.uniform(10, 40, 2 * (ROWS // 50)))
    is_on = np.repeat(rng.random(ROWS // 10) < 0.4, 10)

    def limited(command, rate):
        position = [command[0]]
        for wanted in command[1:]:
            position.append(position[-1] + np.clip(wanted - position[-1], -rate, rate))
        return np.array(position)

    return {
        "set point at a fixed rate": limited(settings, 1.7),
        "set point in a fixed time": pd.Series(settings).rolling(10, min_periods=1).mean(),
        "set point at any rate": np.interp(TIME, corners, np.repeat(settings[::50], 2)),
        "slow actuator": limited(level, 0.3),
        "counter": np.cumsum(np.repeat(rng.uniform(0, 5, ROWS // 10), 10)),
        "tank": np.cumsum(np.where(is_on, 0.731, -0.487)),
        "hour": TIME % 24,
        "seconds": 1.7e9 + 60.0 * TIME,
        "triangle": abs(TIME % 40 - 20) * 0.37,
        "sine": np.sin(TIME / 30),
        "smooth": smooth,
        "smooth in sixteenths": (smooth * 1000).round() / 16,
        "coarse sensor": (smooth * 20 + rng.normal(0, 0.3, ROWS)).round() * 0.327,
        "noise": level,
        "held": np.repeat(level[::6], 6),
        "rain": np.maximum(level - 1, 0),
        "recession": wandering(rng.exponential(1, ROWS) * (rng.random(ROWS) < 0.05), 0.95),
    }


def read(source, **keywords):
    table = pd.DataFrame({"x": source, "y": np.sin(TIME), "site": TIME // 1000})
    return read_table(Selection.of(table, "x", "y", None, None, {"time": 0, **keywords}))


ROUNDINGS = {
    "none": lambda values: values,
    "3 decimals": lambda values: values.round(3),
    "5 digits": lambda values: np.array([float(f"{value:.5g}") for value in values]),
    "float32": lambda values: values.astype(np.float32),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("way", sample_times(np.random.default_rng(0)))
def test_no_value_is_left_that_came_from_a_later_row(way, rounding, capsys):
    rng = np.random.default_rng(0)
    truth, times = wandering(rng.standard_normal(ROWS)), sample_times(rng)[way]
    filled = ROUNDINGS[rounding](interpolated(truth, times))
    known = read(filled).values["source"][:, 0]
    assert "Column 'x' was interpolated" in capsys.readouterr().err
    assert np.isnan(known).any() == ("gaps" in way)

    # A value is safe once the sample at the end of its line has been taken.
    safe_from = np.append(times, ROWS)[np.searchsorted(times, TIME)]
    first_safe = pd.Series(safe_from).groupby(filled.astype(float)).min()
    rows = TIME[np.isfinite(known)]
    assert np.mean(first_safe[known[rows]].to_numpy() > rows) < (
        0.03 if way == "between rows" else 0.01
    )
    assert len(np.unique(known[rows])) > 0.6 * len(times)


def test_even_samples_are_found_though_rounding_hides_most_bends():
    truth = 15 + wandering(wandering(np.random.default_rng(0).normal(0, 0.05, ROWS), 0.9), 0.9)
    recording = read(interpolated(truth, TIME[::4]).round(1))
    held = np.repeat(truth[::4].round(1), 4)
    np.testing.assert_array_equal(recording.values["source"][:, 0], held)
    assert recording.layout.source.columns[0].hold == 3


@pytest.mark.parametrize("decimals", [1, 2, 3, 12])
def test_true_ramps_stay_as_they_are(decimals, capsys):
    for name, values in true_ramps(np.random.default_rng(decimals)).items():
        read(np.round(values, decimals))
        assert "interpolated" not in capsys.readouterr().err, name


def test_a_gap_in_a_dry_spell_does_not_announce_the_rain():
    rng = np.random.default_rng(0)
    rain = np.maximum(wandering(rng.standard_normal(ROWS)), 0)
    known = read(interpolated(rain, sample_times(rng)["gaps"])).values["source"][:, 0]
    was_dry = (known[:-2] == 0) & (known[1:-1] == 0)
    assert np.isnan(known).any() and not np.isnan(known[2:][was_dry]).any()


def test_nothing_is_held_into_another_series_or_through_a_blank():
    filled = interpolated(np.random.default_rng(0).standard_normal(ROWS), TIME[::6])
    filled[100:110] = np.nan
    known = read(filled, by="site").values["source"][:, 0]
    np.testing.assert_array_equal(np.isnan(known), np.isnan(filled))
    assert known[1000] == filled[1000]


@pytest.mark.parametrize("keywords", [{"missing": "none"}, {"ahead": "x"}])
def test_the_user_can_keep_the_values(keywords):
    filled = interpolated(np.random.default_rng(0).standard_normal(ROWS), TIME[::6])
    np.testing.assert_array_equal(read(filled, **keywords).values["source"][:, 0], filled)


def pair(seed, way, driver):
    """A table in which the column `driver` drives the other, and x was then interpolated."""
    rng = np.random.default_rng(seed)
    cause = wandering(rng.standard_normal(ROWS))
    effect = wandering(0.5 * np.roll(cause, 1) + rng.standard_normal(ROWS), 0.5)
    x, y = (cause, effect) if driver == "x" else (effect, cause)
    return pd.DataFrame({"x": interpolated(x, sample_times(rng)[way]), "y": y}).round(3)


def test_a_source_that_the_target_drives_is_no_transfer(tmp_path, capsys):
    result = teb.fit(pair(0, "every 6", "y"), source="x", target="y", prior="new", output=tmp_path)
    assert result.verdict != "transfer"
    assert "Column 'x' was interpolated" in capsys.readouterr().err
    assert teb.evaluate(result.model, pair(1, "every 6", "y")).verdict != "transfer"
    assert "Column 'x' was interpolated" in capsys.readouterr().err


def test_a_backtest_forecasts_from_the_samples_alone():
    table = pair(0, "every 6", "x")[:1501]
    samples = table.assign(x=table.x.where(table.index % 6 == 0).ffill())
    options = {"source": "x", "target": "y", "prior": "new", "initial": 1003, "refit_every": 500}
    filled, held = (teb.backtest(each, **options) for each in (table, samples))
    assert filled.rmse["model"] == pytest.approx(held.rmse["model"])


@pytest.mark.parametrize("way", ["uneven", "gaps"])
def test_a_scan_finds_the_true_source_alone(way):
    table = pair(0, way, "x")
    echo = np.roll(table.y, 1) + np.random.default_rng(1).standard_normal(ROWS)
    table["echo"] = interpolated(echo, TIME[::6])
    verdicts = {each.source: each.verdict for each in teb.scan(table, target="y").ranking}
    assert verdicts["x"] == "transfer" != verdicts["echo"]

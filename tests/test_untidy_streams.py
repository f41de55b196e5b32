"""Streams that nobody cleans: with blanks, growth, wild values and unfamiliar rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import teb_deploy as teb
from teb_deploy.nn.table.output import Output, Placed
from teb_deploy.nn.table.tracking import Trackers
from teb_deploy.schema import Column, Schema, Signal


def fitted(rows, folder, **options):
    return teb.fit(rows, source="x", target="y", output=folder, **options)


def linear(rows, seed, lag=1):
    x, noise = np.random.default_rng(seed).standard_normal((2, rows))
    return pd.DataFrame({"x": x, "y": lfilter([1], [1, -0.5], np.roll(x, lag) + noise)})


def river(days, seed):
    rng = np.random.default_rng(seed)
    rain = (rng.exponential(6, days) * (rng.random(days) < 0.45)).round(1)
    flow = lfilter([0, 0.06], [1, -0.85], rain) * np.exp(0.03 * rng.standard_normal(days))
    return pd.DataFrame({"x": rain, "y": 0.2 + flow**1.3})


def with_blanks(rows, share, seed=0):
    return rows.mask(np.random.default_rng(seed).random(rows.shape) < share)


def band_of(readings, lead=1):
    return readings.quantile([0.05, 0.95])[:, :, lead - 1, 0]


def share_in_band(readings, rows, lead=1, start=10):
    low, high = band_of(readings, lead)[:, start:-lead]
    outcomes = rows.y.to_numpy()[start + lead :]
    return np.mean((low <= outcomes) & (outcomes <= high))


def alarms_of(readings):
    """By row, for those that have one."""
    named = enumerate(zip(readings.alarm, readings.alarm_columns, strict=True))
    return {row: alarm for row, alarm in named if alarm[0]}


@pytest.fixture(scope="module")
def linear_file(tmp_path_factory):
    return fitted(linear(1500, 0), tmp_path_factory.mktemp("linear"), horizon=3).model


@pytest.fixture(scope="module")
def linear_model(linear_file):
    return teb.load(linear_file)


@pytest.fixture(scope="module")
def river_model(tmp_path_factory):
    model = teb.load(fitted(river(2500, 0), tmp_path_factory.mktemp("river")).model)
    assert model.schema.target.columns[0].kind == "positive"
    return model


def test_a_distant_link_is_found_among_scattered_blanks(tmp_path):
    result = fitted(with_blanks(linear(3000, 1, lag=6), 0.12), tmp_path, export=False)
    # The link is ½·ln 2, less what the blank sources take.
    assert result.verdict == "transfer" and 0.24 < result.transfer_entropy < 0.35


def test_blanks_that_both_columns_share_are_no_link(tmp_path):
    rows = linear(1200, 2).assign(x=np.random.default_rng(3).standard_normal(1200))
    starts = np.random.default_rng(4).random(1200) < 0.03
    rows[np.convolve(starts, np.ones(4))[:1200] > 0] = np.nan
    assert fitted(rows, tmp_path, export=False).verdict != "transfer"


def test_an_echo_that_reveals_the_targets_blanks_is_no_link(tmp_path):
    rows = linear(2000, 20).assign(y=lambda rows: lfilter([1], [1, -0.9], rows.x))
    rows["x"] = rows.y + 0.1 * np.random.default_rng(21).standard_normal(2000)
    result = fitted(rows.assign(y=with_blanks(rows.y, 0.15)), tmp_path, export=False)
    assert result.transfer_entropy > 0.02 and result.verdict != "transfer"


def test_a_blank_widens_the_band_and_is_not_held_against_the_link(linear_model):
    rows = linear(3000, 5)
    gappy = rows.assign(x=with_blanks(rows.x, 0.3))
    whole, readings = (teb.Monitor(linear_model).run(each) for each in (rows, gappy))
    is_blank = gappy.x.isna().to_numpy() & readings.ready
    assert readings.ready[10:].all() and "link_lost" not in readings.alarm
    assert np.mean(readings.scale[is_blank, 0] / whole.scale[is_blank, 0]) > 1.25
    assert share_in_band(readings, rows) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("rate", "week"),
    [(0.003, [1]), (-0.003, [1]), (0.0005, [1]), (0.002, [1, 1, 1, 1, 1, 2.5, 0.2])],
)
def test_a_target_that_grows_or_shrinks_keeps_its_link_and_its_band(rate, week, tmp_path):
    x, noise = np.random.default_rng(6).standard_normal((2, 2000))
    wobble = lfilter([1], [1, -0.5], 0.04 * np.roll(x, 1) + 0.02 * noise)
    level = 5000 * np.resize(week, 2000) * np.exp(rate * np.arange(2000))
    rows = pd.DataFrame({"x": x, "y": level * np.exp(wobble)})
    result, later = fitted(rows[:1200], tmp_path), rows[1200:]
    readings = teb.Monitor(result.model).run(later)
    if (
        len(week) == 1
    ):  # A model must estimate a week from its last few, which leaves it more noise.
        assert result.transfer_entropy == pytest.approx(np.log(5) / 2, abs=0.1)
    assert np.nanmean(readings.gain) == pytest.approx(result.transfer_entropy, abs=0.15)
    assert share_in_band(readings, later) == pytest.approx(0.9, abs=0.04)
    assert not alarms_of(readings)
    spiked = later.assign(y=later.y * np.where(np.arange(800) == 700, 100, 1))
    assert alarms_of(teb.Monitor(result.model).run(spiked)) == {700: ("unusual", ("y",))}


def test_the_forecast_falls_back_on_the_prior_where_the_stages_fail(linear_model):
    rows = linear(800, 7)
    rows["y"] += 0.05 * np.arange(800)  # The trained stages go on pulling it back to its old mean.
    steps, outcomes = linear_model.run(rows), rows.y.to_numpy()[401:, None, None]
    steps = steps.take(slice(400, -1))
    final, own = (each.distribution.quantile(0.5)[:, :1] for each in (steps, steps.by_stages()))
    persistence = abs(np.diff(rows.y)).mean()
    assert abs(final - outcomes).mean() < 1.1 * persistence < abs(own - outcomes).mean() / 2


def test_a_blend_does_not_hide_a_broken_link(linear_model):
    rows = linear(900, 8)
    rows.loc[300:, "x"] = np.random.default_rng(9).standard_normal(600)
    readings = teb.Monitor(linear_model).run(rows)
    assert set(readings.alarm[360:]) == {"link_lost"} and readings.gain[500:].mean() < -0.3
    # The forecast has long stopped following the source, which used to move it by 0.8.
    assert abs(readings.prediction - readings.baseline)[600:, 0].mean() < 0.35


def test_nothing_of_the_source_reaches_the_baseline(linear_model):
    rows = with_blanks(linear(600, 10), 0.03)
    other = rows.assign(x=with_blanks(linear(600, 11).x, 0.1, seed=1))
    other.loc[300, "x"], other.loc[100:160, "x"] = 1e4, np.nan
    one, another = (linear_model.run(each).take(slice(5, None)) for each in (rows, other))
    one, another = one.take(another.ready), another.take(another.ready)
    np.testing.assert_array_equal(one.parameters[:, 1], another.parameters[:, 1])
    assert len(one.kl) > 500 and not np.allclose(one.prediction, another.prediction)


@pytest.mark.parametrize("noise", [0.5, 2.5])
def test_the_band_holds_its_level_at_every_lead_when_the_noise_changes(linear_model, noise):
    x, errors = np.random.default_rng(12).standard_normal((2, 2500))
    rows = pd.DataFrame({"x": x, "y": lfilter([1], [1, -0.5], np.roll(x, 1) + noise * errors)})
    steps = linear_model.run(rows)
    # The tracker keeps some belief in the trained spread, which leaves a band 13% too wide where
    # the noise has halved. Such a band holds 94%, and an untracked one would hold all.
    for lead in (1, 3):
        assert 0.865 < share_in_band(steps, rows, lead, start=200) < 0.955


def test_a_lasting_fault_stays_in_alarm_while_the_forecast_adapts(linear_model):
    rows = linear(1500, 13)
    rows.loc[300:, "y"] += 5
    readings = teb.Monitor(linear_model).run(rows)
    assert set(readings.alarm[330:]) == {"unusual"}
    assert share_in_band(readings, rows, start=600) > 0.85


@pytest.mark.parametrize("value", [60, -500, 1e7])
def test_a_wild_target_is_named_on_its_row_and_then_forgotten(linear_model, value):
    rows = linear(700, 14)
    spiked = rows.copy()
    spiked.loc[300, "y"] = value
    clean, readings = (teb.Monitor(linear_model).run(each) for each in (rows, spiked))
    assert alarms_of(readings) == {300: ("unusual", ("y",))}
    assert readings.surprise[300] > 10 and np.isnan(readings.gain[300])
    assert readings.scale[300, 0] > 2 * clean.scale[300, 0]
    assert abs(readings.prediction - clean.prediction)[310:].max() < 0.5


@pytest.fixture(scope="module")
def seasonal(tmp_path_factory):
    """A model of a target with a period of 24, and later rows."""
    rows = linear(2100, 14)
    rows["y"] += np.resize(np.random.default_rng(0).normal(0, 3, 24), len(rows))
    model = teb.load(fitted(rows[:1500], tmp_path_factory.mktemp("seasonal")).model)
    return model, rows[1500:].reset_index(drop=True)


def test_a_wild_target_that_was_believed_is_not_forecast_to_return_with_the_season(seasonal):
    model, later = seasonal
    spiked = later.copy()
    spiked.loc[300, "y"] = 45
    clean, readings = (teb.Monitor(model).run(each) for each in (later, spiked))
    assert np.isfinite(readings.gain[300]), "It must be believed, and not taken for a blank."
    assert alarms_of(readings) == {300: ("unusual", ("y",))}
    assert abs(readings.prediction - clean.prediction)[320:].max() < 2


def test_a_wild_peak_that_returns_each_season_is_forecast(seasonal):
    model, later = seasonal
    peaks = np.arange(300, len(later), 24)
    peaked = later.copy()
    peaked.loc[peaks, "y"] += 35
    clean, readings = (teb.Monitor(model).run(each) for each in (later, peaked))
    assert readings.rejected[peaks, 1].all(), "Each peak must be wild."
    foreseen = (readings.prediction - clean.prediction)[peaks - 1]
    assert abs(foreseen[1]) < 2
    # The forecast is a blend of several seasons and a prior, which foresees about 20 of the 35.
    assert foreseen[5:].min() > 15


@pytest.mark.parametrize(("value", "days"), [(300, 1), (9999, 1), (9999, 3)])
def test_wild_rain_widens_the_band_and_the_flow_is_not_blamed(river_model, value, days):
    rows = river(500, 15)
    stormy, spoiled = rows.copy(), rows.copy()
    stormy.loc[200, "x"], spoiled.loc[200 : 199 + days, "x"] = 30, value
    storm, readings = (teb.Monitor(river_model).run(each) for each in (stormy, spoiled))
    alarms = alarms_of(readings)
    assert min(alarms) == 200 and max(alarms) < 220 and {*alarms.values()} == {("surge", ("x",))}
    assert np.ptp(band_of(readings)[:, 200]) > 3 * np.ptp(band_of(storm)[:, 200])


@pytest.mark.parametrize("side", [-1, 1])
def test_a_widened_forecast_stays_on_its_side_of_the_prior_in_a_blend(side):
    """The head has moved its forecast by 10 through its components, and a wild value widens it."""
    schema = Schema(source=Signal((1,)), target=Signal.of(Column("y")), history=1, horizon=1)
    output = Output(schema)
    raw = torch.zeros(3, 1, 1, output.size)
    raw[0, ..., output.offset_places] = 10.0 * side
    ones = torch.ones(3, 1, 1, 1, dtype=torch.float64)
    stages = Placed(0 * ones, ones, 0 * ones, output.spread_out(raw, 2.5 * ones.float()))
    stages = stages._replace(raw=torch.cat([stages.raw[:1], raw[1:]]))
    blended = Trackers(schema, output)._blended(stages, 0.7 * ones[:2])
    head, blend = (output.report(each).mean[0].item() * side for each in (stages, blended))
    assert head == pytest.approx(10, abs=1e-3) and 1 < blend < 10


@pytest.mark.parametrize(("column", "alarm"), [("x", "surge"), ("y", "unusual")])
def test_an_impossible_value_is_named_and_taken_for_a_blank(river_model, column, alarm):
    impossible, blank = river(300, 16), river(300, 16)
    impossible.loc[100, column], blank.loc[100, column] = -99, np.nan
    readings = teb.Monitor(river_model).run(impossible)
    assert alarms_of(readings) == {100: (alarm, (column,))}
    np.testing.assert_array_equal(readings.parameters, river_model.run(blank).parameters)


def test_a_wild_value_on_a_streams_first_row_is_not_believed(linear_model):
    rows = linear(300, 22)
    rows.loc[0, "y"] = 9999
    assert alarms_of(teb.Monitor(linear_model).run(rows)) == {0: ("unusual", ("y",))}


def test_a_small_series_is_held_to_its_own_size(tmp_path):
    def sites(seed):
        small, large = (10 + linear(600, seed + n) for n in (0, 1))
        return pd.concat([small.assign(site="brook"), (1000 * large).assign(site="river")])

    model, later = fitted(sites(23), tmp_path, by="site").model, sites(25).reset_index(drop=True)
    later.loc[300, "y"] *= 50
    from_then = teb.Monitor(model).run(later).take(slice(300, None))
    assert alarms_of(from_then) == {0: ("unusual", ("y",))}


def test_a_new_level_is_believed_once_it_has_lasted(linear_model):
    rows = linear(400, 17)
    rows.loc[200:, "y"] += 100
    steps = linear_model.run(rows)
    assert steps.rejected[200].tolist() == [0, 1] and not steps.rejected[220:].any()
    assert steps.ready[5:].all() and abs(steps.prediction[350:, 0] - 100).max() < 10


def test_a_dry_spell_is_no_dead_gauge_but_a_stuck_one_is(river_model):
    dry, stuck = river(400, 18), river(400, 18)
    dry.loc[100:, "x"], stuck.loc[100:, "x"] = 0.0, 2.5
    assert "no_data" not in teb.Monitor(river_model).run(dry).alarm
    assert set(teb.Monitor(river_model).run(stuck).alarm[130:]) == {"no_data"}


def test_every_way_of_stepping_agrees_on_rows_with_blanks_and_wild_values(
    linear_model, linear_file
):
    # There are enough rows for `run` to cut them into lanes, which must forget how they began.
    rows = with_blanks(linear(4000, 19), 0.08)
    rows.loc[[500, 2500], "y"], rows.loc[1800, "x"], rows.loc[3000:3030, "y"] = 90, -400, np.nan
    offline = teb.Monitor(linear_model).run(rows)

    def stepped(model, restart_at=None):
        monitor = teb.Monitor(model)
        for at, (x, y) in enumerate(rows.to_numpy()):
            if at == restart_at:
                saved, monitor = monitor.snapshot(), teb.Monitor(model)
                monitor.restore(saved)
            yield monitor.step(x, y)

    fleet = teb.Monitor(linear_model).streams(2)
    ways = {
        "restored": stepped(linear_model, restart_at=2501),
        "compiled": stepped(teb.load(linear_file, compile=True)),
        "fleet": (fleet.step([x, 0], [y, 1]).take(0) for x, y in rows.to_numpy()),
    }
    for way, readings in ways.items():
        readings = list(readings)
        assert [each.alarm for each in readings] == offline.alarm.tolist(), way
        for name in ("prediction", "scale", "baseline", "kl", "gain"):
            found = [getattr(each, name) for each in readings]
            np.testing.assert_allclose(found, getattr(offline, name), 1e-3, 1e-3, err_msg=way)


def test_a_skewed_forecast_keeps_its_mean_when_it_is_widened():
    columns = Column("a"), Column("b", kind="count"), Column("c")
    output = Output(Schema(target=Signal.of(*columns), history=1))
    raw = torch.randn(1, 50, 1, output.size, generator=torch.Generator().manual_seed(0))
    ones = torch.ones(1, 50, 1, 3, dtype=torch.float64)
    before, after = (
        output.report(Placed(20 * ones, ones, 0 * ones, each))
        for each in (raw, output.spread_out(raw, ones.float()))
    )
    np.testing.assert_allclose(after.mean, before.mean, atol=1e-4)
    np.testing.assert_allclose((after.deviation / before.deviation)[..., ::2], np.e, rtol=1e-4)


@pytest.mark.parametrize(("memory", "rate"), [(0.6, 0.003), (0.6, -0.001), (0.98, 0.002)])
def test_a_drift_that_starts_after_training_is_not_a_lost_link(tmp_path, memory, rate):
    x, noise, unseen = np.random.default_rng(0).standard_normal((3, 1300))

    def driven_by(driver):
        return 100 * np.exp(lfilter([1], [1, -memory], 0.02 * np.roll(driver, 1) + 0.01 * noise))

    steady = pd.DataFrame({"x": x, "y": driven_by(x)})
    model = teb.load(fitted(steady[:800], tmp_path).model)
    later = np.maximum(np.arange(1300) - 900, 0)
    drifting = teb.Monitor(model).run(steady.assign(y=steady.y * np.exp(rate * later)))
    assert "link_lost" not in drifting.alarm
    cut = teb.Monitor(model).run(steady.assign(y=driven_by(np.where(later, unseen, x))))
    assert "link_lost" in cut.alarm[900:930]


def test_a_wild_first_value_of_a_growing_target_is_forgotten(tmp_path):
    x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    growth = np.exp(np.cumsum(0.004 + 0.02 * np.roll(x, 1) + 0.01 * noise))
    rows = pd.DataFrame({"x": x, "y": 100 * growth})
    model, later = teb.load(fitted(rows[:700], tmp_path).model), rows[700:].reset_index(drop=True)
    spoiled = teb.Monitor(model).run(later.assign(y=[1e4 * later.y[0], *later.y[1:]]))
    assert not alarms_of(spoiled)
    clean = model.run(later.assign(y=[np.nan, *later.y[1:]]))
    np.testing.assert_allclose(spoiled.prediction[4:], clean.prediction[4:], rtol=0.005)


@pytest.mark.parametrize("value", [-100, 150, 1e6])
def test_a_wild_first_value_is_named_and_is_a_blank_to_the_forecast(seasonal, value):
    model, later = seasonal
    spoiled, blank = (
        teb.Monitor(model).run(later.assign(y=[first, *later.y[1:]])) for first in (value, np.nan)
    )
    assert alarms_of(spoiled) == {0: ("unusual", ("y",))}
    np.testing.assert_allclose(spoiled.prediction, blank.prediction)


def test_a_stream_that_starts_at_a_new_level_is_soon_followed(linear_model):
    rows = linear(20, 14)
    shifted = teb.Monitor(linear_model).run(rows.assign(y=rows.y + 60))
    assert shifted.rejected[0, 1], "The first value must be wild."
    assert shifted.prediction[3:].min() > 50


def test_an_error_code_and_then_an_outage_leave_the_stream_ready(seasonal):
    model, later = seasonal
    spoiled = later.copy()
    spoiled.loc[300, "y"], spoiled.loc[301:316, "y"] = 1e6, np.nan
    assert teb.Monitor(model).run(spoiled).ready[2:].all()

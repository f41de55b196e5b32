"""Targets that stop at a floor or a ceiling: finding those, and forecasting within them."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import teb_deploy as teb
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.loading import note_kinds, read_table
from teb_deploy.workflow.inputs.possible_sources import read_possible_sources

ROWS, INF = 2000, math.inf


def measurements(seed=0):
    rng = np.random.default_rng(seed)
    drive, noise = rng.standard_normal((2, ROWS))
    level = lfilter([0.42], [1, -0.8], np.roll(drive, 1) + noise)
    steps = np.arange(ROWS) // 250
    return pd.DataFrame(
        {
            "drive": drive,
            "humidity": np.minimum(92 + 10 * level, 100).round(1),
            "whole_humidity": np.minimum(85 + 12 * level, 100).round(),
            "valve": np.clip(50 + 40 * level, 0, 100),
            "current": np.clip(12 + 5 * level, 4, 20).round(2),
            "detected": np.maximum(np.exp(level), 0.3).round(2),
            "parked": np.minimum(rng.poisson(20 * np.exp(0.4 * level)), 30),
            "free": 90 + 10 * level,
            "rounded": (3 * level).round(),
            "uniform": rng.integers(-20, 20, ROWS),
            "wave": (20 * np.sin(np.arange(ROWS) / 7)).round(),
            "delay": 0.01 * rng.geometric(0.5, ROWS),
            "held": np.repeat(level[::40], 40),
            "stuck": np.where(abs(np.arange(ROWS) - 900) < 200, 9.0, level),
            "stairs": np.cumsum(rng.random(ROWS) < 0.01) + 0.5,
            "growing": 10 + steps - rng.exponential(1, ROWS) * (rng.random(ROWS) < 0.3),
            "settings": rng.choice([18.5, 20, 22], ROWS, p=[0.1, 0.1, 0.8]),
            "rain": np.maximum(level, 0),
            "calls": rng.poisson(2 * np.exp(level)) * (level > 0),
        }
    )


def selection(table, target, source=None, **keywords):
    return Selection.of(table, source, target, None, None, {"time": 0, **keywords})


def column_of(table, target, model=None, **keywords):
    (column,) = read_table(selection(table, target, **keywords), model).layout.target.columns
    return column


@pytest.mark.parametrize("seed", range(3))
def test_bounds_are_found_where_values_pile_up_and_nowhere_else(seed):
    table = measurements(seed)
    columns = read_table(selection(table, list(table))).layout.target.columns
    assert {column.name: column.range for column in columns if column.range} == {
        "humidity": "..100",
        "whole_humidity": "..100",
        "valve": "0..100",
        "current": "4..20",
        "detected": "0.3..",
        "parked": "0..30",
    }
    assert columns[-1].kind == "count"


def test_one_sites_ceiling_is_not_that_of_all():
    table = measurements().assign(site=np.arange(ROWS) // 1500)
    assert column_of(table, "humidity", by="site").ceiling == 100
    table.loc[table.site == 1, "humidity"] -= 20
    assert column_of(table, "humidity", by="site").ceiling is None


@pytest.mark.parametrize(
    ("name", "choice", "kind", "bounds"),
    [
        ("humidity", "real", "real", (-INF, INF)),
        ("valve", "positive", "positive", (0, INF)),
        ("free", "..200", "real", (-INF, 200)),
        ("free", "0..200", "positive", (0, 200)),
        ("rain", "-0.5..", "real", (-0.5, INF)),
        ("calls", "..5000", "positive", (0, 5000)),
    ],
)
def test_the_user_can_state_bounds_or_rule_them_out(name, choice, kind, bounds):
    column = column_of(measurements(), name, kind={name: choice})
    assert (column.kind, column.bounds) == (kind, bounds)


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("humidity=..90", "cannot have that range: it holds 9"),
        ("humidity=100..0", "a range such as"),
        ("humidity=0..nan", "a range such as"),
        ("humidity=0..1..2", "a range such as"),
        ("drive=-9..9", "only for a target"),
    ],
)
def test_a_range_that_cannot_be_is_refused(choice, cause):
    with pytest.raises(teb.TebError, match=cause):
        column_of(measurements(), "humidity", source="drive", kind=choice)


def test_an_earlier_models_bound_stands_until_rows_pass_it():
    model = Schema(target=Signal.of(Column("humidity", ceiling=100.0)), history=1)
    dry = measurements().query("humidity < 95")
    assert column_of(dry, "humidity", model).ceiling == 100
    assert column_of(dry * 2, "humidity", model).ceiling is None


def test_a_scan_keeps_the_bounds_for_each_source():
    found = read_possible_sources(selection(measurements()[["drive", "valve"]], "valve"))
    assert found.sources["drive"].layout.target.columns[0].bounds == (0, 100)


def test_the_note_names_the_bounds_and_the_way_out(capsys):
    note_kinds(read_table(selection(measurements(), ["humidity", "valve"])).layout)
    notes = capsys.readouterr().err
    assert "'humidity' as a number that never goes above 100." in notes
    assert "below 0 or above 100" in notes and "valve=real" in notes


def test_a_fitted_model_stays_within_the_bounds_and_its_band_holds(tmp_path):
    targets, later = ["humidity", "current"], measurements(1)
    result = teb.fit(measurements(), source="drive", target=targets, time=0, output=tmp_path)
    assert result.verdict == "transfer"
    assert 0.87 < result.by_lead[0].coverage < 0.98

    later.loc[500, "humidity"] = 100.4
    run = teb.load(result.model).run(later)
    low, high = run.quantile([0.001, 0.999])[:, 10:, 0]
    assert high.max(0).tolist() == [100, 20] and low[:, 1].min() == 4
    assert (run.prediction[10:, 0] <= [100, 20]).all()
    assert np.isfinite(run.gain[10:]).all()

    # The chance of sitting at the ceiling is right, and the file's own gain counts that chance.
    outcomes = later[targets].to_numpy()[11:, None]
    at_ceiling = run.chance_above([99.95, 19.995])[10:-1]
    assert at_ceiling.mean(0) == pytest.approx((outcomes >= [100, 20]).mean(0), abs=0.05)
    steps = run.take(np.arange(10, ROWS - 1)).by_stages()
    gain = steps.distribution.log_prob(outcomes) - steps.baseline_distribution.log_prob(outcomes)
    np.testing.assert_allclose(run.gain[11:], gain.sum((1, 2)), atol=1e-6)

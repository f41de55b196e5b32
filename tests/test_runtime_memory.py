"""A table's running sums and filled blanks: every way to run it agrees, over a long stream."""

import numpy as np
import pytest
from conftest import coupled_table
from runtime_rows import assert_same, part, stack, take

import teb_deploy as teb
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Recording
from teb_deploy.runtime import offline, opened

ROWS, RESTARTS = 2800, (150, 151, 2600)


@pytest.fixture(scope="module")
def fit(table, tmp_path_factory):
    """Its history is longer than its warm-up, so some forecasts rest on a part of a window."""
    output = tmp_path_factory.mktemp("memory")
    return teb.fit(table, source="rain", target="flow", history=8, output=output)


@pytest.fixture(scope="module")
def model(fit):
    return teb.load(fit.model)


@pytest.fixture(scope="module")
def rows(model):
    """With stray blanks, outages that a stream bridges, and outages that it does not."""
    table, rng = coupled_table(ROWS, seed=3), np.random.default_rng(0)
    source, target = (table[[name]].to_numpy(copy=True) for name in ("rain", "flow"))
    source[rng.random(ROWS) < 0.05] = target[rng.random(ROWS) < 0.05] = np.nan
    source[300:315] = target[700:715] = source[1200:1260] = target[1900:1960] = np.nan
    assert RESTARTS[2] - RESTARTS[1] > 2 * model.schema.reach
    breaks = np.isin(np.arange(ROWS), RESTARTS)
    return Recording(model.schema, {"source": source, "target": target}, breaks)


def stepwise(model, rows):
    stream, steps = model.stream(), []
    for row in range(len(rows)):
        if rows.breaks[row]:
            stream.reset()
        steps.append(stream.step(**take(rows.values, row)))
    return stack(steps)


@pytest.fixture(scope="module")
def expected(model, rows):
    return stepwise(model, rows)


def test_only_a_start_or_a_long_outage_leaves_rows_without_a_forecast(expected, rows):
    assert not expected.ready[[0, 1, 150, 151, 152, 1259, 1959, 2600, 2601]].any()
    for stretch in (slice(10, 150), slice(160, 1220), slice(1270, 1920), slice(1970, 2600)):
        assert expected.ready[stretch].all() and np.isfinite(expected.prediction[stretch]).all()
        is_blank = np.isnan(rows.values["target"][stretch, 0])
        np.testing.assert_array_equal(np.isnan(expected.gain[stretch]), is_blank)


def test_a_run_in_lanes_equals_stepping(model, rows, expected):
    assert offline.lane_count(ROWS, model.schema.reach, offline.widest_lanes(model.info)) > 2
    assert_same(model.run(rows), expected)


def test_a_run_in_parts_gives_each_row_once(model, rows, expected, monkeypatch):
    monkeypatch.setattr(offline, "_PART_BYTES", 1 << 17)
    parts = list(model.batches.run_in_parts(rows, Grouping(rows)))
    assert len(parts) > 1
    assert sorted(np.concatenate([numbers for numbers, _ in parts])) == list(range(ROWS))
    for numbers, steps in parts:
        assert_same(steps, part(expected, numbers))


def test_a_long_run_leaves_the_state_that_stepping_does(model, rows, expected):
    stream = model.stream()
    for piece in (slice(151, 2100), slice(2100, 2600)):
        assert_same(stream.run(**take(rows.values, piece)), part(expected, piece))


def test_a_fleet_equals_stepping(model, rows, expected):
    """Its streams are the same rows, each from another restart on."""
    starts = np.array([0, *RESTARTS])
    fleet, steps = model.streams(len(starts)), []
    places = (starts + np.arange(ROWS)[:, None]) % ROWS
    for now in places:
        fleet.reset(np.isin(now, starts))
        steps.append(fleet.step(**take(rows.values, now)))
    assert_same(stack(steps), part(expected, places))


def test_torchscript_equals_onnx(fit, rows, expected, tmp_path):
    script = teb.load(teb.export_model(fit.folder / "head", tmp_path / "model.pt"))
    assert_same(script.run(rows), expected)


def test_compiled_c_equals_onnx(fit, rows, expected, monkeypatch):
    monkeypatch.setattr(opened, "fastest_of", lambda compiled, _: compiled)
    compiled = teb.load(fit.model, compile=True)
    assert_same(stepwise(compiled, rows), expected)
    assert_same(compiled.run(rows), expected)


@pytest.mark.parametrize("cut", [152, 310, 1250, 1500])
def test_a_snapshot_restores_exactly(model, rows, cut):
    """In the warm-up, in a bridged outage, in a long one, and after more rows than are kept."""
    first, second = teb.Monitor(model), teb.Monitor(model)
    first.run(rows[:cut])
    second.restore(first.snapshot())
    for row in range(cut, cut + 40):
        ours, theirs = (each.step(**take(rows.values, row)) for each in (second, first))
        assert ours.to_dict() == theirs.to_dict()
    assert second.snapshot() == first.snapshot()


def test_a_blank_widens_just_the_forecasts_that_rest_on_it(tmp_path):
    source, noise = np.random.default_rng(0).standard_normal((2, 4000))
    target = np.roll(source, 2) + 0.15 * noise
    fitted = teb.fit(source=source[:1500], target=target[:1500], output=tmp_path)
    blanked = source.copy()
    blanked[2000::20] = np.nan
    model = teb.load(fitted.model)
    clean, steps = model.run(source, target), model.run(blanked, target)
    # The blank value would have decided the forecast that is made one row after it.
    assert steps.scale[2001::20].mean() == pytest.approx(1, abs=0.3)
    assert steps.scale[2005::20].mean() == pytest.approx(0.15, abs=0.05)
    assert np.array_equal(
        *(each.baseline_distribution.quantile(0.9)[9:] for each in (steps, clean))
    )

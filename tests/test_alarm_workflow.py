"""Alarms of a trained model: in the monitor, fleets, snapshots and commands, and recalibrated."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from conftest import coupled_table

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.monitor.stream import MonitoredStream, Stepper
from teb_deploy.runtime.rows import as_rows

FORMAT_1 = Path(__file__).parent / "fixtures/format-1/table/model.onnx"


@pytest.fixture(scope="module")
def faulty():
    """A shifted target, then a blank source, then a dead logger."""
    rows = coupled_table(400, seed=1)[["rain", "flow"]]
    rows.loc[50:99, "flow"] += 20
    rows.loc[200:219, "rain"] = np.nan
    rows.loc[300:329] = rows.loc[300].to_numpy()
    return rows


def alarms_of(readings):
    return list(zip(readings.alarm, readings.alarm_columns, strict=True))


def command(*arguments):
    return CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)


def test_each_fault_is_named_and_clears(table_model, faulty):
    readings = teb.Monitor(table_model).run(faulty)
    found = alarms_of(readings)
    assert found[90] == ("unusual", ("flow",))
    assert found[219] == ("no_data", ("rain",))
    assert found[329] == ("no_data", ("rain", "flow"))
    assert {found[row] for row in (49, 150, 230, 370)} == {(None, ())}
    assert readings.to_dict()["alarm_columns"][219] == ["rain"]
    assert readings.to_frame().alarm_columns[90] == ("flow",)


@pytest.mark.parametrize(("fault", "size"), [(slice(149, 149), 1e6), (slice(100, 149), 200)])
def test_a_wild_target_leaves_no_alarm_behind_in_the_running_sums(table_model, fault, size):
    rows = coupled_table(800, seed=1)[["rain", "flow"]]
    rows.loc[fault, "flow"] += size
    alarms = teb.Monitor(table_model).run(rows).alarm
    assert alarms[149] == "unusual" and not alarms[170:].any()


@pytest.mark.parametrize("value", [100, -999, 1e6])
def test_one_wild_value_of_a_source_is_a_surge_that_passes(table_model, value):
    rows = coupled_table(400, seed=1)[["rain", "flow"]]
    rows.loc[149, "rain"] = value
    alarms = teb.Monitor(table_model).run(rows).alarm
    assert alarms[149] == "surge" and not alarms[170:].any()


def test_steps_snapshots_and_fleets_give_the_alarms_of_a_run(table_model, faulty):
    model, rows = teb.load(table_model), faulty.to_numpy()
    expected = alarms_of(teb.Monitor(model).run(faulty))
    monitor, fleet = teb.Monitor(model), teb.Monitor(model).streams(3)
    for step, (rain, flow) in enumerate(rows):
        monitor.restore(monitor.snapshot())
        reading = monitor.step(rain, flow)
        assert (reading.alarm, reading.alarm_columns) == expected[step]
        together = fleet.step([rain] * 3, [flow] * 3, active=[0, 1, 2][: 2 + (step <= 90)])
        assert alarms_of(together) == [expected[step]] * 2 + [expected[min(step, 90)]]
    fleet.reset(2)
    last = fleet.step(np.zeros(3), np.full(3, 10))
    assert last.step.tolist() == [400, 400, 0] and last.alarm[2] is None


def test_a_stream_goes_on_under_another_model(table_model, faulty):
    model, other = teb.load(table_model), teb.load(table_model)
    rows, _ = as_rows(model.schema, faulty, None, None)
    stream = MonitoredStream.fresh(model)
    Stepper(model, model.whole()).run(rows[:90], lambda _: stream)
    moved = replace(stream.under(other), state=stream.state)
    readings, expected = (
        Stepper(other, other.whole()).run(rows[90:], lambda _: moved),
        teb.Monitor(model).run(rows),
    )
    assert alarms_of(readings) == alarms_of(expected)[90:] and readings.step[0] == 90
    np.testing.assert_allclose(readings.gain, expected.gain[90:], 1e-3, 1e-3)
    unarmed = replace(other.info.thresholds, surprise=(), usual_ranges=())
    other.info = replace(other.info, thresholds=unarmed)
    assert "unusual" in stream.active.keys() - stream.under(other).active.keys()


def test_the_commands_say_what_is_armed_and_what_was_raised(table_fit, faulty, tmp_path):
    assert all(each.armed for each in table_fit.alarms.values())
    assert "no_data, link_lost, unusual, surge" in command("show", table_fit.model).stdout
    faulty.to_csv(file := tmp_path / "rows.csv", index=False)
    usual, keen = (command("monitor", table_fit.model, file, "--sensitivity", x) for x in (1, 3))
    assert (
        "no_data: 2 episodes, in force on 43 rows (10.8%, 1.792 days), for 'rain'" in usual.stderr
    )
    assert json.loads(keen.stdout.splitlines()[200])["alarm_columns"] == ["rain"]


def test_evaluate_and_the_monitor_count_the_same_episodes_and_rows(table_model, faulty, tmp_path):
    rows = faulty.copy()
    rows.loc[70:79, "rain"] = np.nan  # a graver alarm comes and goes while the flow is unusual
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    summary = command("monitor", table_model, file).stderr
    counted = re.findall(r"(\w+): (\d+) episodes?, in force on (\d+) rows?", summary)
    replayed = teb.evaluate(table_model, file).alarms
    assert (replayed["no_data"].episodes, replayed["unusual"].episodes) == (3, 1)
    assert {alarm: (int(episodes), int(count)) for alarm, episodes, count in counted} == {
        alarm: (each.episodes, round(each.share * len(rows)))
        for alarm, each in replayed.items()
        if each.episodes
    }


def test_recalibration_accepts_a_new_level_and_leaves_the_forecasts(table_fit, tmp_path):
    rows = coupled_table(800, seed=2)[["rain", "flow"]]
    rows["flow"] += 6
    rows[:500].to_csv(file := tmp_path / "rows.csv", index=False)
    printed = command("recalibrate", table_fit.model, file, "-o", tmp_path / "new.onnx").stdout
    assert "armed: no_data (quiet)" in printed
    old, new = (teb.Monitor(m).run(rows[500:]) for m in (table_fit.model, tmp_path / "new.onnx"))
    assert old.alarm[50:].all() and not new.alarm.any()
    np.testing.assert_array_equal(old.prediction, new.prediction)

    result = teb.recalibrate(table_fit.folder / "head", file, output=tmp_path / "head")
    stored = teb.pull(result.path, lock=None).config.calibration.thresholds
    assert stored.usual_ranges and stored.usual_ranges == new.info.thresholds.usual_ranges
    for model, data, output, cause in (
        (table_fit.model, rows[:50], "few.onnx", "at least 100"),
        (table_fit.model, rows, "new.onnx", "force"),
        (FORMAT_1, rows, "old.onnx", "format 1"),
    ):
        with pytest.raises(teb.TebError, match=cause):
            teb.recalibrate(model, data, output=tmp_path / output)


def test_a_format_1_file_keeps_its_two_alarms():
    assert teb.load(FORMAT_1).info.thresholds.armed == ("link_lost", "surge")


def test_a_feed_fails_only_if_no_line_can_be_read():
    names = [name for s in teb.load(FORMAT_1).schema.signals.values() for name in s.names]
    feed = f"{','.join(names)}\n1,1\n"
    result = CliRunner().invoke(cli, ["monitor", str(FORMAT_1), "-"], feed)
    assert "Row 2 does not have" in json.loads(result.stdout)["error"]
    assert result.exit_code == 1 and "No line could be read" in result.stderr

"""`Monitor`, the `monitor` command and its view."""

import io
import json
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from rich.console import Console
from runtime_rows import assert_same, random_rows, stack, take
from server_support import assert_lines
from test_format_1 import STORED, assert_carries_on, stream_rows

from teb_deploy import Monitor, TebError, load
from teb_deploy.cli import cli
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.reading import read_as
from teb_deploy.data.values import decode_time
from teb_deploy.monitor.charts import line_chart
from teb_deploy.monitor.stream import MonitoredStream, Stepper
from teb_deploy.monitor.tally import Tally
from teb_deploy.monitor.view import View
from teb_deploy.runtime.extra_inputs import as_moments
from teb_deploy.runtime.results import Reading
from teb_deploy.runtime.rows import as_rows
from teb_deploy.schema import FIELDS, Column, Signal, Thresholds

COMMAND = [sys.executable, "-c", "from teb_deploy.cli import main; main()", "monitor"]


@pytest.fixture
def model(table_model):
    return load(table_model)


def as_table(schema, values):
    signals = schema.signals.items()
    return pd.concat([pd.DataFrame(values[role], columns=s.names) for role, s in signals], axis=1)


def monitor(*arguments):
    result = CliRunner().invoke(cli, ["monitor", *map(str, arguments)], catch_exceptions=False)
    return [json.loads(line) for line in result.stdout.splitlines()], result


def test_chunks_equal_steps_alarms_included(model):
    values = random_rows(model.schema, 600)
    scores = model.run(**values)
    level = -0.6 * np.nansum(scores.gain)  # reached after some hundreds of steps
    surge, release = np.nanquantile(scores.kl, [0.97, 0.9])
    model.info = replace(model.info, thresholds=Thresholds(level, level, surge, release))
    stepped, chunked = Monitor(model), Monitor(model)
    readings = [stepped.step(**take(values, row)) for row in range(600)]
    chunks = [chunked.run(**take(values, rows)) for rows in np.split(np.arange(600), [1, 1, 250])]
    assert_same(stack(readings), scores)
    assert [r.step for r in readings] == [n for c in chunks for n in c.step] == list(range(600))
    assert [r.alarm for r in readings] == [alarm for chunk in chunks for alarm in chunk.alarm]
    assert {reading.alarm for reading in readings} == {None, "surge", "link_lost"}


@pytest.mark.parametrize("seed", range(4))
def test_streams_that_share_a_stepper_may_change_how_they_advance_at_any_row(seed):
    model, rng = load(STORED / "table/model.onnx"), np.random.default_rng(seed)
    # No break is marked, so the pause in one of these streams is for its clock to find.
    tables = {
        key: replace(read_as(rows, model.schema), breaks=np.zeros(len(rows), bool))
        for key, rows in stream_rows().groupby("id")
    }
    stepper, streams = (
        Stepper(model, model.whole()),
        {key: MonitoredStream.fresh(model) for key in tables},
    )
    lines = []

    def keep(keys, readings):
        fields = {name: np.ravel(getattr(readings, name)) for name in (*FIELDS, "step", "alarm")}
        lines.extend(pd.DataFrame({"id": keys, **fields}).to_dict("records"))

    def next_rows(key, count=1):
        return tables[key][streams[key].steps : streams[key].steps + count]

    while waiting := [key for key in tables if len(next_rows(key))]:
        key, way = str(rng.choice(waiting)), rng.choice(["step", "run", "together"])
        if way == "step":
            row = next_rows(key)
            values, time = take(row.values, 0), decode_time(row.time[0])[0]
            keep(key, stepper.step(streams[key], **values, time=time))
        elif way == "run":
            rows, _ = as_rows(model.schema, next_rows(key, rng.integers(1, 6)), None, None)
            keep(key, stepper.run(rows, {None: streams[key]}.get))
        else:
            rows = [next_rows(key) for key in waiting]
            values = {
                role: np.vstack([row.values[role] for row in rows]) for role in rows[0].values
            }
            times = np.concatenate([row.time for row in rows])
            moments = as_moments(times, times.shape)
            own = [streams[key] for key in waiting]
            steps = stepper.step_together(own, values, moments)
            numbers, alarms = [each.steps - 1 for each in own], [each.active for each in own]
            keep(waiting, Reading.after(steps, numbers, times, alarms))
    assert_carries_on(lines, 0)


def test_a_long_pause_restarts_the_history_unless_the_row_is_refused(model):
    model.schema = replace(model.schema, step_seconds=1.0, max_gap=10.0)
    watcher, start = Monitor(model), np.datetime64("2020-01-01T00:00:00")
    for second in range(50):
        watcher.step(0.5, 0.5, time=start + second)
    with pytest.raises(TebError):
        watcher.step("text", 0.5, time=start + 999)
    reading = watcher.step(0.5, 0.5, time="2020-01-01T01:00:59+01:00")
    assert (reading.ready, reading.step, reading.time) == (True, 50, start + 59)
    assert not watcher.step(0.5, 0.5, time=start + 90).ready
    assert [watcher.step(0.5, 0.5, time=start + s).ready for s in (91, 92, 91)] == [
        False,
        True,
        False,
    ]


def test_a_file_gives_one_line_a_row_with_the_library_s_numbers(model, table_model, tmp_path):
    values = random_rows(model.schema, 100)
    values["source"][50] = np.nan
    table = as_table(model.schema, values)
    table.insert(0, "date", pd.date_range("2020-01-01", periods=100, freq="h"))
    table.to_csv(tmp_path / "rows.csv", index=False)
    lines, result = monitor(table_model, tmp_path / "rows.csv")
    expected = model.run(**values)
    assert [line["step"] for line in lines] == list(range(100))
    assert lines[1]["time"] == "2020-01-01T01:00:00"
    assert (lines[1]["prediction"], lines[1]["kl"], lines[1]["ready"]) == (None, None, False)
    assert all(line["ready"] for line in lines[2:])
    for field in ("prediction", "scale", "baseline", "kl", "gain"):
        written = np.array([line[field] for line in lines], float)
        np.testing.assert_allclose(written, getattr(expected, field).ravel(), atol=1e-4)
    assert f"with {model.schema.warm_up - 1} left out" in result.stderr


def test_a_longer_forecast_is_a_nested_list(mixed_model, tmp_path):
    schema = load(mixed_model).schema
    table = as_table(schema, random_rows(schema, 20))
    for column in schema.source.columns:
        if column.classes:
            table[column.name] = [column.classes[int(index)] for index in table[column.name]]
    table.to_csv(tmp_path / "rows.csv", index=False)
    last = monitor(mixed_model, tmp_path / "rows.csv")[0][-1]
    assert np.shape(last["prediction"]) == schema.forecast_shape
    assert "time" not in last


def test_a_compiled_model_gives_the_same_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("TEB_CACHE", str(tmp_path / "cache"))
    rows = stream_rows().query("id == 'failing'")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    lines, _ = monitor(STORED / "table/model.onnx", tmp_path / "rows.csv", "--compile")
    assert_lines(lines, Monitor(STORED / "table/model.onnx").run(rows))
    assert any((tmp_path / "cache").rglob("*")), "nothing was compiled"


def test_a_table_model_asks_for_data(model, table_model):
    lines, result = monitor(table_model)
    assert (lines, result.exit_code) == ([], 1)
    assert model.schema.target.names[0] in result.stderr


def test_a_task_s_model_replays_it(frame_model):
    lines, _ = monitor(frame_model, "--steps", 5)
    assert [line["ready"] for line in lines] == [False, True, True, True, True]


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_standard_input_is_answered_row_by_row_and_ends_quietly(model, table_model, ending):
    header, *rows = as_table(model.schema, random_rows(model.schema, 4)).to_csv(index=False).split()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, table_model, "-"], text=True, **pipes) as process:
        print(header, file=process.stdin)
        for number, row in enumerate(rows[:3]):
            print(row, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["step"] == number
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
            assert process.stderr.read().startswith("Rows: 3")
        else:
            process.stdout.close()
            print(rows[3], file=process.stdin, flush=True)
            assert process.stderr.read() == ""


def drawn(model, info):
    rows = Recording(model.schema, random_rows(model.schema, 40), np.zeros(40, bool))
    tally, readings = Tally(), Monitor(model).run(rows)
    view, screen = View(info, tally), io.StringIO()
    readings.alarms[:] = [{}] * 30 + [{"link_lost": ("rain",), "surge": ("wind", "rain")}] * 10
    tally.add(readings)
    view.add(rows, readings)
    Console(file=screen, width=80, height=24).print(view)
    return screen.getvalue()


@pytest.mark.parametrize("fixture", ["table_model", "mixed_model", "frame_model"])
def test_the_view_shows_every_alarm_and_fits_a_small_terminal(request, fixture):
    model = load(request.getfixturevalue(fixture))
    screen = drawn(model, model.info)
    assert "link_lost  since step 30" in screen
    assert "surge  since step 30" in screen and "(wind, rain)" in screen
    assert len(screen.splitlines()) <= 24
    first_words = [line.split()[0] for line in screen.splitlines()]
    assert {*model.info.sources_told_apart} <= {*first_words}


def test_a_column_name_stays_text_in_the_view(model):
    schema = replace(model.schema, target=Signal.of(Column("[/red]\x1b[2J")))
    screen = drawn(model, replace(model.info, schema=schema))
    assert "[/red]\ufffd[2J" in screen
    assert "\x1b" not in screen


def test_a_chart_joins_its_points_and_leaves_gaps():
    points = np.array([0, 3, np.nan, np.nan, 0, 0])
    assert line_chart({"red": points}, height=1, margin=3).plain == "0 │⡸ ⣀"

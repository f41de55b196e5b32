"""`backtest`: its periods, that no later row reaches them, and what it prints and leaves."""

import json
import tempfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import coupled_table

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.data.table.open import sources
from teb_deploy.workflow.commands.schedule import RefitSchedule
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.held_table import HeldTable
from teb_deploy.workflow.inputs.loading import read_table
from teb_deploy.workflow.learning.fitter import Fitter

QUICK = {"source": "rain", "target": "flow", "history": 2, "beta": 3}
MIXED = QUICK | {"source": ["rain", "valve"], "horizon": 3}


@pytest.fixture(scope="module")
def rows():
    table = coupled_table(500)
    return table.assign(rain=table.rain.abs() ** 2)


@pytest.fixture(scope="module")
def result(rows):
    return teb.backtest(rows, **MIXED, initial=300, refit_every=100)


def selection_of(data, source="rain", target="flow", categorical=None, **keywords):
    return Selection.of(data, source, target, None, categorical, keywords)


def test_the_whole_is_made_of_the_periods(result):
    first, second = result.by_period
    assert (first.start, second.end) == ("2024-01-13 12:00", "2024-01-21 19:00")
    assert [(each.trained_on, each.rows) for each in result.by_period] == [(300, 100), (400, 100)]
    for name, whole in result.rmse.items():
        assert whole**2 == pytest.approx((first.rmse[name] ** 2 + second.rmse[name] ** 2) / 2)
    for name in ("gain", "coverage", "alarm_share"):
        halves = getattr(first, name), getattr(second, name)
        assert getattr(result, name) == pytest.approx(np.mean(halves))
    assert result.rmse["model"] < result.rmse["persistence"] and result.interval[0] > 0
    assert result.rows_left_out == 0 and result.report is None


def test_a_period_is_what_a_deployed_monitor_would_have_given(rows, result, tmp_path):
    """The last forecasts of a period reach into the next, and are scored there."""
    forecasts = []
    for start in (300, 400):
        model = teb.fit(rows[:start], **MIXED, output=tmp_path / str(start)).model
        stream = teb.load(model).stream()
        valve = rows.valve.map({"half": 0, "open": 1, "shut": 2})
        steps = [
            stream.step(source=[rows.rain[at], valve[at]], target=rows.flow[at])
            for at in range(start + 100)
        ]
        forecasts += [step.prediction[:, 0].copy() for step in steps[start - 1 : -1]]
        period = result.by_period[start // 100 - 3]
        assert period.gain == pytest.approx(np.mean([s.gain for s in steps[start:]]), abs=1e-3)
    for lead in result.by_lead:
        errors = np.array(forecasts)[:, lead.lead - 1] - rows.flow.shift(1 - lead.lead)[300:]
        assert lead.rmse == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-4)
    assert len(result.by_lead) == 3
    persistence = np.sqrt((rows.flow.diff()[300:] ** 2).mean())
    assert result.rmse["persistence"] == pytest.approx(persistence)


def test_later_rows_change_no_earlier_period(rows, result):
    """They bring another kind, a code, a class, a wild value and a routine pause."""
    changed, later = rows.copy(), rows.index >= 400
    changed.loc[later, "rain"] -= 5
    changed.loc[later, "flow"] *= 3
    changed.loc[[405, 420, 440], "rain"] = -999
    changed.loc[430:435, "valve"] = "ajar"
    changed.loc[450, "flow"] = 1e5
    changed.loc[later, "time"] += pd.to_timedelta(np.arange(100) // 12 * 12, "h")
    other = teb.backtest(changed, **MIXED, initial=300, refit_every=100)
    assert other.by_period[0] == result.by_period[0]
    assert other.by_period[1].rows and other.by_period[1].error is None
    assert other.by_period[1].rmse != result.by_period[1].rmse
    assert other.by_period[1].alarm_share > result.by_period[1].alarm_share


def with_counter(table):
    return table.drop(columns="time").assign(step=table.index + 50 * (table.index > 99))


def with_equal_events(table):
    table = table.loc[np.sort([*table.index, 50])]
    return table.assign(id=np.random.default_rng(0).permutation(len(table)))


def with_faults(table):
    table = table.assign(rain=table.rain.where(table.index % 3 == 0), wind=table.wind.round())
    table.loc[[20, 30, 250], "flow"] = -999
    table.loc[table.index > 220, "valve"] = "ajar"
    return table


@pytest.mark.parametrize(
    ("change", "keywords"),
    [
        (with_counter, {}),
        (with_equal_events, {}),
        (lambda table: table.drop(columns="time"), {"source": "2,3", "kind": "2=real"}),
        (lambda table: table[table.time.dt.hour < 12], {"calendar": True, "ahead": "rain"}),
        (with_faults, {"source": "r*,wind,valve", "hold": 2, "categorical": "wind"}),
        (with_faults, {"source": "valve", "missing": ["shut", -999], "max_gap": 3}),
    ],
)
def test_a_fit_reads_what_it_would_have_read_from_the_file_so_far(change, keywords, tmp_path):
    table = change(coupled_table(600))
    spelling = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M", "index": False}
    table.to_csv(tmp_path / "whole.csv", **spelling)
    table[:200].to_csv(tmp_path / "early.csv", **spelling)
    held = HeldTable.read(selection_of(tmp_path / "whole.csv", **keywords), None)
    found = read_table(held.before(200))
    expected = read_table(selection_of(tmp_path / "early.csv", **keywords))
    assert repr(found.layout) == repr(expected.layout)
    for name in ("values", "breaks", "time"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/St_Johns", "UTC", None])
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_fit_reads_the_times_on_the_clock_that_they_were_written_on(zone, name, tmp_path):
    # Both local clocks change within these rows.
    times = pd.Series(pd.date_range("2020-03-05", periods=700, freq="h", tz=zone))
    times[40] = pd.NaT
    x, y = np.random.default_rng(0).normal(size=(2, len(times)))
    rows, path = pd.DataFrame({"time": times, "x": x, "y": y}), tmp_path / name
    (rows.to_csv if path.suffix == ".csv" else rows.to_parquet)(path, index=False)

    from_file = HeldTable.read(Selection(data=path, source="x", target="y"), None)
    again = HeldTable.read(from_file.before(len(rows)), None)

    offsets = [time.utcoffset().total_seconds() if zone else np.inf for time in times.dropna()]
    np.testing.assert_array_equal(again.rows.utc_offset[times.notna()], offsets)
    np.testing.assert_array_equal(again.rows.time, from_file.rows.time)


def test_arrays_are_taken_as_fit_takes_them(rows, tmp_path):
    source, target = rows[["rain", "wind"]].to_numpy(), rows.flow.to_numpy()
    np.savez(tmp_path / "rows.npz", source=source, target=target)
    for given in (
        selection_of(None, source, target),
        selection_of(tmp_path / "rows.npz", None, None),
    ):
        recording = read_table(HeldTable.read(given, None).before(100))
        assert recording.layout.source.names == ("source_1", "source_2")
        np.testing.assert_equal(recording.values["target"][:, 0], target[:100])


def test_series_are_cut_at_the_same_times_and_the_files_are_not_read_again(tmp_path, monkeypatch):
    for seed, (site, span) in enumerate({"old": (0, 300), "new": (280, 400)}.items()):
        table = coupled_table(400, seed)[slice(*span)].assign(site=site)
        table[::-1].to_csv(tmp_path / f"{site}.csv", index=False)
    learn = Fitter.learn

    def learn_without_files(*arguments):
        monkeypatch.setattr(sources, "_open", None)
        return learn(*arguments)

    monkeypatch.setattr(Fitter, "learn", learn_without_files)
    keywords = QUICK | {"target": ["flow", "level"], "by": "site", "output": tmp_path / "out"}
    result = teb.backtest(tmp_path, **keywords, initial=250, refit_every=100)
    assert [each.trained_on for each in result.by_period] == [250, 370]
    assert result.by_series["old"].rows == 50
    assert result.rows + result.rows_left_out == 170 and result.rows_left_out < 10
    assert result.figures()["rmse_by_target"].keys() == {"flow", "level"}
    assert "Each series" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_the_last_model_stays_in_service_when_a_fit_fails(rows, monkeypatch, tmp_path):
    learn = Fitter.learn

    def fails_unless_second(fitter, prepared):
        if len(prepared.recording) != 298:
            raise teb.TebError("No <luck>.")
        return learn(fitter, prepared)

    monkeypatch.setattr(Fitter, "learn", fails_unless_second)
    table = rows[:301].assign(flow=rows.flow.where(rows.index != 300))
    result = teb.backtest(table, **QUICK, initial=297, refit_every=1, output=tmp_path)
    outline = [(each.trained_on, each.rows, bool(each.error)) for each in result.by_period]
    assert outline == [(None, 0, True), (298, 1, False), (298, 1, True), (298, 0, True)]
    assert (result.rows, result.rows_left_out) == (2, 2)
    assert "No &lt;luck&gt;." in result.report.read_text(encoding="utf-8")


def test_rows_that_a_pause_left_out_are_not_counted(rows):
    table = rows[:400].drop(index=[100, 101, 302, 303, 350, 351, 352])
    result = teb.backtest(table, **QUICK, initial=300, refit_every=100)
    [period] = result.by_period
    assert (period.trained_on, period.rows, result.rows_left_out) == (300, 93, 0)


def test_a_start_that_has_seen_the_periods_is_warned_of(table, table_fit):
    result = teb.backtest(table, start_from=table_fit.folder, initial=600, refit_every=1000)
    assert "flatter" in result.warning and len(result.by_period) == 1


def test_the_command_shows_progress_and_leaves_only_its_report(rows, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.chdir(tmp_path)
    text = rows.drop(columns="time").to_csv(index=False)

    def run(more=""):
        line = f"backtest - --source 1 --target flow --history 2 --refit-every 300 {more}"
        return CliRunner().invoke(cli, line, input=text, catch_exceptions=False)

    done = run()
    assert "Period 1 of 1, row 301 to row 500: RMSE" in done.stderr
    assert "beat persistence in 1 of 1 period" in done.stdout
    assert [*tmp_path.rglob("*.*")] == [tmp_path / "backtest.html"]
    assert "exists" in run().stderr
    figures = json.loads(run("--force --json").stdout)
    assert figures["report"] == "backtest.html"
    for each in (figures, *figures["by_period"]):
        assert {"model", "persistence", "arx"} <= each["rmse"].keys()
        assert {"coverage", "gain", "alarm_share", "rows"} <= each.keys()


@pytest.mark.parametrize(
    ("length", "initial", "refit_every", "starts"),
    [
        (1000, None, None, [500, 600, 700, 800, 900]),
        (1000, None, 300, [600, 900]),
        (1100, None, 300, [600, 900]),
        (1000, None, 999, [999]),
        (1000, 750, None, [750, 800, 850, 900, 950]),
    ],
)
def test_periods_run_to_the_last_row(length, initial, refit_every, starts):
    periods = RefitSchedule.of(initial, refit_every).periods(length)
    assert [each.start for each in periods] == starts
    assert [row for each in periods for row in each] == [*range(starts[0], length)]


@pytest.mark.parametrize(
    ("length", "keywords", "message"),
    [
        (2000, {"refit_every": 0}, "whole number"),
        (2000, {"refit_every": 2.5}, "whole number"),
        (2000, {"initial": -1}, "whole number"),
        (2000, {"refit_every": 2000}, "nothing to test"),
        (2000, {"initial": 2000}, "nothing to test"),
        (2000, {"refit_every": 1}, "1,000 fits, over the limit of 500. Give 3 or more"),
        (2000, {"output": "report.pdf"}, "must end in .html"),
        (2000, {"source": None}, "may inform the target"),
        (20, {}, "No period could be tested.*Too few rows"),
    ],
)
def test_a_mistake_is_named(length, keywords, message):
    with pytest.raises(teb.TebError, match=message):
        teb.backtest(coupled_table(length), **QUICK | keywords)

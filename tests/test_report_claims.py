"""What `evaluate` says of leads, training rows, alarms and times: on the page, as JSON, as text."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import coupled_table
from report_support import Case, Page, in_paris
from test_live import monitor as monitor_command

import teb_deploy as teb
from teb_deploy.cli.summary import summarise
from teb_deploy.data.table import TableOptions
from teb_deploy.evidence import replay
from teb_deploy.evidence.provenance import caution_for, provenance_of
from teb_deploy.evidence.times import period_of
from teb_deploy.workflow.inputs.for_model import read_for

FORMAT_2 = Path(__file__).parent / "fixtures/format-2"
IN_PERIOD = "These rows are from the period that the model was trained on."


@pytest.fixture
def evaluated(tmp_path, capsys):
    """Gives the evaluation, its page and the terminal's lines."""

    def evaluate(model, rows):
        result = teb.evaluate(model, rows, output=tmp_path / "report.html", force=True)
        summarise(result.figures(), as_json=False)
        lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
        return result, Page((tmp_path / "report.html").read_text(encoding="utf-8")), lines

    return evaluate


def gated_table(rows, seed):
    """Rain acts after one hour and the gate after three, so they foretell one lead and three."""
    rain, gate, wind, noise = np.random.default_rng(seed).normal(size=(4, rows))
    flow = np.roll(rain, 1) + np.roll(gate, 3) + noise / 2
    table = pd.DataFrame({"rain": rain, "gate": gate, "wind": wind, "flow": flow})
    return in_paris(table, f"{2020 + seed}-03-20")


@pytest.fixture(scope="module")
def gated_model(tmp_path_factory):
    roles = {"source": ["rain", "gate", "wind"], "target": "flow", "by": "site"}
    rows = pd.concat(gated_table(450, seed).assign(site=site) for seed, site in enumerate("ab"))
    return teb.fit(
        rows, **roles, history=4, horizon=4, output=tmp_path_factory.mktemp("gate")
    ).model


def test_the_top_says_which_lead_its_figures_are_for():
    case = Case(lag=6, history=6, horizon=6, first_lead=6)
    page, last = case.page(), case.evaluation().by_lead[-1]
    assert f"rain helps 6 hours ahead, by {last.gain:.3f} nats a step." in page.texts("li")
    assert page.texts("dt")[:3] == [
        f"{name}, 1 hour ahead" for name in ("Transfer entropy", "Expected gain", "Forecast error")
    ]
    assert page.texts("dd")[0].startswith("0.000 nats")
    assert page.texts("dd")[0].endswith(f"It is {last.gain:.3f} at its highest, 6 hours ahead")
    assert "That is at lead 1." in Case(lag=2, horizon=2).evaluation().reason
    assert "ahead" not in "".join(Case().page().texts("dt"))


def test_each_source_says_how_far_ahead_it_helps(gated_model, evaluated):
    result, page, lines = evaluated(gated_model, gated_table(600, 2).assign(site="a"))
    helpful = {
        name: [each["lead"] for each in own["by_lead"] if each["verdict"] == "transfer"]
        for name, own in result.figures()["by_source"].items()
    }
    assert helpful == {"rain": [1], "gate": [1, 2, 3], "wind": []}
    gain = result.by_source["rain"].by_lead[0].gain
    assert f"rain helps 1 hour ahead, by {gain:.3f} nats a step." in page.text
    assert "gate helps 1 hour to 3 hours ahead, and most" in page.text
    assert "wind is not shown to help at any lead." in page.text
    assert "lead 1; the table of leads has all 4" in lines
    assert any(line.startswith("rain ") and f" 1 {gain:.3f} at 1 " in line for line in lines)
    assert any(line.startswith("gate ") and " 1, 2, 3 " in line for line in lines)
    for chart in page.data["charts"][-3:]:
        totals = [track[-1] / result.rows for track in chart["lines"][0]["tracks"]]
        gains = [each.gain for each in result.by_source[chart["name"]].by_lead]
        assert totals == pytest.approx(gains, abs=0.02)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(flow=rows.flow * 1.01),
        lambda rows: rows.round({"rain": 2, "flow": 2}),
    ],
    ids=["other units", "rounded"],
)
def test_changed_training_rows_are_known_by_their_times(change, table_model, table, evaluated):
    result, page, lines = evaluated(table_model, change(table))
    assert result.share_trained_on == 0
    caution = result.figures()["caution"]
    assert caution.startswith(IN_PERIOD) and caution == page.texts("p")[0] == lines[0]
    assert page.text.count(caution) == "".join(lines).count(caution) == 1


def test_the_caution_fits_what_is_known(table_model, table):
    def caution(rows):
        return teb.evaluate(table_model, rows).caution

    assert caution(table.assign(extra=1.5)).startswith("These rows were used in training")
    new = coupled_table(400, seed=1)
    assert caution(new.assign(time=new.time + pd.Timedelta(hours=800))).startswith("About 25% of")
    assert caution(new.assign(time=new.time + pd.Timedelta(hours=900))) is None


def test_each_series_has_its_own_training_period(gated_model):
    in_period_of_b = gated_table(450, 1).round({"flow": 2})
    assert teb.evaluate(gated_model, in_period_of_b.assign(site="a")).caution is None
    for name in ("b", "b, renamed"):
        caution = teb.evaluate(gated_model, in_period_of_b.assign(site=name)).caution
        assert caution.startswith(IN_PERIOD)


def test_rows_without_times_are_suspected_by_their_number():
    trained, other = (replace(Case(seed=seed).recording, time=None) for seed in (0, 1))
    assert "exactly as many" in caution_for(other, provenance_of(trained), 0)
    assert caution_for(other[:-1], provenance_of(trained), 0) is None


def test_a_format_2_model_knows_its_period():
    provenance = teb.load(FORMAT_2 / "sites/model.onnx").info.provenance
    rows = Case(rows=10).recording
    rows = replace(rows, time=rows.time - rows.time[0] + np.datetime64(provenance.period[0]))
    assert caution_for(rows, provenance, 0).startswith(IN_PERIOD)


@pytest.mark.parametrize("forecasts_at_once", [100_000, 4 * 37])
def test_the_alarms_are_the_monitors(forecasts_at_once, gated_model, evaluated, monkeypatch):
    monkeypatch.setattr(replay, "_FORECASTS_AT_ONCE", forecasts_at_once)
    a, b = (gated_table(700, seed).assign(site=site) for seed, site in ((2, "a"), (3, "b")))
    a.loc[100:103, "flow"], a.loc[400, "gate"], a.loc[500:540, "rain"] = 1e6, -1e5, np.nan
    b.loc[100:180, "wind"], b.loc[450:490, "flow"] = 0.25, np.nan
    rows = pd.concat([a.drop(range(108, 114)), b.drop(range(150, 156)).drop(range(300, 380))])
    result, page, _ = evaluated(gated_model, rows)

    raised = {}
    for site, own in rows.groupby("site"):
        for time, active in zip(own.time, teb.Monitor(gated_model).run(own).alarms, strict=True):
            raised |= {(site, alarm, time): columns for alarm, columns in active.items()}
    steps = read_for(teb.load(gated_model).schema, rows, TableOptions())
    replayed = {}
    for alarm, episodes in result.replay.episodes.items():
        for episode in episodes:
            own = steps[episode.rows.start : episode.rows.stop]
            keys = [
                (episode.series, alarm, pd.Timestamp(t, tz="UTC")) for t in own.time[own.is_own()]
            ]
            assert {column for key in keys for column in raised[key]} == set(episode.columns)
            replayed |= dict.fromkeys(keys)
    assert replayed.keys() == raised.keys()

    assert raised["a", "unusual", a.time[103]][0] == "flow"
    assert ("a", "no_data", a.time[103]) not in raised
    assert set(result.alarms["no_data"].columns) == {"rain", "wind", "flow"}
    assert result.figures()["wild_values"] == {"gate": 1, "flow": 4}
    assert "left out of the figures and charts: 1 of gate, 4 of flow." in page.text


def test_the_alarms_are_the_monitors_on_a_grid_of_interpolated_rows(gated_model, tmp_path):
    hourly = gated_table(500, 5).assign(site="a").set_index("time")
    hourly.loc[hourly.index[300:380], "flow"] += 8 * hourly.flow.std()
    rows = hourly.drop(columns="site").resample("15min").interpolate().assign(site="a")
    rows.to_csv(path := tmp_path / "finer.csv")
    lines = monitor_command(gated_model, path, "--every=1h")
    result = teb.evaluate(gated_model, path, every="1h")
    replayed = {
        (alarm, row)
        for alarm, episodes in result.replay.episodes.items()
        for episode in episodes
        for row in episode.rows
    }
    assert replayed
    assert replayed == {(alarm, line["step"]) for line in lines for alarm in line["alarms"]}


def test_a_fit_takes_its_own_wild_values_for_unusual_and_not_for_missing(tmp_path):
    rows = gated_table(800, 6)
    rows.loc[700:705, "flow"] = 1e6 * (1 + np.arange(6) / 6)
    result = teb.fit(rows, source="rain", target="flow", history=2, export=False, output=tmp_path)
    assert result.wild_values == {"flow": 6} and not result.replay.episodes["no_data"]
    named = {row for each in result.replay.naming("flow", "unusual") for row in each.rows}
    assert named >= set(range(700, 706))


def test_times_are_on_the_datas_own_clock(gated_model, evaluated):
    rows = gated_table(900, 4).assign(site="a")
    rows.loc[250:300, "rain"] = np.nan
    rows.loc[600:, "gate"] = rows.gate[:300].to_numpy()
    result, page, _ = evaluated(gated_model, rows)
    assert ":00+01:00 to 2024-04-26 12:00+02:00" in page.texts("p")[1 if result.warning else 0]
    assert any("+01:00 to 2024-04-01 13:00+02:00: rain" in each for each in page.texts("li"))
    assert result.link_breaks[0].start.endswith("+02:00")
    assert "Trained on900 rows, 2020-03-19 23:00 to 2021-04-07 16:00, in UTC" in page.text


@pytest.mark.parametrize(
    ("offset", "text"),
    [(np.inf, "2024-03-01"), (0, "2024-03-01 00:00 UTC"), (-12600, "2024-02-29 20:30-03:30")],
)
def test_a_time_names_its_zone_only_if_it_had_one(offset, text):
    time = np.array(["NaT", "2024-03-01"], "M8[us]")
    assert period_of(time, np.array([np.inf, offset])) == (text, text)

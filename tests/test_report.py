"""The report and the evidence behind it. `system/test_report_page.py` draws the charts."""

import re
import shlex
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import coupled_table
from report_support import NOISE, ORIGIN, THRESHOLDS, Case, Page
from scipy import stats

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.data.splits import is_in_last_fifth, keep_rows
from teb_deploy.data.table import TableOptions
from teb_deploy.evidence.provenance import provenance_of, rows_trained_on, share_trained_on
from teb_deploy.evidence.replay import replay_alarms
from teb_deploy.report import charts, wording
from teb_deploy.report.origin import ScoredRows, next_commands
from teb_deploy.schema import Column, Signal

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
UNARMED = replace(THRESHOLDS, link_lost=None)


def shaded(page):
    names = (chart["name"] for chart in page.data["charts"])
    return dict(zip(names, page.data["shaded"], strict=True))


def test_only_the_targets_with_a_link_are_credited():
    page = Case(targets=("flow", "level")).page()
    assert page.texts("h1") == ["Knowing rain helps to forecast flow."]


def test_sources_that_a_model_cannot_tell_apart_are_credited_together():
    page = Case(sources=("rain", "wind")).page()
    assert page.texts("h1") == ["Knowing the sources together helps to forecast flow."]


def test_without_a_link_nothing_suggests_one():
    page = Case(coupling=0, thresholds=UNARMED, horizon=2, series=2).page()
    assert page.texts("h1") == ["There is no evidence that knowing rain helps to forecast flow."]
    assert [chart["name"] for chart in page.data["charts"]] == ["flow", "rain"]
    assert not re.search("strongest|matter|Expected gain|source help", page.text)
    assert "link_lost the source has stopped helping Not armed." in page.text


def test_the_strongest_delay_is_found_within_a_group_of_lags():
    page = Case(lag=24, history=48, horizon=6).page()
    assert "The strongest delay of rain is 1 day." in page.text
    assert {"One step1 hour", "Horizon6 steps, or 6 hours"} <= set(page.texts("tr"))


@pytest.mark.parametrize(
    ("steps", "seconds", "words"),
    [
        (36, 3600, "36 hours"),
        (4, 900, "1 hour"),
        (3, 0.02, "60 milliseconds"),
        (2, 31 * 86400, "2 months"),
        (1, 365 * 86400, "1 year"),
        (2, None, "2 steps"),
    ],
)
def test_lengths_of_time_are_in_words(steps, seconds, words):
    assert wording.duration(steps, seconds) == words


@pytest.mark.parametrize(("stop", "has_ended"), [(1460, False), (1100, True)])
def test_a_broken_link_is_found_and_dated(stop, has_ended):
    case = Case(rows=1460, unlinked=slice(720, stop))
    evaluation = case.evaluation()
    [found] = evaluation.link_breaks
    assert (found.rows.start, found.rows.stop) == pytest.approx((720, stop), abs=8)
    assert (found.end is not None) == has_ended
    assert evaluation.reason.startswith("The link broke around 2015-01-31")
    assert "Too few" not in evaluation.reason and evaluation.verdict != "none"
    page = case.page()
    assert "but the link broke around 2015-01-31" in page.texts("h1")[0]
    assert shaded(page)["The help so far"][0][0] == pytest.approx(730, abs=12)


def test_a_break_names_its_series_and_a_link_that_never_held_gets_no_credit():
    [found] = Case(rows=1200, series=3, unlinked=slice(600, 800)).evaluation().link_breaks
    assert found.series == "site 1"
    page = Case(unlinked=slice(None)).page()
    assert page.texts("h1") == ["The link that training found is lost on these rows."]


@pytest.mark.parametrize("coupling", [0.1, 1])
def test_a_healthy_link_has_no_break(coupling):
    assert not any(Case(coupling=coupling, seed=s).evaluation().link_breaks for s in range(5))


def test_each_series_has_its_own_alarms():
    case = Case(series=2, unlinked=slice(150, 300))
    trace = case.evaluation().trace
    [lost] = replay_alarms(trace, THRESHOLDS, case.recording).episodes["link_lost"]
    assert (lost.series, lost.rows.stop, lost.has_cleared) == ("site 0", 300, False)


def test_an_alarm_is_dated_and_marked_on_the_column_that_it_names():
    limits = replace(UNARMED, blank_rows=(3, 3, 3), frozen_rows=(6, 6, 6))
    case = Case(targets=("flow", "level"), thresholds=limits)
    case.recording.values["target"][240:288, 1] = 0
    case.recording.values["source"][-26:] = np.nan
    page = case.page()
    assert "These rows raise no_data." in page.text
    assert {"2015-01-11 05:00 to 2015-01-12 23:00: level", "2015-01-25 00:00 to the end: rain"} <= {
        *page.texts("li")
    }
    assert (shaded(page)["flow"], shaded(page)["level"]) == ([], [[245, 287]])


def test_a_replay_has_a_dead_series_and_no_training_rows():
    limits = replace(UNARMED, blank_rows=(3, 3), frozen_rows=(None, None))
    case = Case(series=3, thresholds=limits)
    case.recording.values["source"][np.r_[50:60, 170:180, 400:600]] = np.nan
    trace = case.evaluation().trace
    held_out = trace.take(trace.row % 200 >= 160)
    replay = replay_alarms(held_out, limits, case.recording)
    assert [each.rows for each in replay.episodes["no_data"]] == [range(172, 180), range(402, 600)]
    assert replay.rows == 40 + 40 + 200


@pytest.mark.parametrize("series", [1, 4, 500])
def test_training_rows_are_recognised(series):
    recording = Case(rows=4000, series=series).recording
    training = keep_rows(recording, ~is_in_last_fifth(recording))
    provenance = provenance_of(training)
    assert share_trained_on(training, provenance) == 1
    assert share_trained_on(recording, provenance) == pytest.approx(0.8, abs=0.01)
    assert share_trained_on(training[:400], provenance) > 0.8
    assert share_trained_on(Case(rows=4000, series=series, seed=1).recording, provenance) == 0


def test_rows_from_before_the_training_period_are_unseen():
    recording = Case().recording
    is_seen = rows_trained_on(recording, provenance_of(recording[300:500]))
    assert np.flatnonzero(is_seen).tolist() == [*range(300, 500)]


def test_rows_that_could_be_guessed_leave_no_fingerprint():
    recording = Case(rows=4000, series=500).recording
    bits = {role: (values > 0) * 1.0 for role, values in recording.values.items()}
    assert provenance_of(replace(recording, values=bits)).fingerprints == ()


def test_fingerprints_never_change():
    values = dict.fromkeys(("source", "target"), np.arange(64.0)[:, None])
    recording = replace(Case(rows=64).recording, values=values)
    assert provenance_of(recording).fingerprints == (190004905438524,)


def test_cautions_come_first():
    case = Case()
    case.recording.values["target"][:] += 20
    warning, trained_on = case.page(share_trained_on=0.8).texts("p")[:2]
    assert warning.startswith("This model is worse than persistence")
    assert trained_on.startswith("About 80% of these rows were used in training")


@pytest.mark.parametrize("scored", ScoredRows)
def test_only_held_out_rows_are_called_unseen(scored):
    text = Case().page(replace(ORIGIN, scored=scored)).text
    assert ("unseen in training" in text) == (scored is ScoredRows.LAST_FIFTH)
    assert ("had not seen it" in text) == (scored is ScoredRows.CROSS_FITTED)


def test_a_fits_report_says_which_rows_each_figure_is_from(table_fit):
    text = Page(table_fit.report.read_text(encoding="utf-8")).text
    assert "897 from the whole file, each row by a model that had not seen it" in text
    assert "against the baseline, on the last fifth" in text
    assert "They are 180 rows from the last fifth" in text
    assert "fifth" not in Case().page(replace(ORIGIN, scored=ScoredRows.WHOLE_FILE)).text


def test_the_report_says_why_rows_were_left_out(table_model, table, tmp_path):
    gappy = table.assign(flow=table.flow.where(table.index != 400))
    teb.evaluate(table_model, gappy, output=tmp_path / "report.html")
    text = Page((tmp_path / "report.html").read_text(encoding="utf-8")).text
    assert "Rows left out1, where the target is blank" in text
    assert "Nothing is filled in" not in text


@pytest.mark.parametrize("scored", [ScoredRows.LAST_FIFTH, ScoredRows.CROSS_FITTED])
def test_rows_that_an_earlier_model_trained_on_are_not_called_unseen(scored):
    text = Case().page(replace(ORIGIN, scored=scored), share_trained_on=1.0).text
    assert scored.value not in text
    assert "the model that it started from" in text


def test_each_lead_is_drawn_at_the_row_that_it_forecasts_with_its_quantiles():
    case = Case(lag=2, horizon=3)
    page, rain = case.page(), case.recording.values["source"][:, 0]
    assert page.data["leads"] == [1, 2, 3]
    assert np.isnan(page.track("forecast", 1)[:4]).all()
    assert np.allclose(page.track("forecast", 1)[4:], rain[2:-2], atol=0.01)
    high = np.array(page.data["charts"][0]["band"]["high"][1][4:])
    assert np.allclose(high, rain[2:-2] + NOISE * stats.t.ppf(0.95, 30), atol=0.01)
    assert sum(bool(re.match(r"\d hours?\d", row)) for row in page.texts("tr")) == 3


def test_lines_stop_at_each_series_and_at_a_break():
    case = Case(rows=480, series=60)
    page = case.page()
    assert page.data["cuts"] == [*range(0, 480, 8)]
    assert sum(row.startswith("site ") for row in page.texts("tr")) == 60
    case = Case()
    case.recording.breaks[200] = True
    assert case.page().data["cuts"] == [0, 200]


@pytest.mark.parametrize(("factor", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e7)])
def test_values_keep_their_detail_in_any_unit(factor, offset):
    case = Case(series=2)
    flow = case.recording.values["target"][:, 0]
    plain = flow.copy()
    flow[300:] = flow[300:] * factor + offset
    drawn = case.page().track("observed")
    assert np.allclose([*drawn[:300], *(drawn[300:] - offset) / factor], plain, atol=0.01)


def test_rows_past_the_limit_are_thinned_and_keep_their_peaks(monkeypatch):
    monkeypatch.setattr(charts, "_MOST_VALUES", 900)
    case = Case()
    case.recording.values["target"][333] = 100
    page = case.page()
    assert len(page.track("observed")) == 100 and np.nanmax(page.track("observed")) == 100
    assert "one row in 6" in page.text and page.data["cuts"] == [0]


@pytest.mark.parametrize("name", ["</script><script>", '"><img src=x>', "降水量", "{{ 7 }}'; ls"])
def test_names_stay_text(name):
    page = Case(sources=(name,), targets=(name + "2",)).page()
    assert [e.tag for e in page.elements] == [e.tag for e in Case().page().elements]
    assert page.texts("h1") == [f"Knowing {name} helps to forecast {name}2."]
    assert shlex.split(page.texts("pre")[-1])[3:-2] == ["--source", name + "2", "--target", name]


def test_long_names_stay_apart():
    names = ["x" * 99 + "1", "x" * 99 + "2", "y" * 50 + "1" + "y" * 50, "y" * 50 + "2" + "y" * 50]
    short = wording.short_names(names)
    assert len(set(short.values())) == 4 and len(short[names[0]]) < 50


def test_colours_meet_wcag_aa():
    def luminance(colour):
        channels = np.array(list(bytes.fromhex(colour))) / 255
        linear = np.where(
            channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4
        )
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    style = files("teb_deploy.report").joinpath("report.css").read_text(encoding="utf-8")
    colours = re.findall(r"--(\w+): #(\w{6})", style)
    for theme in (dict(colours[: len(colours) // 2]), dict(colours[len(colours) // 2 :])):
        least = dict.fromkeys(["ink", "soft", "green", "amber"], 4.5)
        for name, ratio in (least | dict.fromkeys(["blue", "violet", "red", "grey"], 3)).items():
            for ground in ("paper", "card") if name in least else ("paper",):
                dark, light = sorted(luminance(theme[each]) for each in (name, ground))
                assert light / dark >= ratio, (name, ground)


def test_commands_keep_the_table_options_and_overwrite_nothing(tmp_path):
    (tmp_path / "river-reverse").mkdir()
    table = TableOptions(by="site", delimiter="\t", header=0, missing=[-999, "n/a"])
    origin = replace(ORIGIN, report=tmp_path / "river/report.html", table=table)
    commands = next_commands(origin, Case().schema)
    flags = "--by site --delimiter tab --header 0 --missing -999 --missing n/a"
    assert all(flags in commands[purpose] for purpose in ("monitor", "evaluate", "reverse"))
    assert commands["reverse"].endswith("river-reverse-2")
    assert "reverse" not in next_commands(replace(ORIGIN, data=()), Case().schema)


def test_the_reverse_fit_is_told_what_the_model_inherited():
    source = Signal.of(Column("rain", missing_words=("err",), hold=3))
    schema = replace(Case().schema, source=source, by="site")
    assert "--by site --missing err --hold rain" in next_commands(ORIGIN, schema)["reverse"]


def test_commands_work_when_copied(table_model, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pd.ExcelWriter("my book.xlsx") as book:
        table[["wind"]][:5].to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="the rows", index=False)
    result = teb.evaluate(table_model, "my book.xlsx", sheet="the rows", output="report.html")
    assert result.share_trained_on == 1
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert "Trained on900 rows, 2024-01-01 00:00 to 2024-02-07 11:00" in page.text
    monkeypatch.chdir(tmp_path.parent)
    for command in page.texts("pre")[:2]:
        assert CliRunner().invoke(cli, shlex.split(command)[1:]).exit_code == 0
    assert (tmp_path / "report-new.html").exists()
    assert teb.evaluate(table_model, coupled_table(seed=1)).share_trained_on == 0


def test_a_format_1_file_says_what_its_band_is(tmp_path):
    teb.evaluate(FORMAT_1 / "table/model.onnx", FORMAT_1 / "rows.csv", output=tmp_path / "r.html")
    text = Page((tmp_path / "r.html").read_text(encoding="utf-8")).text
    assert "the band is the mean ± 2 standard deviations" in text
    assert "cannot tell whether these rows were among them" in text

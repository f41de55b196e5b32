"""Each source's scores and every alarm in force, in lines, the server, the report and summaries."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from report_support import Case, Page
from server_support import Server, as_rows, assert_lines, episodes

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.cli.summary import summarise
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE
from teb_deploy.serve.server.streams.packed_alarms import AlarmPacking, blame_as_in_format_2

SOURCES = ["rain", "valve", "wind"]


@pytest.fixture(scope="module")
def strayed(table):
    """Wind and then rain leave their ranges, wind by far more, and at the end `hour` is blank."""
    rows = table[:120].copy()
    rows.loc[60:, "rain"] += 5
    rows.loc[80:, "wind"] += 4.5
    rows.loc[114:, "hour"] = np.nan
    return rows


def command(*arguments, feed=None):
    result = CliRunner().invoke(cli, [*map(str, arguments)], feed)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_lines_dicts_and_frames_name_each_source_and_every_alarm(mixed_model, strayed):
    readings = teb.Monitor(mixed_model).run(strayed)
    printed = command("monitor", mixed_model, "-", feed=strayed.to_csv(index=False))
    lines = [*map(json.loads, printed.splitlines())]
    plain, frame = readings.to_dict(), readings.to_frame()
    for score in SCORES_BY_SOURCE:
        wanted = getattr(readings, score)
        for found in (pd.DataFrame([line[score] for line in lines]), pd.DataFrame(plain[score])):
            assert list(found) == SOURCES
            np.testing.assert_allclose(found.astype(float), wanted, atol=1e-3)
        np.testing.assert_array_equal(frame[[f"{score}_{name}" for name in SOURCES]], wanted)
    assert [line["alarms"] for line in lines] == plain["alarms"]
    assert lines[0]["alarms"] == {}
    assert list(frame.alarms_surge.iloc[[0, -1]]) == [(), ("wind", "rain")]
    assert frame[:1].to_parquet()
    gravest, *_, last = lines[-1]["alarms"].items()
    assert (gravest, last) == (("no_data", ["hour"]), ("surge", ["wind", "rain"]))


def test_a_lone_source_has_no_scores_of_its_own_listed(table, table_model):
    assert "by_source" not in command("monitor", table_model, "-", feed=table[:5].to_csv())
    assert not {*SCORES_BY_SOURCE} & {*teb.Monitor(table_model).run(table[:5]).to_dict()}


def test_the_server_keeps_scores_and_the_order_of_blame_across_a_restart(
    tmp_path, mixed_model, strayed
):
    rows, readings = as_rows(strayed, first_step=0), teb.Monitor(mixed_model).run(strayed)
    with Server(tmp_path, mixed_model) as server:
        lines = server.lines("gauge", rows)
        drawn = server.call("GET", "/live")[1]["chosen"]["by_source"]
        server.stop()
    assert_lines(lines, readings)
    assert [each["name"] for each in drawn] == SOURCES
    assert drawn[2]["total"][100] == pytest.approx(
        np.nansum(readings.gain_by_source[:101, 2]), 1e-3
    )
    with Server(tmp_path, mixed_model) as server:
        assert json.dumps(server.lines("gauge", rows)) == json.dumps(lines)
        assert server.call("GET", "/live")[1]["chosen"]["by_source"] == drawn
        assert server.call("GET", "/streams/gauge")[1]["alarms"] == lines[-1]["alarms"]
        [surge] = episodes(server, "?alarm=surge&active=true")
        outputs = server.call("GET", "/v2/models/model")[1]["outputs"]
    assert surge["columns"][:2] == ["wind", "rain"]
    assert {"name": "gain_by_source", "datatype": "FP64", "shape": [-1, 3]} in outputs


@pytest.mark.parametrize("column_count", [3, 300])
def test_a_record_gives_its_alarms_back_in_their_order(column_count):
    names = tuple(f"column {number}" for number in range(column_count))
    packing = AlarmPacking(names)
    steps = [{"no_data": order[:1], "surge": order} for order in permutations(names[-3:])]
    steps += [{}, dict.fromkeys(("no_data", "link_lost", "unusual", "surge"), names[::-1])]
    records = np.zeros(len(steps), [("alarm", "u1"), ("blamed", packing.dtype)])
    packing.write(records, steps)
    assert json.dumps(packing.read(records)["alarms"]) == json.dumps(steps)


def test_a_record_of_format_2_keeps_its_gravest_alarm():
    packing = AlarmPacking(tuple("abcdefghij"))
    old = np.array([(0, b""), (3, b"\x40\x40")], [("alarm", "u1"), ("alarm_columns", "S2")])
    records = np.zeros(2, [("alarm", "u1"), ("blamed", packing.dtype)])
    records["alarm"] = old["alarm"]
    blame_as_in_format_2(old, records)
    assert packing.read(records)["alarms"] == [{}, {"unusual": ("b", "j")}]


def test_the_report_and_the_summary_name_the_link_that_was_cut(
    mixed_model, table, tmp_path, capsys
):
    rows = table[:500].copy()
    rows.loc[300:, "rain"] = table.rain[700:].to_numpy()
    evaluation = teb.evaluate(mixed_model, rows, output=tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "link_lost names rain." in page.text and "only together" not in page.text
    charts, shaded = page.data["charts"][-3:], page.data["shaded"][-3:]
    assert charts[0]["name"] == "rain" and [*map(bool, shaded)] == [True, False, False]
    totals = {chart["name"]: chart["lines"][0]["tracks"][0][-1] for chart in charts}
    wanted = dict(zip(SOURCES, evaluation.trace.gain_by_source.sum(0), strict=True))
    assert totals == pytest.approx(wanted, abs=0.01)

    summarise(evaluation.figures(), as_json=False)
    summary = capsys.readouterr().out
    assert "raised 1×, for rain)" in summary
    [row] = [line.split() for line in summary.splitlines() if line.startswith("rain ")]
    assert row[-3:] == ["1", "step", "armed"] and row[-4] != "not"


def test_the_report_says_where_sources_are_scored_only_together():
    assert "scores its 2 sources only together" in Case(sources=("rain", "wind")).page().text
    assert "only together" not in Case().page().text


def test_show_and_the_card_have_a_row_for_each_source(mixed_fit):
    head = mixed_fit.folder / "head"
    shown, card = command("show", head), (head / "README.md").read_text(encoding="utf-8")
    assert "links armed rain" in " ".join(shown.split()) and "`link_lost`: rain" in card
    for text in (shown, card):
        [row] = [line for line in text.splitlines() if "source wind" in line]
        assert "transfer, 0." in row and "delay 1 step" in row

"""What streams keep for the live page, and what the page is given to draw."""

import gzip
import signal
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from runtime_rows import format_1_info
from server_support import Server, as_rows, eventually
from sites import HORIZON, as_dicts

import teb_deploy as teb
from teb_deploy.charting import chart_library
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.serve.server.page import charts
from teb_deploy.serve.server.streams import drawings
from teb_deploy.serve.server.streams.drawings import Drawings
from teb_deploy.serve.server.streams.records import RECENT_STEPS, Records


class Case:
    """Blank hourly records of a model with this target, and the points that they give."""

    def __init__(self, target, outcome=None, steps=2):
        self.schema = Schema(
            source=Signal((1,)),
            target=target,
            outcome=outcome,
            history=1,
            horizon=2,
            step_seconds=3600,
            max_gap=1.5,
        )
        self.info, self.streams = format_1_info(self.schema), {}
        self.layout = Records(self.info)
        self.drawings = Drawings(self.layout, self.streams)
        self.records = np.zeros(steps, self.layout.record)
        self.records["step"], self.records["ready"] = np.arange(steps), True
        self.records["time"] = np.datetime64("2024", "h") + np.arange(steps)

    @property
    def points(self):
        return self.drawings.read(b"", self.records)

    def feed(self, name):
        stream = self.streams[name] = SimpleNamespace(drawing=bytearray())
        self.drawings.share()
        points = b"".join(self.drawings.packed_points(self.records, None))
        stream.drawing += points[-self.drawings.most_bytes :]
        return stream


def test_a_forecast_stands_on_its_row_and_does_not_cross_a_pause():
    case = Case(Signal.of(Column("flow")), steps=6)
    case.records["time"][3:] += np.timedelta64(1, "D")
    case.records["prediction"][..., 0] = 10 * np.arange(6)[:, None] + [1, 2]
    [flow] = charts.target_curves(case.schema)
    assert charts.timeline(case.schema, case.points)["breaks"] == [0, 0, 0, 1, 0, 0]
    drawn = [charts.forecasts(case.info, case.points, flow, lead)["prediction"] for lead in (1, 2)]
    np.testing.assert_equal(drawn[0], [np.nan, 1, 11, np.nan, 31, 41, 51, 52])
    np.testing.assert_equal(drawn[1], [np.nan, np.nan, 2, np.nan, np.nan, 32, 51, 52])


def test_each_class_has_a_curve_of_its_chance():
    case = Case(Signal.of(Column("lamp", ("red", "amber", "green"))), outcome=(3,), steps=3)
    case.records["target"][:, 0] = 2, np.nan, 0
    case.records["prediction"], case.records["baseline"] = (0.1, 0.2, 0.7), (0.3, 0.3, 0.4)
    red, _, green = charts.target_curves(case.schema)
    assert green.name == "lamp: chance of green"
    np.testing.assert_equal(charts.observed(case.points, red), [0, np.nan, 1])
    drawn = charts.forecasts(case.info, case.points, green, 1)
    assert {name: line[-1] for name, line in drawn.items()} == {"prediction": 0.7, "baseline": 0.4}


def test_a_long_vector_shows_its_first_values():
    case = Case(Signal((500,)))
    case.records["target"] = np.arange(500)
    curves = charts.target_curves(case.schema)
    assert [charts.observed(case.points, curve)[0] for curve in curves] == list(range(64))


def test_of_a_stack_of_frames_the_first_stands_beside_its_forecast():
    records = Case(Signal((15, 4, 2)), outcome=(3, 4, 2), steps=3).records
    records["target"][2, 3:] = 9
    records["target"][2, 1] = records["prediction"][0, 1, 1] = 1
    drawn = charts.frames(records, lead=2)
    assert drawn["observed"] == drawn["prediction"] == [[[0, 255, 0]] * 2] * 4
    assert list(charts.frames(records[:1], lead=1)) == ["observed"]


@pytest.mark.parametrize("shape", [(2, 3), (1, 2, 3), (1, 1, 2, 3)])
def test_grey_frames_are_drawn_in_their_own_units(shape):
    records = Case(Signal(shape)).records
    records["target"][1] = [[0, 51, 255], [np.nan, np.inf, 102]]
    records["prediction"][0] = [-9, 51, 300]
    drawn = charts.frames(records, lead=1)
    assert drawn["observed"] == [[[0], [51], [255]], [[0], [0], [102]]]
    assert drawn["prediction"] == [[[0], [51], [255]]] * 2


def test_streams_share_their_memory_and_keep_their_newest_rows(monkeypatch):
    case = Case(Signal((1,)), steps=250)
    allowed = 300 * case.drawings.point.itemsize
    monkeypatch.setattr(drawings, "_BYTES_FOR_A_MODEL", allowed)
    first = case.feed("first")
    assert len(case.drawings.read(first.drawing, case.records[:0])) == RECENT_STEPS + 1
    for name in "abcde":
        case.feed(name)
        assert sum(len(stream.drawing) for stream in case.streams.values()) <= allowed
    for records, start in ((case.records[:0], 200), (case.records[120:], 120)):
        assert list(case.drawings.read(first.drawing, records)["step"]) == list(range(start, 250))


def test_format_1_scores_outlast_their_records():
    case = Case(Signal((4, 4)), steps=9)
    case.records["gain"], case.records["target"] = np.arange(9) / 2, 7
    scores = case.records[list(case.layout.scores.names)].astype(case.layout.scores)
    drawing = case.drawings.from_scores(scores.tobytes(), case.records[-2:].tobytes())
    points = case.drawings.read(drawing, case.records[-2:])
    np.testing.assert_equal(points["gain"], np.arange(9) / 2)
    np.testing.assert_equal(points["target"][:, 0], [np.nan] * 7 + [7, 7])


def chosen(server, **choices):
    return server.call("GET", f"/live?{urlencode(choices)}")[1]["chosen"]


def test_every_lead_and_kind_is_drawn_as_the_library_forecasts_it(tmp_path, sites, sites_model):
    table = sites[sites.site == "north"][:12]
    readings = teb.Monitor(sites_model).run(table)

    def assert_drawn(line, by_lead):
        expected = [np.nan, np.nan, *by_lead[:-2, 1], *by_lead[-1]]
        assert np.isfinite(expected).sum() > 8
        np.testing.assert_allclose(np.array(line, float), expected, 2e-3, 2e-3)

    with Server(tmp_path, sites_model) as server:
        server.lines("north", [row | {"time": row["time"].isoformat()} for row in as_dicts(table)])
        for position, name in enumerate(["level", "flow", "calls", "sky: chance of storm", "wind"]):
            drawn = chosen(server, target=name, lead=HORIZON)["target"]
            if drawn["is_chance"]:
                assert drawn["observed"] == list(table.sky == "storm") and "low" not in drawn
                assert_drawn(drawn["prediction"], readings.chances()["storm"])
                chance = readings.baseline_distribution.chance_above(1)[..., position]
                assert_drawn(drawn["baseline"], chance)
            else:
                assert_drawn(drawn["baseline"], readings.baseline[..., position])
                assert_drawn(drawn["low"], readings.quantile(0.05)[..., position])
                assert_drawn(drawn["high"], readings.quantile(0.95)[..., position])
        assert chosen(server, source="sun")["source"]["observed"] == list(table.sun)
        fallen_back = chosen(server, target="nothing", lead="0")["choices"]
    assert [choice["chosen"] for choice in fallen_back.values()] == ["level", "rain", "1"]


def test_saved_charts_survive_a_crash(tmp_path, table, table_model):
    with Server(tmp_path, table_model, "--save-every=0.1") as server:
        for row in as_rows(table[:30]):
            server.lines("gauge", row)
        eventually(lambda: server.call("GET", "/streams/gauge")[1]["saved_step"] == 29)
        before = chosen(server)
        server.stop(signal.SIGKILL)
    with Server(tmp_path, table_model) as server:
        assert chosen(server) == before
    assert before["source"]["observed"] == pytest.approx(list(table.rain[:30]))
    assert before["timeline"]["times"][1] == np.datetime64("2024-01-01T01", "ms").astype(int)


def test_the_library_is_compressed_kept_and_open_to_all(tmp_path, table_model):
    with Server(tmp_path, table_model, env={"TEB_TOKEN": "open-sesame"}) as server:
        path = server.call("GET", "/")[1].partition('<script defer src="')[2].partition('"')[0]
        request = Request(server.url + path, headers={"Accept-Encoding": "gzip"})
        with build_opener(ProxyHandler({})).open(request) as response:
            assert gzip.decompress(response.read()) == chart_library("serve")
        headers = response.headers
        assert server.call("GET", f"/{path}", None, {"If-None-Match": headers["ETag"]})[0] == 304
    assert "immutable" in headers["Cache-Control"]
    assert "unsafe" not in headers["Content-Security-Policy"]


def test_the_last_of_many_targets_can_be_drawn():
    case = Case(Signal.of(*(Column(f"ch{number}") for number in range(128))))
    case.records["prediction"][..., 127] = 7
    curve = charts.target_curves(case.schema)[127]
    assert charts.forecasts(case.info, case.points, curve, 1)["prediction"][-1] == 7

"""The live view, on hand-made readings of each kind of target."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

from teb_deploy.data.recording import Recording
from teb_deploy.monitor.source_view import source_lines
from teb_deploy.monitor.tally import Tally
from teb_deploy.monitor.view import View
from teb_deploy.runtime.results import Reading
from teb_deploy.schema import Column, Schema, Signal, Thresholds

NEEDLE = Schema(target=Signal((15, 32, 32)), outcome=(3, 32, 32), history=3, dtype="float32")
WAVES = Schema(target=Signal.of(Column("signal")), history=100, horizon=20, dtype="float32")
VALVE = Schema(
    target=Signal.of(Column("valve", ("half", "open", "shut\x1b"))), outcome=(3,), history=1
)


def screen(schema, truth, prediction, baseline, *, breaks=(), chunk=2, **console):
    count = len(truth)
    truth = np.asarray(truth, schema.dtype).reshape(count, *schema.target.shape)
    rows = Recording(schema, {"target": truth}, np.isin(np.arange(count), breaks))
    prediction, baseline = (
        np.broadcast_to(np.asarray(values, schema.dtype), (count, *schema.forecast_shape))
        for values in (prediction, baseline)
    )
    thresholds = Thresholds(1, 1, 1, 1)
    info = SimpleNamespace(
        schema=schema, thresholds=thresholds, derived_scores=(), freedom=(), sources_told_apart=()
    )
    view = View(info, Tally())
    for start in range(0, count, chunk):
        part = slice(start, start + chunk)
        steps = np.arange(count)[part]
        fields = prediction[part], None, baseline[part], steps, steps, None, steps, None, None
        view.add(rows[part], Reading(*fields))
    text = io.StringIO()
    Console(file=text, **{"width": 80, "height": 24} | console).print(view)
    return text.getvalue().splitlines()


@pytest.mark.parametrize("chunk", [1, 2, 3])
def test_a_long_forecast_is_set_against_its_own_row_and_runs_on_past_the_truth(chunk):
    forecasts = (np.arange(3)[:, None] + np.arange(1, 21) + 0.5)[..., None]
    lines = screen(WAVES, [0, 1, 2], forecasts, -forecasts, chunk=chunk)
    assert " ".join(lines[2].split()) == "signal 2 forecast 2.5 baseline -2.5 next 3.5"
    assert lines[3].split()[0] == "22.5" and len(lines[3].rstrip()) == 80


def test_no_forecast_is_held_against_the_row_after_a_break():
    assert "forecast –" in screen(WAVES, [0, 1, 2], 7, 7, breaks=[2])[2]


def test_a_class_shows_the_chance_that_it_was_given():
    chances = [[[0.1, 0.7, 0.2]], [[0.1, 0.3, 0.6]]]
    legend = " ".join(screen(VALVE, [0, 1], chances, [0.5, 0.25, 0.25])[2].split())
    assert legend == "chance of valve open forecast 0.7 baseline 0.25 next shut\ufffd"
    assert screen(VALVE, [0, np.nan], np.nan, np.nan)[2].count("–") == 4


@pytest.mark.parametrize(("width", "height", "side"), [(80, 24, 26), (120, 40, 32)])
def test_the_needle_shows_its_first_three_channels_whole(width, height, side):
    truth, (red, green, blue) = np.ones((2, 15, 32, 32)), np.eye(3)[..., None, None]
    truth[:, :3] = red
    size = {"width": width, "height": height}
    plain = screen(NEEDLE, truth, green, blue, **size)
    assert len(plain) < height
    assert plain[3 : 3 + side // 2] == [" ".join(["▀" * side] * 3)] * (side // 2)
    colours = {"force_terminal": True, "color_system": "truecolor", "no_color": False}
    row = screen(NEEDLE, truth, green, blue, **size, **colours)[3]
    assert row.index("2;255;0;0") < row.index("2;0;255;0") < row.index("2;0;0;255")


def test_of_many_sources_a_lost_one_and_the_strongest_are_shown_on_one_scale():
    expected = {"idle": [0, 0.1], "[red]\x1b": [7, np.nan], "weak": [1, 0], "cut": [0, 0.01]}
    expected = {name: np.array(scores) for name, scores in expected.items()}
    gains = dict.fromkeys(expected, np.array([-1, 2]))
    lines = source_lines(expected, gains, lost=["cut"], most=3, width=80)
    assert lines[0].plain.startswith("3 of 4 sources")
    assert [line.plain.split() for line in lines[1:]] == [
        ["[red]\ufffd", "–", "0.500", "█"],
        ["weak", "0.000", "0.500", "▂▁"],
        ["cut", "0.010", "0.500", "▁▁"],
    ]

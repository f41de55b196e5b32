"""The tutorial's code and commands, run from the page, print what the page shows."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")
FIGURE = re.compile(r"\d{4}-\d\d-\d\d|-?\d+(?:\.\d+)?")
DAYS = 3
"""By which an alarm or a break may move, since another processor trains a slightly other model."""


def blocks(language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    return [text for each, text in fenced if each == language]


def shown(words):
    (block,) = (text for text in blocks("") if words in text)
    return block


def run(folder, words):
    """The page's one command that has these words, less any redirection."""
    (line,) = (line for line in "".join(blocks("sh")).splitlines() if words in line)
    program, *arguments = shlex.split(line.partition(">")[0])
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True)


def assert_alike(on_page, printed, **tolerance):
    """The words are the same, up to any ellipsis on the page, and the figures are close."""
    on_page, ellipsis, _ = on_page.partition(" …")
    words, printed_words = (FIGURE.sub("#", text).split() for text in (on_page, printed))
    assert words == (printed_words[: len(words)] if ellipsis else printed_words)
    for stated, found in zip(FIGURE.findall(on_page), FIGURE.findall(printed), strict=False):
        if stated.count("-") == 2:
            assert abs(date.fromisoformat(found) - date.fromisoformat(stated)).days <= DAYS
        else:
            assert float(found) == pytest.approx(float(stated), **tolerance)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("tutorial")):
        exec(blocks("python")[0], {})
    return folder


@pytest.fixture(scope="module")
def fitted(folder):
    return run(folder, "teb-deploy fit")


@pytest.fixture(scope="module")
def monitored(folder, fitted):
    return run(folder, "--quantile")


@pytest.fixture(scope="module")
def lines(monitored):
    return [json.loads(line) for line in monitored.stdout.splitlines()]


def test_the_summary_of_fit(fitted):
    assert_alike(shown("transfer_entropy"), fitted.stderr + fitted.stdout, rel=0.15)


def test_the_line_of_a_rainy_day(lines):
    stated = json.loads(blocks("json")[0])
    found = lines[stated["step"]]
    assert list(found) == list(stated)
    for key, value in stated.items():
        # One row's scores move far more between models than its forecasts do.
        is_score = key in ("expected_gain", "surprise", "kl", "gain")
        tolerance = {"rel": 0.3, "abs": 0.7} if is_score else {"abs": 0.2}
        is_figure = isinstance(value, float | dict)
        assert found[key] == (pytest.approx(value, **tolerance) if is_figure else value), key


def test_the_summary_of_the_monitor(monitored):
    assert_alike(shown("Alarms raised"), monitored.stderr, rel=0.1, abs=0.15)


@pytest.mark.parametrize("alarm", ["unusual", "link_lost"])
def test_the_day_on_which_each_alarm_comes(lines, alarm):
    (day,) = re.findall(rf"`{alarm}`[^`.]* on the (\d+)th", PAGE)
    first = next(line["time"] for line in lines if alarm in line["alarms"])
    assert abs(date.fromisoformat(first[:10]) - date(2024, 9, int(day))).days <= DAYS


def test_the_break_that_evaluate_finds(folder, fitted):
    assert_alike(shown("The link broke"), run(folder, "teb-deploy evaluate").stdout, rel=0.25)


def test_the_monitor_in_python_has_a_forecast(folder, fitted):
    with contextlib.chdir(folder):
        exec(blocks("python")[-1], names := {})
    assert names["reading"].ready

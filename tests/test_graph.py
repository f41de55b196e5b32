"""`scan` without a target, on tables whose direct links are known."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy import roll
from scipy.signal import lfilter
from series_samples import sites, trials

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.data.table.split import tables as opening
from teb_deploy.graph import links as graph_links
from teb_deploy.graph.regression import Regression

ROWS = 1000
TIME = np.arange(ROWS)


def noise(count, rows=ROWS):
    return np.random.default_rng(0).standard_normal((count, rows))


def smooth(shocks, memory=0.6):
    return lfilter([1], [1, -memory], shocks)


def delays(data, **options):
    graph = teb.scan(pd.DataFrame(data), **options)
    return {(link.source, link.target): link.delay for link in graph.links}


def chain(response=np.positive, rows=ROWS):
    """`a` drives `b`, which drives both `y` and an echo that comes in time to forecast `y`."""
    a, b, echo, y = noise(4, rows)
    a = smooth(a)
    b = roll(a, 1) + b / 2
    return {"a": a, "b": b, "echo": roll(b, 1) + echo / 2, "y": response(roll(b, 3)) + y / 2}


CHAIN = {("a", "b"): 1, ("b", "echo"): 1, ("b", "y"): 3}


@pytest.mark.parametrize("response", [np.positive, np.abs, np.sign, lambda x: np.sin(2 * x)])
def test_neither_a_chain_nor_a_common_cause_adds_a_link(response):
    assert delays(chain(response)) == CHAIN


def test_blanks_in_a_cause_do_not_credit_its_echo():
    table = pd.DataFrame(chain())
    assert delays(table.mask(np.random.default_rng(1).random(table.shape) < 0.15)) == CHAIN


def test_columns_that_multiply_are_read_by_their_logarithms():
    assert delays(np.exp(pd.DataFrame(chain()))) == CHAIN


def test_a_links_nats_are_those_given_the_other_columns():
    x, other, rest = noise(3, 4000)
    table = pd.DataFrame({"x": x, "other": other, "y": roll(x, 2) + 2 * roll(other, 1) + rest})
    nats = [link.transfer_entropy for link in teb.scan(table).links]
    assert nats == pytest.approx([np.log(5) / 2, np.log(2) / 2], abs=0.03)


def test_two_bits_act_only_together():
    first, second, idle = noise(3) > 0
    table = pd.DataFrame({"p": first, "q": second, "idle": idle})
    links = teb.scan(table.assign(y=roll(first, 1) ^ roll(second, 3))).links
    found = {(link.source, link.target, link.delay, link.together_with) for link in links}
    assert found == {("p", "y", 1, "q"), ("q", "y", 3, "p")}
    assert [link.transfer_entropy for link in links] == pytest.approx([np.log(2)] * 2, abs=0.03)


def test_a_column_that_sums_up_two_causes_does_not_replace_them():
    a, b, rest = noise(3, 2000)
    counts = np.random.default_rng(1).poisson(np.exp(0.6 * roll(a + b, 2)))
    found = delays({"a": a, "b": b, "sum": roll(a + b, 1) + rest / 2, "y": counts})
    assert found == {("a", "sum"): 1, ("b", "sum"): 1, ("a", "y"): 2, ("b", "y"): 2}


def test_a_source_may_change_only_the_spread():
    x, rest = noise(2, 3000)
    (link,) = teb.scan(pd.DataFrame({"x": x, "y": np.exp(roll(x, 2) / 2) * rest})).links
    assert (link.source, link.delay, link.acts_on) == ("x", 2, "spread")


def test_classes_and_angles_are_sources_and_targets():
    drive, first, second, third = noise(4)
    state = np.digitize(roll(drive, 1) + first / 2, [-0.5, 0.5])
    table = {"drive": drive, "valve": np.array(["shut", "half", "open"])[state]}
    table["vane"] = (120 * roll(state == 1, 2) + 30 * second) % 360
    table["y"] = np.cos(np.radians(roll(table["vane"], 1))) + third / 2
    expected = {("drive", "valve"): 1, ("valve", "vane"): 2, ("vane", "y"): 1}
    assert delays(table, kind={"vane": "angle"}) == expected


def test_a_distant_delay_is_found_unless_the_history_ends_before_it():
    x, rest = noise(2)
    table = {"x": x, "y": smooth(roll(x, 40) / 2 + rest)}
    assert delays(table) == {("x", "y"): 40}
    assert delays(table, history=39) == {}


def test_random_walks_are_linked_by_their_steps_and_not_by_their_levels():
    a, b, c, d = noise(4)
    steps = pd.DataFrame({"a": a, "b": b + roll(a, 2) / 2, "c": c + 0.2, "d": d + 0.2})
    assert delays(steps.cumsum()) == {("a", "b"): 2}


def test_heavy_tails_neither_hide_a_link_nor_make_one():
    a, b, c = noise(3) / np.abs(np.random.default_rng(1).standard_normal(ROWS)) ** 0.7
    assert delays({"a": a, "b": smooth(b + roll(a, 1) / 2), "c": c}) == {("a", "b"): 1}


@pytest.mark.parametrize("has_dates", [False, True])
def test_a_shared_day_is_no_link(has_dates):
    a, b, c = noise(3)
    day = 2 * np.sin(TIME * np.pi / 12) + 3 * (TIME % 24 < 9)
    table = {"a": a + day, "b": b + day[(TIME - 2) % 24], "c": c + roll(a, 1) + day}
    if has_dates:
        table["time"] = pd.date_range("2024-01-01", periods=ROWS, freq="h")
    assert delays(table, calendar=has_dates) == {("a", "c"): 1}


def test_a_given_column_explains_its_effects_and_is_not_in_the_graph():
    table = pd.DataFrame(chain())
    assert ("echo", "y") in delays(table.drop(columns="b"))
    graph = teb.scan(table, given="b")
    assert (graph.columns, graph.links) == (("a", "echo", "y"), ())


def test_a_given_column_that_is_known_ahead_explains_its_own_row():
    weather, rest = noise(2)
    table = {"weather": weather, "outlook": roll(weather, -1), "y": weather + rest}
    assert delays(table, given="weather") == {("outlook", "y"): 1}
    assert delays(table, given="weather", ahead="weather") == {}


def test_series_are_found_and_kept_apart():
    assert delays(sites()) == {("x", "y"): 1}
    assert delays(sites(link=0), by="site") == {}
    assert delays(trials(count=100), by="trial") == {("x", "y"): 1}
    assert delays(trials(steps=4).drop(columns="t"), by="trial") == {("x", "y"): 1}


@pytest.mark.parametrize("first", ["x", "y"])
def test_an_interpolated_echo_is_no_source(first):
    y, rest = noise(2, 2000)
    y, rows = smooth(y), np.arange(2000)
    table = pd.DataFrame({"x": np.interp(rows, rows[::6], (roll(y, 1) + rest)[::6]), "y": y})
    assert delays(table.sort_index(axis=1, ascending=first == "x")) == {}


def test_a_held_column_is_only_a_source(capsys):
    lab, rest = noise(2)
    table = {"lab": np.where(TIME % 4, np.nan, lab), "y": roll(lab[::4].repeat(4), 1) + rest}
    assert delays(table | {"t": TIME}, hold="lab") == {("lab", "y"): 1}
    assert "only as sources" in capsys.readouterr().err


def test_useless_columns_are_named_and_a_copy_hides_no_link():
    table = pd.DataFrame(chain())
    table = table.assign(
        stuck=1.0,
        remark=[f"note {row}" for row in TIME],
        late=table.y.where(TIME > 800),
        fahrenheit=(1.8 * table.b + 32).round(2).where((TIME > 400) | (table.b < 0)),
    )
    graph = teb.scan(table)
    assert {(link.source, link.target): link.delay for link in graph.links} == CHAIN
    reasons = {"stuck": "constant", "remark": "classes", "late": "blank", "fahrenheit": "'b'"}
    assert graph.skipped.keys() == reasons.keys()
    assert all(word in graph.skipped[name] for name, word in reasons.items())


def test_two_meters_that_only_rise_are_no_copies():
    a, b = noise(2)
    assert delays(pd.DataFrame({"a": 9 + a, "b": 9 + b + roll(a, 1)}).cumsum()) == {("a", "b"): 1}


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    assert delays(unit * pd.DataFrame(chain())) == CHAIN


def test_a_short_table_shows_a_strong_link():
    x, rest = noise(2, 80)
    table = {"x": x, "y": roll(x, 1) + rest / 4}
    assert delays(table) == {("x", "y"): 1}
    hours = pd.date_range("2024-01-01", periods=80, freq="h")
    assert delays(table | {"time": hours}) == {("x", "y"): 1}


def test_a_long_table_is_searched_in_its_latest_rows(monkeypatch, capsys):
    monkeypatch.setattr(graph_links, "_MOST_ROWS", 600)
    x, rest = noise(2)
    table = {"x": x, "y": roll(x, 1) + rest, "stops": np.where(TIME < 300, roll(rest, 500), 0)}
    assert delays(table) == {("x", "y"): 1}
    assert "latest 600 rows" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["normal", "wide where the column is", "rare events"])
def test_the_score_test_keeps_its_level(case):
    rng, rows, log_p = np.random.default_rng(0), np.arange(300), []
    for _ in range(400):
        column, outcome = rng.standard_normal((2, 300))
        if case == "wide where the column is":
            outcome *= column**2
        if case == "rare events":
            column, outcome = 1.0 * (column > 1), 1.0 * (outcome > 2)
        fit = Regression.fit(np.ones((300, 1)), outcome, rows, rows, is_bounded=False)
        log_p.append(fit.score(column[:, None]).log_p)
    assert np.mean(np.exp(log_p) < 0.05) < 0.075


def test_the_command_reads_its_file_once_and_shows_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"a": "$a_1$ [b]", "y": "<y>\x1b[2J"}
    pd.DataFrame(chain()).rename(columns=names).to_csv("t.csv", index=False)
    opened, read = [], opening._table
    monkeypatch.setattr(opening, "_table", lambda *a, **k: opened.append(a) or read(*a, **k))

    shown = CliRunner().invoke(cli, "scan t.csv --plot g.svg", catch_exceptions=False).stdout
    assert len(opened) == 1
    assert shown.splitlines()[0].split() == ["source", "target", "delay", "nats"]
    assert "$a_1$ [b]" in shown and "\x1b" not in shown and "Found 3 direct links" in shown
    ElementTree.parse("g.svg")
    assert "<!-- $a_1$ [b] -->" in (tmp_path / "g.svg").read_text()

    result = json.loads(CliRunner().invoke(cli, "scan t.csv --json", catch_exceptions=False).stdout)
    found = {(link["source"], link["target"]): link["delay"] for link in result["links"]}
    assert found == {(names["a"], "b"): 1, ("b", "echo"): 1, ("b", names["y"]): 3}
    assert all(link["transfer_entropy"] > 0.1 for link in result["links"])


def test_a_graph_without_links_is_drawn_and_no_picture_is_replaced(tmp_path):
    table, path = pd.DataFrame(noise(2, 200).T), tmp_path / "g.png"
    assert teb.scan(table, plot=path).links == ()
    with pytest.raises(teb.TebError, match="already exists"):
        teb.scan(table, plot=path)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table[:30], {}, "Too few rows"),
        (lambda table: table[["a"]], {}, "at least two columns"),
        (lambda table: table[["a"]].assign(stuck=1), {}, "'stuck' is constant"),
        (lambda table: table[["a"]].assign(twice=2 * table.a), {}, "'twice' only repeats 'a'"),
        (lambda table: table, {"given": "z"}, "no column 'z'"),
        (lambda table: table, {"ahead": "b"}, "only given columns"),
        (lambda table: table, {"calendar": True}, "needs a column of dates"),
        (lambda table: table, {"plot": "g.txt"}, "ends in one of"),
        (lambda table: table, {"plot": "g.png", "target": "y"}, "Leave out `target`"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, options, cause):
    with pytest.raises(teb.TebError, match=cause):
        teb.scan(change(pd.DataFrame(chain())), **options)


def test_short_trials_of_a_slow_target_give_no_link_backwards():
    source, noise = np.random.default_rng(0).standard_normal((2, 400, 35))
    target = lfilter([1], [1, -0.95], np.roll(source, 1, 1) + 0.5 * noise)
    rows = pd.DataFrame({"x": source[:, 30:].ravel(), "y": target[:, 30:].ravel()})
    graph = teb.scan(rows.assign(trial=np.arange(400).repeat(5)), by="trial")
    assert [(link.source, link.target) for link in graph.links] == [("x", "y")]

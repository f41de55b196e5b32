"""`scan`: its ranking, its correction for many tests, and the command that it ends with."""

import json
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import coupled_table
from series_samples import sites

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.cli.estimating import _fit_command
from teb_deploy.evidence.verdict import holm_levels


def test_a_messy_table_is_ranked_and_its_useless_columns_are_named():
    table, rows = coupled_table(2000), np.arange(2000)
    messy = table[["time", "rain", "flow", "wind"]].rename(columns={"rain": "it's $rain"})
    messy = messy.assign(
        gappy=table.level.where(rows % 10 > 0),
        stuck=1.0,
        remark=[f"note {row}" for row in rows],
        rare=table.level.where(rows % 3 == 0),
    )
    line = "scan - --target flow --delimiter ';' --decimal , --json"
    text = messy.to_csv(index=False, sep=";", decimal=",")
    result = json.loads(CliRunner().invoke(cli, line, text, catch_exceptions=False).stdout)
    best, *others = result["ranking"]
    assert (best["source"], best["verdict"]) == ("it's $rain", "transfer")
    assert best["interval"][0] < 0.5 * np.log(1.22 / 0.22) < best["interval"][1]
    assert {other["verdict"] for other in others} == {"none"}
    scored = {each["source"]: each["rows"] for each in result["ranking"]}
    # Blanks are filled in, and only the one in the first row delays the start.
    assert scored["gappy"] + 1 == scored["wind"] == best["rows"] == 1997
    reasons = {"stuck": "constant", "remark": "classes", "rare": "only every"}
    assert result["skipped"].keys() == reasons.keys()
    assert all(word in result["skipped"][name] for name, word in reasons.items())
    assert shlex.split(result["command"]) == [
        *("teb-deploy", "fit", "-", "--source", "it's $rain", "--target", "flow"),
        *("--delimiter", ";", "--decimal", ","),
    ]


def test_a_distant_link_is_found_and_the_last_line_fits_it(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table[["level"]].assign(wind=table.wind.shift(-11)).to_csv("a b.csv", index=False)
    shown = CliRunner().invoke(cli, "scan 'a b.csv' --target level", catch_exceptions=False).stdout
    assert shown.splitlines()[1].split()[4] == "transfer"
    assert shown.splitlines()[-1] == "teb-deploy fit 'a b.csv' --source wind --target level"


def test_a_shell_reads_any_name_back():
    names = ("a\nb\x1b[2J'é", "$(date) `x` \\", "\t")
    command = _fit_command("-a.csv", {"given": names})
    assert command.isprintable()
    echoed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], text=True)
    assert echoed.split("\0")[2::2] == ["./-a.csv", *names]


@pytest.mark.parametrize(
    ("p_values", "found"),
    [
        ([0.009, 0.003, 0.004], [True, True, True]),
        ([0.009, 0.004, 0.0041], [False, False, False]),
        ([0.006, 0.001, 0.007], [False, True, False]),
    ],
)
def test_holm_steps_down_and_stops_at_the_first_failure(p_values, found):
    assert list(np.less(p_values, holm_levels(p_values))) == found


def test_a_table_with_nothing_to_try_is_refused(table):
    with pytest.raises(teb.TebError, match=r"No column can be tried.*'stuck'"):
        teb.scan(table[["time", "flow"]].assign(stuck=1), target="flow")


def test_series_in_several_files_are_scanned_with_their_angles_and_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, rng = sites(rows=500), np.random.default_rng(0)
    table["wind"] = rng.normal(0, 30, len(table)).cumsum() % 360
    table["valve"] = rng.choice(["open", "shut"], len(table))
    table[:1000].to_csv("a.csv", index=False)
    table[1000:].to_csv("b.csv", index=False)
    line = "scan a.csv b.csv --target y --calendar --by site --json"
    run = CliRunner().invoke(cli, line, catch_exceptions=False)
    result, notes = json.loads(run.stdout), run.stderr.splitlines()
    found = {each["source"]: each["verdict"] for each in result["ranking"]}
    assert found == {"x": "transfer", "wind": "none", "valve": "none"} and not result["skipped"]
    assert result["command"] == (
        "teb-deploy fit a.csv b.csv --source x --target y --calendar --by site"
    )
    assert len(notes) == len(set(notes))


def test_unlinked_sites_that_share_their_weather_give_none(capsys):
    (finding,) = teb.scan(sites(link=0, rows=700), target="y").ranking
    assert (finding.source, finding.verdict) == ("x", "none")
    assert abs(finding.transfer_entropy) < 0.02
    assert capsys.readouterr().err.count("several series") == 1


def test_an_echo_informs_but_is_not_direct_and_neither_is_a_copy():
    cause, echo, rest = np.random.default_rng(0).standard_normal((3, 800))
    table = pd.DataFrame({"cause": cause, "echo": np.roll(cause, 1) + echo / 2, "copy": 2 * cause})
    ranking = teb.scan(table.assign(y=np.roll(cause, 2) + rest / 2), target="y").ranking
    assert {each.source: (each.verdict, each.direct, each.delay) for each in ranking} == {
        "cause": ("transfer", True, 2),
        "echo": ("transfer", False, None),
        "copy": ("transfer", False, None),
    }


def test_two_columns_that_matter_only_together_come_first_and_are_fitted_together():
    idle, a, b, rest = np.random.default_rng(0).standard_normal((4, 800))
    target = np.sign(np.roll(a, 1) * np.roll(b, 2)) + rest / 2
    text = pd.DataFrame({"idle": idle, "a": a, "b": b, "y": target}).to_csv(index=False)
    run = CliRunner().invoke(cli, "scan - --target y --json", text, catch_exceptions=False)
    result = json.loads(run.stdout)
    found = {each["source"]: (each["direct"], each["together_with"]) for each in result["ranking"]}
    assert found == {"a": (True, "b"), "b": (True, "a"), "idle": (False, None)}
    assert "transfer" not in [each["verdict"] for each in result["ranking"]]
    assert "--source a" in result["command"] and "--source b" in result["command"]

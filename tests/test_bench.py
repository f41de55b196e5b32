"""`bench` times like with like, and says what it leaves out."""

import json
import shutil
import subprocess
import sys
from itertools import groupby

import numpy as np
import pytest
from click.testing import CliRunner

from teb_deploy import load
from teb_deploy.bench import contest, plain, timing
from teb_deploy.bench.pytorch import Weights
from teb_deploy.cli import cli
from teb_deploy.registry.api import resolve

WITHOUT_TORCH = {contest.OURS, contest.SCORES_ONLY, contest.BOUND, contest.PLAIN}


@pytest.fixture(autouse=True)
def short_turns(monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "_TURN_SECONDS", 1e-4)
    monkeypatch.chdir(tmp_path)


def bench(*line):
    return CliRunner().invoke(cli, ["bench", "--seconds", "0.001", *map(str, line)])


def test_every_contender_at_every_width(table_model):
    rows = json.loads(bench(table_model, "--json").stdout)["timings"]
    everyone = WITHOUT_TORCH | {contest.EAGER, contest.TORCHSCRIPT}
    expected = {(name, width) for name in everyone for width in (1, 64, 1024)}
    assert {(r["contender"], r["streams"]) for r in rows} == expected - {(contest.SCORES_ONLY, 1)}


def test_a_compiled_model_races_its_uncompiled_self(table_model):
    shutil.copy(table_model, "model.onnx")
    rows = json.loads(bench("model.onnx", "--compile", "--json").stdout)["timings"]
    assert {row["contender"] for row in rows} == WITHOUT_TORCH | {contest.UNCOMPILED}


def test_the_rivals_compute_the_same_step(mixed_model):
    model, session = load(mixed_model), plain.default_session(mixed_model.read_bytes())
    eager = Weights(resolve(mixed_model.parent / "head"), "cpu").eager(3)
    loop, bare = (make(session, model.info, 3) for make in (plain.run_loop, plain.bare_call))
    fleet = model.streams(3)
    for tick in contest.ticks_for(model.info, 3)[:6]:
        expected = fleet.step(*tick).prediction
        for found in (eager(*tick)[0], loop(*tick)[0], bare(*tick)[0]["prediction"]):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-2)
    assert np.isfinite(expected).all()


def test_a_race_takes_turns_and_reports_known_times(monkeypatch):
    calls = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(calls) * 1e-5)
    contenders = {"quick": (calls.append, [(1,)]), "slow": (calls.append, [(4,)])}
    quick, slow = timing.race(contenders, 64, seconds=1e-3)
    assert (quick.p50_us, quick.p99_us, slow.p50_us) == (10, 10, 40)
    assert slow.steps_per_second == pytest.approx(64 / 40e-6)
    assert len([*groupby(calls)]) > 10


def test_a_head_that_is_elsewhere_is_asked_for_and_checked(table_model, mixed_model):
    shutil.copy(table_model, "model.onnx")
    done = bench("model.onnx")
    assert done.exit_code == 0 and "Name it with --head" in done.stderr
    assert contest.PLAIN in done.stdout and contest.EAGER not in done.stdout
    assert contest.EAGER in bench("model.onnx", "--head", table_model.parent / "head").stdout
    wrong = bench("model.onnx", "--head", mixed_model.parent / "head")
    assert wrong.exit_code == 1 and "was exported from the head" in wrong.stderr


@pytest.mark.parametrize("seconds", ["0", "nan", "1e9"])
def test_an_endless_or_empty_run_is_refused(table_model, seconds):
    assert "--seconds must be" in bench(table_model, "--seconds", seconds).stderr


def test_it_needs_no_torch(table_model):
    absent = dict.fromkeys(["torch", "scipy", "cuda"])
    program = f"import sys; sys.modules.update({absent}); import teb_deploy.cli as c; c.main()"
    line = [sys.executable, "-c", program, "bench", table_model, "--seconds", "0.001", "--json"]
    result = json.loads(subprocess.check_output(line))
    assert {row["contender"] for row in result["timings"]} == WITHOUT_TORCH
    assert ".[train]" in result["left_out"]

"""Users' own frames and classes, from NumPy files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.registry.api import resolve


@pytest.fixture
def lamps(tmp_path, monkeypatch):
    """In 8-bit frames, the source names the row that is lit next."""
    monkeypatch.chdir(tmp_path)
    row = np.random.default_rng(0).integers(4, size=500)
    frames = np.eye(4, dtype=np.uint8)[np.roll(row, 1), :, None].repeat(3, 2) * 255
    np.savez("lamps.npz", source=row, target=frames, rows=np.roll(row, 1))
    np.save("frames.npy", frames)
    np.save("row.npy", row)
    return row, frames


def run(line):
    result = CliRunner().invoke(cli, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_frames_go_from_files_to_the_monitor_in_their_own_units(lamps):
    run("train-prior frames.npy --steps 60")
    assert "transfer: " in run("train-head frames.npy --source row.npy --beta 30 --steps 150")
    run("export --format torchscript")
    lines = [json.loads(line) for line in run("monitor model.pt lamps.npz").splitlines()]
    forecasts = np.array([line["prediction"][0] for line in lines[400:-1]])
    assert abs(forecasts - lamps[1][401:]).mean() < 20
    expected, found = (
        np.mean([line[score] for line in lines[400:]]) for score in ("expected_gain", "gain")
    )
    assert expected == pytest.approx(found, rel=0.5)
    figures = json.loads(run("evaluate model.pt lamps.npz --json"))
    assert figures["verdict"] == "transfer" and "transfer_entropy" not in figures
    assert figures["rmse"]["model"] < figures["rmse"]["baseline"] / 2
    assert "Gain, as a score" in Path("report.html").read_text(encoding="utf-8")


def test_repairing_a_weak_prior_of_frames_is_no_transfer(lamps):
    """The lit row moves down by one at each step, which the prior had no time to learn."""
    frames = np.eye(4, dtype=np.float32)[np.arange(500) % 4, :, None].repeat(3, 2)
    frames += np.random.default_rng(1).normal(0, 0.1, frames.shape)
    weak = teb.train_prior(target=frames, steps=2).config.figures
    figures = teb.train_head(source=lamps[0], target=frames, steps=150).config.figures
    assert figures["verdict"] == "inconclusive" and "No link was found" in figures["reason"]
    assert figures["log_likelihood_baseline"] > weak["log_likelihood"] + 1


def test_a_faint_copy_of_the_sources_last_frame_is_transfer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, noise, unrelated = np.random.default_rng(0).standard_normal((3, 3000, 4, 4), np.float32)
    target = 0.3 * np.roll(source, 1, 0) + noise
    teb.train_prior(target=target, steps=100)
    figures = teb.train_head(source=source, target=target, steps=300).config.figures
    assert figures["verdict"] == "transfer"
    assert figures["rmse"]["model"] < 0.99 * figures["rmse"]["baseline"]
    model = teb.export_model()
    assert teb.evaluate(model, {"source": source, "target": target}).verdict == "transfer"
    assert teb.evaluate(model, {"source": unrelated, "target": target}).verdict == "inconclusive"
    head = teb.train_head(source=unrelated, target=target, steps=300, force=True)
    assert head.config.figures["verdict"] == "inconclusive"


def test_classes_are_forecast_as_chances(lamps):
    run("train-end-to-end lamps.npz --target rows --likelihood categorical --steps 200")
    row = lamps[0]
    scores = teb.load(teb.export_model(format="torchscript")).run(row, np.roll(row, 1))
    np.testing.assert_allclose(scores.prediction[1:].sum(-1), 1, atol=1e-5)
    assert (scores.prediction[1:, 0].argmax(-1) == row[1:]).all()


def test_plain_series_are_a_table(lamps):
    np.savez("series.npz", flow=np.random.default_rng(0).normal(size=200))
    assert "persistence" in run("train-prior series.npz --target flow")


def test_a_head_finds_a_tables_arrays_by_their_roles(lamps):
    rng = np.random.default_rng(0)
    np.savez("series.npz", source=rng.normal(size=200), target=rng.normal(size=(200, 2)))
    run("train-prior series.npz --history 1")
    assert "transfer_entropy" in run("train-head series.npz --beta 30")


def test_a_head_refuses_frames_in_other_units_than_its_priors(lamps):
    row, frames = lamps
    digits = np.random.default_rng(0).integers(256, size=(500, 1, 28, 28), dtype=np.uint8)
    with pytest.raises(teb.TebError, match="from 0 to 1, and this target spans 0 to 255"):
        teb.train_head(source=row, target=digits, prior="rotmnist-prior", steps=2)
    teb.train_prior(target=frames, steps=2)
    with pytest.raises(teb.TebError, match="from 0 to 255, and this target spans 0 to 1"):
        teb.train_head(source=row, target=frames / 255, steps=2)


def test_a_heads_data_may_lack_a_class_and_be_any_kind_of_array(lamps):
    row = lamps[0]
    teb.train_prior(target=row, likelihood="categorical", steps=2)
    head = teb.train_head(source=list(row), target=pd.Series(row % 3), steps=2)
    assert head.config.schema.forecast_shape == (1, 4)


def test_a_sweep_takes_the_options_of_what_it_trains(lamps):
    line = "sweep lamps.npz --end-to-end --target rows --likelihood categorical --history 3"
    assert len(json.loads(run(f"{line} --steps 2 --json"))["points"]) == 6
    assert resolve("sweep/beta-3/head").config.schema.history == 3
    with pytest.raises(teb.TebError, match="beta-3 exists and is not a prior or head"):
        teb.sweep(prior="rotmnist-prior", betas=[2, 3], steps=2, force=True)
    assert not Path("sweep/beta-2").exists()


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"frames": np.ones((50, 2, 2))}, {}, "no array 'target'. It has: frames"),
        ({"target": np.array([{}] * 50)}, {}, "plain numbers"),
        ({"target": np.ones((50, 2, 2))}, {}, "constant"),
        ({"target": np.ones((8, 2, 2))}, {}, "Too few steps"),
        ({"target": np.ones((2, 300, 300), bool)}, {}, "over the limit"),
        ({"target": np.ones((2, 256, 256), bool)}, {"history": 100}, "Shorten `history`"),
        ({"target": np.full((50, 1, 2), [1, np.nan])}, {}, "fill masked pixels"),
        ({"target": np.arange(400.0).reshape(100, 2, 2)}, {"likelihood": "bernoulli"}, "lies in"),
        ({"target": np.ones((50, 2, 2)), "source": np.ones(49)}, {"joint": True}, "equal lengths"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, arrays, options, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(teb.TebError, match=message):
        teb.train_prior(tmp_path / "bad.npz", output=tmp_path / "prior", **options)

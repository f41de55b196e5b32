"""Users' own frames and classes, from NumPy files."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import teb_deploy as teb
from teb_deploy.cli import cli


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
    run("train-head frames.npy --source row.npy --beta 30 --steps 150")
    run("export --format torchscript")
    lines = [json.loads(line) for line in run("monitor model.pt lamps.npz").splitlines()]
    forecasts = np.array([line["prediction"][0] for line in lines[400:-1]])
    assert abs(forecasts - lamps[1][401:]).mean() < 20


def test_classes_are_forecast_as_chances(lamps):
    run("train-end-to-end lamps.npz --target rows --likelihood categorical --steps 200")
    row = lamps[0]
    scores = teb.load(teb.export_model(format="torchscript")).run(row, np.roll(row, 1))
    np.testing.assert_allclose(scores.prediction[1:].sum(-1), 1, atol=1e-5)
    assert (scores.prediction[1:, 0].argmax(-1) == row[1:]).all()


def test_plain_series_are_a_table(lamps):
    np.savez("series.npz", flow=np.random.default_rng(0).normal(size=200))
    assert "persistence" in run("train-prior series.npz --target flow")


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"frames": np.ones((50, 2, 2))}, {}, "no array 'target'. It has: frames"),
        ({"target": np.array([{}] * 50)}, {}, "plain numbers"),
        ({"target": np.ones((50, 2, 2))}, {}, "constant"),
        ({"target": np.ones((8, 2, 2))}, {}, "Too few steps"),
        ({"target": np.ones((2, 300, 300), bool)}, {}, "over the limit"),
        ({"target": np.arange(400.0).reshape(100, 2, 2)}, {"likelihood": "bernoulli"}, "lies in"),
        ({"target": np.ones((50, 2, 2)), "source": np.ones(49)}, {"joint": True}, "equal lengths"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, arrays, options, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(teb.TebError, match=message):
        teb.train_prior(tmp_path / "bad.npz", output=tmp_path / "prior", **options)

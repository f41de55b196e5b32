"""Several NumPy files, and arrays of clips, as series."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.data import arrays
from teb_deploy.data.task import RecordedTask
from teb_deploy.schema import Schema
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.held_table import HeldTable
from teb_deploy.workflow.inputs.loading import load_data


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def video(*shape):
    """Each frame is much like the one before."""
    return noise(*shape).cumsum(0)


def lamps(clips, seed=0):
    """Clips of ten frames, in which the source names the row that is lit next."""
    row = np.random.default_rng(seed).integers(5, size=(clips, 10))
    return row, np.eye(5, dtype=np.float32)[np.roll(row, 1, 1), :, None].repeat(5, 3)


def selection(data=None, source=None, target=None, **options):
    return Selection.of(data, source, target, None, None, options)


def read(data=None, source=None, target=None, **options):
    return load_data(selection(data, source, target, **options), with_source=source is not None)


def lengths(recording):
    return {name: len(rows) for name, rows in recording.rows_by_series()}


def command(line):
    result = CliRunner().invoke(cli, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.mark.parametrize(
    ("target", "step", "clips"),
    [
        (noise(100, 10, 8, 8), (8, 8), 100),
        (noise(20, 10, 3, 8, 8), (3, 8, 8), 20),
        (noise(20, 10, 8, 8, 3), (8, 8, 3), 20),
        (video(200, 8, 8).reshape(20, 10, 8, 8), (8, 8), 20),
        (noise(100, 3, 8, 8), (3, 8, 8), 1),
        (noise(100, 8, 8, 3), (8, 8, 3), 1),
        (noise(100, 2, 5, 8, 8), (2, 5, 8, 8), 1),
        (video(100, 10, 8, 8), (10, 8, 8), 1),
        (noise(100, 8, 8), (8, 8), 1),
    ],
)
def test_an_ambiguous_shape_is_read_one_way_and_the_other_is_named(capsys, target, step, clips):
    recording = read(target=target)
    assert (recording.layout.target.shape, len(lengths(recording))) == (step, clips)
    assert_array_equal(recording.values["target"].ravel(), target.ravel())
    assert f"pass clips={clips == 1}." in capsys.readouterr().err

    other = read(target=target, clips=clips == 1)
    assert len(lengths(other)) == (len(target) if clips == 1 else 1)
    assert "Reading" not in capsys.readouterr().err


def test_a_source_with_one_value_for_each_entry_rules_out_clips(capsys):
    assert read(source=noise(100), target=noise(100, 10, 8, 8)).series is None
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "data", ["takes", "takes/*.npz", "takes/*", ["takes/take10.npz", Path("takes/take9.npz")]]
)
def test_files_are_series_in_the_natural_order_of_their_names(data):
    Path("takes").mkdir()
    Path("takes/README.txt").write_text("Two takes.")
    np.savez("takes/take9.npz", target=noise(7, 3, 4, 4))
    np.savez_compressed("takes/take10.npz", target=noise(5, 3, 4, 4).astype("f2"))
    recording = read(data)
    assert list(lengths(recording).items()) == [("take9", 7), ("take10", 5)]
    assert np.flatnonzero(recording.breaks).tolist() == [0, 7]


def test_files_of_clips_may_differ_in_their_length():
    np.savez("a.npz", target=video(2, 6, 8, 8))
    np.savez("b.npz", target=video(1, 9, 8, 8))
    assert lengths(read("*.npz")) == {"a/1": 6, "a/2": 6, "b/1": 9}


def test_npy_files_of_sources_and_targets_pair_up_in_order():
    for number in (9, 10):
        np.save(f"frames{number}.npy", np.full((number, 2, 2), number))
        np.save(f"light{number}.npy", np.full(number, -number))
    values = read("frames*.npy", source="light*.npy").values
    assert_array_equal(values["source"][:, 0], -values["target"][:, 0, 0])
    with pytest.raises(teb.TebError, match="which are 2, and it names 1"):
        read("frames*.npy", source="light9.npy")


def test_a_list_holds_clips_of_any_length_and_keeps_their_masks():
    masked = np.ma.masked_greater(noise(6, 2, 2), 1)
    recording = read(source=[noise(4), noise(6)], target=[noise(4, 2, 2), masked])
    assert lengths(recording) == {"clip 1": 4, "clip 2": 6}
    assert_array_equal(recording.values["target"][4:], masked.filled(np.nan))


def test_trials_of_plain_series_are_a_long_table():
    np.savez("trials.npz", source=noise(12, 30), target=noise(12, 30, 2))
    recording = read("trials.npz", source="source", clips=True)
    assert recording.layout.is_table and recording.layout.target.shape == (2,)
    assert lengths(recording) == {f"trials/{number}": 30 for number in range(1, 13)}
    for_backtest = HeldTable.read(selection("trials.npz", "source", clips=True), None)
    assert lengths(for_backtest.rows) == lengths(recording)


def test_no_window_crosses_two_clips_and_each_is_held_out_whole():
    recording = read(target=np.arange(20.0)[:, None, None, None] * np.ones((10, 5, 5)), clips=True)
    task = RecordedTask(recording, Schema(**vars(recording.layout), history=3))
    clips_in = {}
    for split, windows in task.windows.items():
        samples = windows.samples()
        assert (samples.windows["target"] == samples.future).all()
        clips_in[split] = set(samples.future.ravel())
    assert sum(map(len, task.windows.values())) == 20 * 7
    assert not clips_in["test"] & (clips_in["train"] | clips_in["validation"])


def test_clips_go_through_training_evaluation_run_and_the_monitor():
    row, frames = lamps(60)
    np.savez("a.npz", source=row[:40], target=frames[:40])
    np.savez("b.npz", source=row[40:, :7], target=frames[40:, :7])
    assert "pass --no-clips" in command("train-prior a.npz b.npz --steps 60").stderr
    assert "transfer: " in command("train-head a.npz b.npz --beta 30 --steps 150").stdout
    command("export --format torchscript")
    model = teb.load("model.pt")

    row, frames = lamps(12, seed=1)
    np.savez("new.npz", source=row, target=frames)
    np.savez("one.npz", source=row[0], target=frames[0])
    figures = json.loads(command("evaluate model.pt new.npz one.npz --json").stdout)
    assert figures["verdict"] == "transfer" and figures["rows"] == 13 * 8
    assert teb.evaluate(model, {"source": row, "target": frames}).rows == 12 * 8

    alone = np.concatenate([model.run(*clip).prediction for clip in zip(row, frames, strict=True)])
    assert np.isnan(alone[::10]).all()
    assert_allclose(model.run(row, frames).prediction, alone, atol=1e-5)
    uneven = teb.Monitor(model).run([row[0], row[1, :4]], [frames[0], frames[1, :4]])
    assert_allclose(uneven.prediction, alone[:14], atol=1e-5)

    output = command("monitor model.pt new.npz one.npz").stdout
    lines = pd.DataFrame(map(json.loads, output.splitlines()))
    assert [*lines.series.unique()] == [*(f"new/{number}" for number in range(1, 13)), "one"]
    assert [*lines.ready] == 13 * [False, *[True] * 9]


def test_clips_that_are_too_short_are_named(capsys):
    clips = [noise(length, 2, 2) for length in (200, 2, 200)]
    teb.train_prior(target=clips, steps=2)
    assert "1 of 3 clips are shorter than a window of 3 steps" in capsys.readouterr().err
    with pytest.raises(teb.TebError, match=r"the longest has 10 steps, .* take 11"):
        teb.train_prior(target=noise(100, 10, 5, 5), history=10, output="other")


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ({"target": noise(9, 6, 6)}, {}, r"\(8, 8\) in 'a', and \(6, 6\) in 'b'"),
        ({"target": noise(9, 3, 8, 8)}, {}, r"\(3, 8, 8\) in 'b'"),
        ({"target": noise(8, 8, 8)}, {}, "of 'b' must have time first, and equal lengths"),
        ({"frames": noise(9, 8, 8)}, {}, "b.npz has no array 'target'"),
        ({"target": noise(0, 8, 8)}, {}, "in b.npz must hold numbers"),
        ({"target": noise(9, 8, 8)}, {"clips": True}, "the same first two axes"),
        ({"target": noise(9, 8, 8)}, {"clips": "yes"}, "takes True or False"),
    ],
)
def test_a_file_that_does_not_fit_is_named(second, options, message):
    np.savez("a.npz", source=noise(9), target=noise(9, 8, 8))
    np.savez("b.npz", source=noise(9), **second)
    with pytest.raises(teb.TebError, match=message):
        read("*.npz", source="source", **options)


def test_tables_do_not_mix_with_arrays_or_take_their_option():
    np.savez("a.npz", target=noise(9, 8, 8))
    Path("b.csv").write_text("flow\n1\n2\n")
    with pytest.raises(teb.TebError, match=r"b\.csv is no NumPy file"):
        read(["a.npz", "b.csv"])
    with pytest.raises(teb.TebError, match="`clips` is for NumPy arrays"):
        read("b.csv", target="flow", clips=True)


def test_the_limit_on_size_is_for_all_the_files_unpacked(monkeypatch):
    for name in "ab":
        np.savez_compressed(f"{name}.npz", target=np.zeros((100, 8, 8)))
    monkeypatch.setattr(arrays, "MAX_BYTES", 80_000)
    with pytest.raises(teb.TebError, match=r"These 2 files hold .* over the limit"):
        read("*.npz")

from dataclasses import replace

import numpy as np
import pytest

from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import is_in_last_fifth
from teb_deploy.data.task import RecordedTask
from teb_deploy.data.windows import Windows
from teb_deploy.schema import Column, Layout, Schema, Signal

LAYOUT = Layout(source=Signal.of(Column("a")), target=Signal.of(Column("b")))


def counting(rows):
    values = np.arange(rows, dtype=float)[:, None]
    return Recording(LAYOUT, {"source": -values, "target": values}, np.zeros(rows, bool))


@pytest.mark.parametrize("seed", range(10))
def test_windows_are_exactly_those_without_a_hole(seed):
    rng = np.random.default_rng(seed)
    history, horizon = rng.integers(1, 5, 2)
    recording = counting(80)
    source, target = recording.values.values()
    source[rng.random(80) < 0.05] = np.nan
    target[rng.random(80) < 0.05] = np.nan
    recording.breaks[rng.random(80) < 0.05] = True
    expected = [
        end
        for end in range(history - 1, 80 - horizon)
        if np.isfinite(source[end - history + 1 : end + 1]).all()
        and np.isfinite(target[end - history + 1 : end + horizon + 1]).all()
        and not recording.breaks[end - history + 2 : end + horizon + 1].any()
    ]
    assert Windows.of(recording, history, horizon).ends.tolist() == expected


def test_a_sample_is_the_past_and_what_follows_it():
    samples = Windows.of(counting(10), 3, 2).where(slice(1, 2)).samples()
    assert samples.windows["source"].ravel().tolist() == [-1, -2, -3]
    assert samples.future.ravel().tolist() == [4, 5]


def test_splits_are_disjoint_and_end_before_the_test_rows():
    recording = counting(1000)
    windows = RecordedTask(recording, Schema(**vars(LAYOUT), history=5, horizon=3)).windows
    train, validation = windows["train"], windows["validation"]
    assert not set(train.ends) & set(validation.ends)
    assert len(validation) == pytest.approx(160, abs=5)
    assert max(part.samples().future.max() for part in (train, validation)) == 799
    assert windows["test"].samples().future.min() == 800


def several(lengths):
    """The target counts the rows of all series together."""
    recording = counting(sum(lengths))
    series = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    names, starts = tuple(map(str, range(len(lengths)))), np.diff(series, prepend=-1) > 0
    return replace(recording, series=series, series_names=names, breaks=starts)


@pytest.mark.parametrize("lengths", [(300, 1000, 250), (8,) * 60, (8,) * 20 + (400,)])
def test_long_series_are_split_in_time_and_short_ones_whole(lengths):
    recording = several(lengths)
    samples = Windows.of(recording, 2).samples()
    rows = np.hstack([samples.windows["target"], samples.future])[..., 0].astype(int)
    assert (np.diff(rows) == 1).all() and not np.ptp(recording.series[rows], axis=1).any()
    is_later = is_in_last_fifth(recording)
    assert is_later.mean() == pytest.approx(0.2)
    for _, own in recording.rows_by_series():
        if len(own) < 100:
            assert len({*is_later[own]}) == 1
        else:
            assert own[is_later[own]].tolist() == own[-len(own) // 5 :].tolist()

import numpy as np
import pytest

from teb_deploy.data.recording import Recording
from teb_deploy.data.windows import Splits, Windows
from teb_deploy.schema import Column, Layout, Signal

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
    splits = Splits.of(counting(1000), 5, 3)
    assert not set(splits.train.ends) & set(splits.validation.ends)
    assert len(splits.validation) == pytest.approx(160, abs=5)
    assert max(part.samples().future.max() for part in (splits.train, splits.validation)) == 799

"""NumPy files as users save them, and as they get damaged."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from teb_deploy.data.arrays import as_frames, read_arrays
from teb_deploy.data.table.reading import from_arrays
from teb_deploy.errors import TebError

FRAMES = np.random.default_rng(0).integers(-99, 99, (200, 2, 3)).astype(float)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", ">f8", ">i2", np.longdouble])
def test_any_type_and_order_gives_the_same_numbers(tmp_path, dtype, order):
    frames = FRAMES.astype(dtype, order=order)
    np.savez(tmp_path / "a.npz", target=frames, table=frames[:, 0])
    recording = as_frames(read_arrays(tmp_path / "a.npz", target=None))
    assert_array_equal(recording.values["target"], FRAMES)
    recording = from_arrays(**read_arrays(tmp_path / "a.npz", target="table"))
    assert_array_equal(recording.values["target"], FRAMES[:, 0])


def test_masked_values_of_frames_are_missing():
    masked = np.ma.masked_greater(FRAMES, 90)
    assert_array_equal(as_frames({"target": masked}).values["target"], masked.filled(np.nan))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("a.npy", lambda saved: saved[:500], "cut short"),
        ("a.npy", lambda saved: saved.replace(b"}", b" ", 1), "not a sound"),
        ("a.npy", lambda saved: saved + saved, "after its first array"),
        ("a.npz", lambda saved: saved[:60] + b"\xff" * 30 + saved[90:], "not a sound"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, damage, cause):
    np.save(tmp_path / "a.npy", FRAMES)
    np.savez_compressed(tmp_path / "a.npz", target=FRAMES)
    path = tmp_path / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TebError, match=cause):
        read_arrays(path, target=None)


def test_python_objects_and_absent_files_are_named(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES.astype(object))
    with pytest.raises(TebError, match="Python objects"):
        read_arrays(tmp_path / "a.npy", target=None)
    with pytest.raises(TebError, match=r"Cannot read .*b\.npy"):
        read_arrays(tmp_path / "b.npy", target=None)

"""Streams from NumPy files."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from teb_deploy.data.clips import Clips
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.open.sources import ARRAY_SUFFIX, names_files, paths_in, series_names
from teb_deploy.data.table.raw import MAX_FILES, natural_order
from teb_deploy.errors import TebError, option
from teb_deploy.schema import MAX_CLASSES, Column, Layout, Signal

MAX_BYTES = 4 << 30
MAX_STEP_VALUES = 1 << 16
_DAMAGE = (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)
"""What NumPy raises for a damaged file, or one that it could read only by unpickling."""


def is_array_file(data: Any) -> bool:
    """Whether `data` stands for NumPy files: one or more paths, folders or globs."""
    return bool(_array_files(data))


def read_as_arrays(data: Any, layout: Layout, has_clips: bool | None = None) -> Recording:
    """For a model: from .npz files, or from a mapping, with an array named after each role."""
    if isinstance(data, Mapping):
        values = {role: data[role] for role in layout.signals}
        clips = Clips.in_memory(values, has_clips, layout.target)
    else:
        clips = read_clips(data, dict.fromkeys(layout.signals), has_clips, layout.target)
    return clips.marked_in(as_frames(clips.arrays, layout))


def read_clips(
    data: Any, names: Mapping[str, Any], has_clips: bool | None, target: Signal | None = None
) -> Clips:
    """All the files' arrays, which `names` gives by role as for `read_arrays`.

    Where a role has .npy files of its own, they go with those of `data` in the order of their
    names. See `Clips.of_files` for the other arguments.
    """
    files = _array_files(data)
    by_role = {role: _name_for_each(files, role, name) for role, name in names.items()}
    own_files = [name for each in by_role.values() for name in each if isinstance(name, Path)]
    _check_size([*files.values(), *own_files])
    arrays = {
        series: read_arrays(path, **{role: each[at] for role, each in by_role.items()})
        for at, (series, path) in enumerate(files.items())
    }
    return Clips.of_files(arrays, has_clips, target)


def read_arrays(path: Any, **names: str | Path | None) -> dict[str, Array]:
    """For each role, the array of that name in a .npz file, by default the role's own.

    A name may be the `Path` of another file instead. Where `path` is a .npy, it holds the target.
    """
    if Path(path).suffix.lower() == ".npy":
        if "source" in names and not isinstance(names["source"], Path):
            raise TebError(
                f"{path} holds only the target.", f"Give the source's .npy as {option('source')}."
            )
        if names.get("target"):
            raise TebError(f"{path} is the target.", f"Leave out {option('target')}.")
        names = {**names, "target": Path(path)}
    return {
        role: _load(name, role) if isinstance(name, Path) else _load(path, name or role)
        for role, name in names.items()
    }


def _array_files(data: Any) -> dict[str, Path]:
    """By the names of their series, in natural order. It is empty for any other data."""
    paths = paths_in(data) if names_files(data) else []
    others = [path for path in paths if not ARRAY_SUFFIX.search(path.name)]
    if len(others) == len(paths):
        return {}
    if others:
        raise TebError(f"{others[0]} is no NumPy file, as others are.", "Give files of one kind.")
    if len(paths) > MAX_FILES:
        raise TebError(f"{len(paths):,} files are past the limit of {MAX_FILES:,}.")
    named = zip(series_names(paths, ARRAY_SUFFIX), paths, strict=True)
    return dict(sorted(named, key=lambda each: natural_order(each[0])))


def _name_for_each(files: Mapping[str, Path], role: str, name: Any) -> Sequence[str | Path | None]:
    """For each file, the name of the role's array in it, or the role's own file."""
    if name is None:
        return [None] * len(files)
    if not names_files(name):
        raise TebError(f"With a NumPy file, the {role} is an array's name or a .npy file.")
    # The command line passes a tuple, even of one name.
    given = [os.fspath(each) for each in (name if isinstance(name, list | tuple) else [name])]
    if not all(map(ARRAY_SUFFIX.search, given)):
        if len(given) > 1:
            raise TebError(f"With NumPy files, {option(role)} names one array.")
        return given * len(files)
    own = list(_array_files(given).values())
    if len(own) != len(files):
        raise TebError(
            f"{option(role)} needs one file for each of the data's, which are {len(files):,}, "
            f"and it names {len(own):,}. A glob in quotes names several."
        )
    return own


def as_frames(arrays: dict[str, Array], layout: Layout | None = None) -> Recording:
    """In `layout` as far as it goes, or else in float32. 1-D integers hold classes, from 0."""
    arrays = {role: _numbers(role, values) for role, values in arrays.items()}
    lengths = {role: len(values) for role, values in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise TebError(f"The arrays must have time first, and equal lengths. They have {lengths}.")
    signals = {role: _signal(role, values) for role, values in arrays.items()}
    known = layout.signals if layout else {}
    for role in signals.keys() & known.keys():
        found, signals[role] = signals[role], known[role]
        if found.shape != known[role].shape:
            may_be_clips = (found.shape[1:] or (1,)) == known[role].shape
            hint = f" If the first axis counts clips, pass {option('clips', True)}."
            raise TebError(
                f"A step of the {role} has the shape {known[role].shape} "
                f"in this model, and {found.shape} here.{hint if may_be_clips else ''}"
            )
        for column in known[role].columns:
            if column.classes and not np.isin(arrays[role], range(len(column.classes))).all():
                raise TebError(f"The {role} must hold classes from 0 to {len(column.classes) - 1}.")
    layout = layout or Layout(target=signals["target"], dtype="float32")
    layout = replace(layout, source=signals.get("source"))
    values = {
        role: np.ascontiguousarray(values, layout.dtype).reshape(-1, *signals[role].shape)
        for role, values in arrays.items()
    }
    return Recording(layout, values, np.zeros(lengths["target"], bool))


def _signal(role: str, values: Array) -> Signal:
    if (
        values.ndim == 1
        and values.dtype.kind in "biu"
        and 0 <= values.min() <= values.max() < MAX_CLASSES
    ):
        return Signal.of(Column(role, tuple(map(str, range(int(values.max()) + 1)))))
    signal = Signal(values.shape[1:] or (1,))
    if signal.size > MAX_STEP_VALUES:
        raise TebError(
            f"A step of the {role} has {signal.size:,} values, over the limit of "
            f"{MAX_STEP_VALUES:,}.",
            "Scale the frames down.",
        )
    return signal


def _load(path: Any, key: str) -> Array:
    """A .npy file holds one array, which needs no `key`."""
    with _explaining(path):
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.memmap):
            if Path(path).stat().st_size > stored.offset + stored.nbytes:
                raise TebError(f"{path} goes on after its first array.", "Save the steps as one.")
            return _numbers(str(path), np.array(stored))
        with stored:
            if key not in stored.files:
                raise TebError(f"{path} has no array {key!r}. It has: {', '.join(stored.files)}.")
            return _numbers(f"{key!r} in {path}", stored[key])


@contextmanager
def _explaining(path: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TebError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except _DAMAGE as error:
        raise TebError(
            f"{path} is not a sound NumPy file of plain numbers. It may be cut short, "
            "or hold Python objects, which astype(float) turns into numbers before saving."
        ) from error


def _numbers(name: str, given: Any) -> Array:
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or values.ndim == 0 or values.size == 0:
        raise TebError(
            f"{name} must hold numbers, time first, not {values.dtype} of the shape {values.shape}."
        )
    return np.where(given.mask, np.nan, values) if np.ma.is_masked(given) else values


def _check_size(paths: Sequence[Path]) -> None:
    """Of all the files together, before any is unpacked."""
    if (size := sum(map(_unpacked_bytes, paths))) > MAX_BYTES:
        holds = f"{paths[0]} holds" if len(paths) == 1 else f"These {len(paths):,} files hold"
        raise TebError(f"{holds} {size:,} bytes, over the limit of {MAX_BYTES:,}.")


def _unpacked_bytes(path: Path) -> int:
    with _explaining(path):
        if not zipfile.is_zipfile(path):
            return path.stat().st_size
        with zipfile.ZipFile(path) as archive:
            return sum(entry.file_size for entry in archive.infolist())

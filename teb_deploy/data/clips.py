"""Files and clips of arrays, laid end to end as series, so that no window crosses two."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from teb_deploy.data.clip_axis import guess_has_clips
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Signal

Arrays = Mapping[str, Array]
"""By role."""


@dataclass(frozen=True)
class Clips:
    arrays: dict[str, Any]
    """By role, time first: the steps of one clip after another."""
    names: tuple[str, ...] = ()
    """Empty for one series, which has no name."""
    lengths: tuple[int, ...] = ()

    @classmethod
    def of_files(
        cls, files: Mapping[str, Arrays], has_clips: bool | None, target: Signal | None = None
    ) -> "Clips":
        """From each file's arrays, by its name.

        `has_clips` says whether their first axis counts clips. If it is None, the `target` of a
        model settles that, or else it is guessed.
        """
        if has_clips is None and target is None:
            has_clips = guess_has_clips(list(files.values()))
        clips: dict[str, Arrays] = {}
        for name, arrays in files.items():
            if has_clips or (has_clips is None and _has_axis_to_spare(arrays["target"], target)):
                clips |= _split(name, arrays)
            else:
                clips[name] = arrays
        return cls._joined(clips)

    @classmethod
    def in_memory(
        cls, values: Mapping[str, Any], has_clips: bool | None = None, target: Signal | None = None
    ) -> "Clips":
        """From a caller's values by role: arrays, or lists with an array for each clip.

        Any other values, such as DataFrames, pass as they are.
        """
        present = {role: each for role, each in values.items() if each is not None}
        if _holds_uneven_arrays(present.get("target")):
            return cls._joined(_from_lists(present))
        axes_of_a_step = len(target.shape) if target else 1
        may_have_clips = _count_axes(present.get("target")) > axes_of_a_step + 1
        if "target" not in present or not (has_clips or may_have_clips):
            return cls(present)
        arrays = {role: _as_array(role, each) for role, each in present.items()}
        return cls.of_files({"": arrays}, has_clips, target)

    @property
    def series(self) -> Array:
        """Each step's index into `names`."""
        return np.arange(len(self.names), dtype=np.int32).repeat(self.lengths)

    @property
    def labels(self) -> Array | None:
        """Each step's clip by name, as a long table would give it. None for one series."""
        return np.array(self.names, object)[self.series] if self.names else None

    def marked_in(self, recording: Recording) -> Recording:
        """A recording of `arrays`, with each clip as a series that starts afresh."""
        if not self.names:
            return recording
        is_first = np.diff(self.series, prepend=-1) > 0
        return replace(recording, breaks=is_first, series=self.series, series_names=self.names)

    @classmethod
    def _joined(cls, clips: Mapping[str, Arrays]) -> "Clips":
        first, *others = clips.values()
        if not others:
            return cls(dict(first))
        _check_agreement(clips)
        arrays = {role: np.concatenate([each[role] for each in clips.values()]) for role in first}
        return cls(arrays, tuple(clips), tuple(len(each["target"]) for each in clips.values()))


def _has_axis_to_spare(values: Array, signal: Signal | None) -> bool:
    return signal is not None and values.shape[2:] == signal.shape


def _split(file: str, arrays: Arrays) -> dict[str, Arrays]:
    shapes = {role: values.shape for role, values in arrays.items()}
    clips_and_steps = shapes["target"][:2]
    if len(clips_and_steps) < 2 or any(each[:2] != clips_and_steps for each in shapes.values()):
        raise TebError(
            "Arrays of clips need the same first two axes, (clips, time). "
            f"{f'Those of {file!r}' if file else 'These'} have the shapes {shapes}."
        )
    if 0 in clips_and_steps:
        raise TebError(f"The target has the shape {shapes['target']}, and so holds no steps.")
    return {
        _clip_name(file, index): {role: values[index] for role, values in arrays.items()}
        for index in range(clips_and_steps[0])
    }


def _clip_name(file: str, index: int) -> str:
    return f"{file}/{index + 1}" if file else f"clip {index + 1}"


def _from_lists(lists: Mapping[str, Any]) -> dict[str, Arrays]:
    count = len(lists["target"])
    for role, values in lists.items():
        if not isinstance(values, list | tuple) or len(values) != count:
            raise TebError(
                f"The target is a list of {count:,} clips, so {option(role)} must be too."
            )
    return {
        _clip_name("", index): {role: _as_array(role, each[index]) for role, each in lists.items()}
        for index in range(count)
    }


def _holds_uneven_arrays(values: Any) -> bool:
    """A list of arrays of one shape is the same as one array, and is read as that."""
    if not isinstance(values, list | tuple):
        return False
    are_arrays = all(isinstance(each, np.ndarray) and each.ndim for each in values)
    return are_arrays and len({each.shape for each in values}) > 1


def _count_axes(values: Any) -> int:
    if isinstance(values, list | tuple) and values:
        return 1 + _count_axes(values[0])
    return int(getattr(values, "ndim", 0))


def _as_array(role: str, values: Any) -> Array:
    """A masked value becomes NaN, since joining clips would drop the mask."""
    if isinstance(values, list | tuple) and any(map(np.ma.is_masked, values)):
        values = [_as_array(role, each) for each in values]
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TebError(f"The {role} is not a regular array of numbers: {error}") from error
    if array.ndim == 0:
        raise TebError(f"The {role} must be an array, time first, not {values!r}.")
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def _check_agreement(clips: Mapping[str, Arrays]) -> None:
    first_name, first = next(iter(clips.items()))
    for name, arrays in clips.items():
        lengths = {role: len(values) for role, values in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise TebError(
                f"The arrays of {name!r} must have time first, and equal lengths. "
                f"They have {lengths}."
            )
        for role, values in arrays.items():
            if values.shape[1:] != first[role].shape[1:]:
                raise TebError(
                    f"A step of the {role} has the shape {first[role].shape[1:]} in "
                    f"{first_name!r}, and {values.shape[1:]} in {name!r}. Series may differ only "
                    "in length: resize the steps, or leave that one out."
                )

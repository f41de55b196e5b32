"""Whether the first axis of some arrays counts clips or time, where nobody has said.

The shape (100, 10, 8, 8) may be 100 clips of ten frames, or 100 frames of ten channels.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array
from teb_deploy.errors import option

_MOST_COLOURS = 4
"""Grey, RGB or RGBA. So short an axis is far likelier to hold channels than a clip's frames."""
_FEWEST_CLIP_AXES = 4
"""Clips, time, height and width. With one fewer, an array is most likely a grey video."""
_COMPARED_PAIRS = 64
"""Enough to measure a mean difference, and quick for the largest frames."""
_CLEARLY_LESS = 0.9
"""Of one mean difference to another. Frames that correlate by 0.2 come under it."""


def guess_has_clips(files: Sequence[Mapping[str, Array]]) -> bool:
    """From each file's arrays by role. If they can be read in both ways, a note says which."""
    if not all(map(_can_be_clips, files)):
        return False
    targets = [arrays["target"] for arrays in files]
    largest = max(targets, key=np.size)
    # Clips may differ in length from file to file, and frames may not differ in shape.
    can_be_frames = len({target.shape[1] for target in targets}) == 1
    is_video = can_be_frames and _runs_along_first_axis(largest)
    has_clips = _is_shaped_like_clips(largest.shape) and not is_video
    _note_reading(largest.shape, has_clips)
    return has_clips


def _can_be_clips(arrays: Mapping[str, Array]) -> bool:
    """An array of one or two axes is a table. Every role of a clip has the same steps."""
    target = arrays["target"]
    has_same_steps = all(values.shape[:2] == target.shape[:2] for values in arrays.values())
    return target.ndim > 2 and target.shape[1] > 1 and has_same_steps


def _is_shaped_like_clips(shape: tuple[int, ...]) -> bool:
    """Colour frames are (time, channels, height, width) or (time, height, width, channels)."""
    if len(shape) < _FEWEST_CLIP_AXES:
        return False
    has_channels_first = shape[1] <= _MOST_COLOURS
    has_channels_last = len(shape) == _FEWEST_CLIP_AXES and shape[3] <= _MOST_COLOURS < shape[2]
    return not (has_channels_first or has_channels_last)


def _runs_along_first_axis(values: Array) -> bool:
    """Whether each entry is most like the next one as a whole, as a frame of many channels is.

    A clip is no more like the next than like any other. If the clips were cut from one video, it is
    their ends that meet.
    """
    count = len(values)
    if count < 2:
        return False
    chosen = np.random.default_rng(0).permutation(count - 1)[:_COMPARED_PAIRS]
    entry, following = values[chosen], values[chosen + 1]
    to_the_next = _difference(entry, following)
    to_a_distant_one = _difference(entry, values[(chosen + count // 2) % count])
    end_to_start = _difference(entry[:, -1], following[:, 0])
    ends_meet = end_to_start < _CLEARLY_LESS * to_the_next
    return to_the_next < _CLEARLY_LESS * to_a_distant_one and not ends_meet


def _difference(first: Array, second: Array) -> float:
    """The mean absolute one, over the values that both have."""
    with np.errstate(invalid="ignore", over="ignore"):
        differences = abs(np.subtract(first, second, dtype=np.float32))
    known = differences[np.isfinite(differences)]
    return float(known.mean()) if known.size else 0.0


def _note_reading(shape: tuple[int, ...], has_clips: bool) -> None:
    steps = "frames" if len(shape) >= _FEWEST_CLIP_AXES else "rows"
    as_clips = f"{shape[0]:,} clips of {shape[1]:,} {steps} of {_sides(shape[2:])}"
    as_frames = f"{shape[0]:,} frames of {_sides(shape[1:])}"
    taken, other = (as_clips, as_frames) if has_clips else (as_frames, as_clips)
    note(
        f"Reading the target's shape {shape} as {taken}. "
        f"If it is {other}, pass {option('clips', not has_clips)}."
    )


def _sides(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) + (" columns" if len(shape) == 1 else "")

"""Opening an exported file."""

import os
import re
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from teb_deploy.answers.whole import BAND, whole_info
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.files import StrPath
from teb_deploy.runtime.batches import MAX_BATCH, Batches
from teb_deploy.runtime.extra_inputs import ExtraInputs
from teb_deploy.runtime.fleet import Fleet
from teb_deploy.runtime.inputs import as_batch, as_state
from teb_deploy.runtime.opened import REMEDY, OpenedFile, Opening
from teb_deploy.runtime.results import Step
from teb_deploy.runtime.rows import as_rows, own_steps
from teb_deploy.runtime.stream import Stream

MAX_FILE_BYTES = 2 << 30
"""The most that one ONNX file can hold."""

_WHOLE_STEPS_KEPT = 8
"""For as many sensitivities or sets of levels. A monitor holds on to its own in any case."""


class Model:
    """An exported file, ready to run. It holds no stream's state, so threads can share it."""

    def __init__(self, file: OpenedFile) -> None:
        self.info, self.schema = file.info, file.info.schema
        self.digest = file.digest
        """The file's sha256, in hexadecimal."""
        self.extras = ExtraInputs(self.schema)
        self.batches = Batches(file, self.info.bare)
        """The bare step, for numbers that have been checked already."""
        self._whole_steps: deque[Batches] = deque(maxlen=_WHOLE_STEPS_KEPT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.batches.file,)

    def whole(
        self,
        sensitivity: float = 1.0,
        levels: tuple[float, ...] | None = None,
        by_source: bool = False,
    ) -> Batches:
        """As `batches`, with the scores, the alarms and a band, by default the file's.

        With `by_source`, the step gives `expected_gain_by_source` too.
        """
        if levels is None:
            levels = self.info.quantile_levels or BAND
        wanted = whole_info(self.info, levels, sensitivity, by_source)
        whole = next((each for each in self._whole_steps.copy() if each.info == wanted), None)
        if whole is None:
            self._whole_steps.append(whole := Batches(self.batches.file, wanted))
        return whole

    def stream(self, series: Any = None) -> Stream:
        """A fresh stream. A `series` that the model knows by name gets a forecast of its own."""
        return Stream(self.batches, series)

    def streams(self, count: int, series: Any = None) -> Fleet:
        """`count` fresh streams that advance together. On a GPU, this captures their graph.

        `series` is one name for all of them, or one each.
        """
        return Fleet(self.batches, count, series)

    def step(
        self,
        source: Any,
        target: Any,
        given: Any = None,
        *,
        state: Any,
        ahead: Any = None,
        time: Any = None,
        series: Any = None,
    ) -> tuple[Step, Array]:
        """One tick of up to 1,024 streams whose states the caller keeps, and their next states.

        Everything has a first axis of streams. A row of zeros in `state` is a fresh stream.
        """
        state = as_state(self.info, state, (None,))
        count = len(state)
        if not 1 <= count <= MAX_BATCH:
            raise TebError(f"One call steps from 1 to {MAX_BATCH:,} states, not {count:,}.")
        inputs = as_batch(self.schema, count, source, target, given)
        inputs |= self.extras.of_tick((count,), ahead, time) | self.extras.of_series(count, series)
        own = self.batches.info.state_size  # A bare step leaves the alarms' part as it is.
        step, next_state = self.batches.step(inputs, state[:, :own])
        return step, np.concatenate([next_state, state[:, own:]], 1, dtype=next_state.dtype)

    def run(
        self,
        source: Any,
        target: Any = None,
        given: Any = None,
        *,
        ahead: Any = None,
        time: Any = None,
        series: Any = None,
    ) -> Step:
        """What a fresh stream gives row by row, time first, for whole arrays or one DataFrame.

        The result follows a table's rows, and Series with dates are joined on those. Each series
        is scored by itself, as is each clip of arrays that are (clips, time, ...) or in lists.
        `series` names rows that have no such column. Without `ahead`, later rows give its values.
        """
        rows, places = as_rows(self.schema, source, target, given, ahead=ahead, time=time)
        steps, _ = self.batches.run(self.extras.added_to(rows, series), Grouping(rows))
        return own_steps(steps, rows).placed(places)


def load(
    path: StrPath, device: str = "cpu", threads: int | None = None, *, compile: bool = False
) -> Model:
    """Open an exported file, or a model in a registry.

    `device` is "cpu", "cuda" or "cuda:N": the model runs there, or this raises. `threads` is for
    one call: by default 1 for ONNX, and torch's own setting for TorchScript. With `compile`, the
    model runs as C wherever that is faster; use it only for a file that you trust.
    """
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise TebError(f"There is no device {device!r}.", "Use 'cpu', 'cuda' or 'cuda:N'.")
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise TebError(f"{option('threads')} must be a whole number from 1, not {threads!r}.")
    if compile:
        _check_compilable(path, str(device))
    file = locate(path)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise TebError(f"Cannot read {file}: {error.strerror}.") from error
    return Model(
        OpenedFile(Opening(file, content, is_torchscript(path), str(device), threads, compile))
    )


def is_torchscript(path: StrPath) -> bool:
    """Only a file that the user names as TorchScript is opened so: loading one can run code."""
    return Path(path).suffix == ".pt" and locate(path).suffix == ".pt"  # a registry gives only ONNX


def locate(path: StrPath) -> Path:
    """The file that `load` opens for `path`."""
    file = Path(path)
    if not file.is_file():
        from teb_deploy.registry.api import resolve_model

        file = resolve_model(os.fspath(path))
    if file.suffix in (".c", ".h"):
        raise TebError(
            f"{file} is C source, for a host program in C.",
            f"To run the model as C from here, give its model.onnx with {option('compile', True)}.",
        )
    if file.stat().st_size > MAX_FILE_BYTES:
        raise TebError(f"{file} is over 2 GiB, more than any exported model.", REMEDY)
    return file


def _check_compilable(path: StrPath, device: str) -> None:
    """Refuse before anything is fetched."""
    from teb_deploy.registry.artifact import CONFIG, GRAPH
    from teb_deploy.registry.reference import Folder, as_path, parse

    asked = option("compile", True)
    if device != "cpu":
        raise TebError(f"{asked} is for the CPU, and cannot go with {option('device', device)}.")
    place = as_path(path)
    is_fit_folder = (place / GRAPH).is_file() and not (place / CONFIG).exists()
    if not (place.is_file() or is_fit_folder):
        refusal = f"{os.fspath(path)} is not a local model file. {asked}"
        if isinstance(parse(path), Folder):
            try:
                locate(path)
            except TebError as cause:  # a mistyped name, or the folder of a prior or head
                raise TebError(f"{refusal} needs one. {cause.cause}", cause.remedy) from None
        raise TebError(
            f"{refusal} runs code that the file decides, so it takes no registry reference.",
            "If you trust the model, pull it and name the model.onnx in its folder.",
        )
    if is_torchscript(path):
        raise TebError(f"{asked} needs an ONNX file, and {os.fspath(path)} is TorchScript.")

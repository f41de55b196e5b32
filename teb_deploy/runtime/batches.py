"""Stepping streams whose state the caller keeps."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.runtime.engine import Engine
from teb_deploy.runtime.offline import lane_count, overlap_of, score, score_in_parts, widest_lanes
from teb_deploy.runtime.opened import OpenedFile
from teb_deploy.runtime.results import Step
from teb_deploy.schema import ModelInfo

MAX_BATCH = 1024


class Batches:
    """Keeps bound engines of a few widths, and lends each to one call at a time.

    It takes checked numbers for all of the graph's inputs, by name.
    """

    def __init__(self, file: OpenedFile, info: ModelInfo) -> None:
        """`info` is that of the file's bare step, or of a whole one."""
        self.file, self.info, self.left_out = file, info, file.left_out
        self.engines = file.engines(info)
        self._widest_lanes = widest_lanes(self.info)
        self._idle: dict[int, list[Engine]] = defaultdict(list)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self.file, self.info)

    def step(self, inputs: dict[str, Array], state: Array) -> tuple[Step, Array]:
        """One tick of each stream, and their next states."""
        count, widest = len(state), self.engines.batch_widths[-1]
        outputs = self._advance(inputs, state, slice(0, min(count, widest)))
        for start in range(widest, count, widest):
            more = self._advance(inputs, state, slice(start, min(start + widest, count)))
            outputs = {name: np.concatenate([outputs[name], more[name]]) for name in outputs}
        target = inputs["target"].copy() if self.info.freedom else None
        next_state = outputs.pop("next_state")
        return Step.of(self.info, outputs, target, self.left_out), next_state

    def run(
        self, rows: Recording, grouping: Grouping, states: Array | None = None
    ) -> tuple[Step, Array | None]:
        """Every row of each series, starting afresh or from its row of `states`."""
        with self._lanes_for(rows, grouping) as lanes:
            outputs, last_states = score(lanes, rows, grouping, states)
        target = rows.values["target"].copy() if self.info.freedom else None
        return Step.of(self.info, outputs, target, self.left_out), last_states

    def run_in_parts(self, rows: Recording, grouping: Grouping) -> Iterator[tuple[Array, Step]]:
        """The same from fresh streams, as some rows' numbers and their steps at a time."""
        with self._lanes_for(rows, grouping) as lanes:
            for own_rows, outputs in score_in_parts(lanes, rows, grouping):
                yield own_rows, Step.of(self.info, outputs, None, self.left_out)

    @contextmanager
    def _lanes_for(self, rows: Recording, grouping: Grouping) -> Iterator[Engine]:
        widths = self.engines.batch_widths
        most = lane_count(len(rows), overlap_of(rows, grouping, self.info), self._widest_lanes)
        lanes = self._borrow(widths[bisect_right(widths, most) - 1])
        try:
            yield lanes
        finally:
            self._idle[lanes.width].append(lanes)

    def _advance(self, inputs: dict[str, Array], state: Array, chosen: slice) -> dict[str, Array]:
        """The graph's outputs for the `chosen` streams."""
        count, widths = chosen.stop - chosen.start, self.engines.batch_widths
        rows, engine = slice(count), self._borrow(widths[bisect_left(widths, count)])
        try:
            for name, buffer in engine.inputs.items():
                buffer[rows] = inputs[name][chosen]
            engine.write_state(rows, state[chosen])
            engine.advance()
            outputs = {name: output[rows].copy() for name, output in engine.outputs.items()}
            outputs["next_state"] = engine.read_state(rows)
            return outputs
        finally:
            self._idle[engine.width].append(engine)

    def _borrow(self, width: int) -> Engine:
        try:
            return self._idle[width].pop()  # atomic, so no two threads get the same one
        except IndexError:
            return self.engines(width)

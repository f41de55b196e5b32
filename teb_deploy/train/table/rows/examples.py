"""The rows that a table's stages learn from, as tensors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from teb_deploy.data.extras import with_extras
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import later_values
from teb_deploy.nn.layers import map_tensors
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.model import Features
from teb_deploy.nn.table.past import Past
from teb_deploy.nn.table.recall import RecordingRecall
from teb_deploy.nn.table.standard import Standardiser, View
from teb_deploy.schema import LONGEST_BLANK
from teb_deploy.train.table.rows.folds import Folds
from teb_deploy.train.table.settings import TABLES

_CHUNK_VALUES = 1 << 19
"""Of the windows and the outcomes that are handled at once."""


class Examples(NamedTuple):
    """Each tensor has the examples on its first axis, or a batch for each member on two."""

    features: Features
    future: Tensor
    """(examples, horizon, targets), in the data's units. An outcome that is unknown is 0."""
    is_known: Tensor
    moves: Tensor
    """The future less the last value, in standard units."""
    fold: Tensor
    """The member that scores it, or −1 for a damaged copy of a row."""
    trains: Tensor
    """(examples, members): whether that member may learn from it."""

    def take(self, chosen: Tensor) -> "Examples":
        rows = chosen.flatten()
        return map_tensors(lambda each: each.index_select(0, rows).unflatten(0, chosen.shape), self)

    def intact(self, most: int) -> "Examples":
        """Up to so many of the rows as they really were."""
        return self.take(some_of((self.fold >= 0).nonzero()[:, 0], most))

    def to(self, device: torch.device) -> "Examples":
        return map_tensors(lambda each: each.to(device), self)


class Part(NamedTuple):
    """Some rows of a recording, or of a damaged copy of it."""

    rows: Array
    view: View
    is_damaged: bool


class Rows:
    """A recording as a stream would remember it, and as it would with the faults of real streams.

    A network must have seen a mask in order to heed it. So there are copies with blanks, with
    restarts, and without the names of the series.
    """

    def __init__(
        self, recording: Recording, folds: Folds, memory: Memory, standardiser: Standardiser
    ) -> None:
        self.recording, self.folds = recording, folds
        self.memory, self.standardiser = memory, standardiser
        self.past = recall(memory, recording)
        next_values = later_values(recording, np.arange(len(recording)), 1)
        has_outcome = torch.as_tensor(np.isfinite(next_values).any((1, 2)))
        self.usable = (self.past.is_ready & has_outcome).nonzero()[:, 0]
        """The rows on which a forecast can be made, and then scored."""

        self._damaged: list[tuple[Tensor, Past, float]] = []
        for copy, share in _damaged_copies(recording, bool(memory.schema.known_series)):
            past = recall(memory, copy)
            rows = (past.is_ready & has_outcome).nonzero()[:, 0]
            rows = some_of(rows, round(share * len(rows)), seed=1 + len(self._damaged))
            self._damaged.append((rows, past.take(rows), share))

    def parts(self, most: int, *, intact: bool = False) -> Iterator[Part]:
        """Up to `most` of the usable rows in chunks, and unless `intact`, their share of copies."""
        yield from self.parts_at(some_of(self.usable, most))
        for rows, past, share in () if intact else self._damaged:
            chosen = some_of(torch.arange(len(rows)), round(share * most))
            for chunk in in_chunks(self.memory, chosen):
                yield Part(rows[chunk].numpy(), self.standardiser(past.take(chunk)), True)

    def parts_at(self, rows: Tensor) -> Iterator[Part]:
        for chunk in in_chunks(self.memory, rows):
            yield Part(chunk.numpy(), self.standardiser(self.past.take(chunk)), is_damaged=False)

    def examples(self, read: Callable[[View], Features], most: int) -> Examples:
        parts = (self._examples(part, read(part.view)) for part in self.parts(most))
        return map_tensors(lambda *tensors: torch.cat(tensors), *parts)

    def future(self, part: Part) -> Tensor:
        """(rows, horizon, targets), with NaN for what is unknown."""
        return torch.as_tensor(later_values(self.recording, part.rows, self.memory.schema.horizon))

    def _examples(self, part: Part, features: Features) -> Examples:
        features = features.for_stages()
        # Units that all the rows share are repeated for each, like all else.
        features = map_tensors(lambda each: each.expand(len(part.rows), *each.shape[1:]), features)
        future, target = self.future(part), part.view.roles["target"]
        last = target.columns.newest()
        fold = torch.as_tensor(self.folds.fold[part.rows])
        return Examples(
            features=features,
            future=future.nan_to_num(),
            is_known=future.isfinite(),
            moves=(self.memory.turns(future - last) / target.spread).nan_to_num(),
            fold=torch.full_like(fold, -1) if part.is_damaged else fold,
            trains=torch.as_tensor(self.folds.trains[:, part.rows].T),
        )


def recall(memory: Memory, recording: Recording) -> Past:
    """What a stream would remember on each row."""
    values = with_extras(recording, memory.schema).values
    inputs = {name: torch.tensor(each) for name, each in values.items()}
    return memory(inputs, RecordingRecall(torch.tensor(recording.breaks)))


def in_chunks(memory: Memory, rows: Tensor) -> tuple[Tensor, ...]:
    schema = memory.schema
    values = (TABLES.most_lags + 4 * schema.horizon) * schema.target.size
    values += TABLES.recent_lags * schema.width
    return rows.split(max(_CHUNK_VALUES // values, 1)) if len(rows) else ()


def some_of(rows: Tensor, most: int, seed: int = 0) -> Tensor:
    """A fixed random subset, in order. Even strides could alias with a period in the data."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), most, replace=False))]


def _damaged_copies(recording: Recording, has_names: bool) -> Iterator[tuple[Recording, float]]:
    """Each with the share of its rows to take."""
    restarts = np.random.default_rng(1).random(len(recording)) < TABLES.restart_share
    yield replace(recording, values=with_blanks(recording)), TABLES.damaged_share
    yield replace(recording, breaks=recording.breaks | restarts), TABLES.damaged_share
    if has_names:
        yield replace(recording, series=None, series_names=()), TABLES.unnamed_share


def with_blanks(recording: Recording) -> dict[str, Array]:
    """Its values, with some of them blank."""
    rng = np.random.default_rng(0)
    # The target's blanks are drawn first, so that they do not depend on the source's columns.
    roles = sorted(recording.values, key=lambda role: role == "source")
    return {role: _with_runs_of_blanks(recording.values[role], rng) for role in roles}


def _with_runs_of_blanks(values: Array, rng: np.random.Generator) -> Array:
    """Most runs are of one row, and a few are long."""
    starts = rng.random(values.shape) < TABLES.blank_share
    lengths = np.zeros(values.shape, int)
    lengths[starts] = rng.zipf(2.5, starts.sum()).clip(max=LONGEST_BLANK)
    rows = np.arange(len(values))[:, None]
    return np.where(np.maximum.accumulate(rows + lengths) > rows, np.nan, values)

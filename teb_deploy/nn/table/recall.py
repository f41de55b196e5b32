"""The two ways in which a stream remembers, for one row at a time or for all rows at once.

`memory` says once what is remembered. Training runs that over a whole recording, and the exported
file runs it on one row and a state. The first axis is the rows in one case, and the streams in the
other.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from teb_deploy.nn.layers import UNBOUNDED


class Window(NamedTuple):
    """The latest rows of some columns."""

    values: Tensor
    """For streams, (batch, lags, columns), newest first. For a recording, (rows, columns), or
    twice as many rows if it is `revised`: the original ones, and then the revision."""
    ends: Tensor | None = None
    """For a recording, the newest row of each window."""
    revised_from: int | None = None
    """For a revised recording, the first lag that is read from the second half of `values`."""

    def at(self, lags: Tensor) -> Tensor:
        """(batch, lags, columns). What lies before the start of a stream is arbitrary."""
        if self.ends is None:
            return self.values.index_select(1, lags)
        rows = (self.ends[:, None] - lags).clamp(min=0)
        if self.revised_from is not None:
            rows = rows + (lags >= self.revised_from) * (len(self.values) // 2)
        return self.values[rows]

    def revised(self, revision: "Window", first_lag: int) -> "Window":
        """This one up to `first_lag`, and from there on `revision`, which may be longer."""
        if self.ends is None:
            newer, older = self.values[:, :first_lag], revision.values[:, first_lag:]
            return Window(torch.cat([newer, older], 1))
        return Window(torch.cat([self.values, revision.values]), self.ends, first_lag)

    def take(self, rows: Tensor) -> "Window":
        """Those of some of a recording's rows."""
        assert self.ends is not None
        return self._replace(ends=self.ends[rows])


class Recall(Protocol):
    def running(self, keep: Tensor, add: Tensor, most: float | None = None) -> Tensor:
        """The sum that each row multiplies by `keep`, and then raises by `add`. It starts at 0.

        `most` is for a count, which stops there.
        """

    def window(self, values: Tensor, length: int) -> Window:
        """These values, and those of the rows before them: `length` rows in all."""


class StreamRecall:
    """One step. Each call takes the next part of the state, and leaves that of the next state."""

    def __init__(self, parts: list[Tensor]) -> None:
        self._parts = iter(parts)
        self.next_parts: list[Tensor] = []

    def running(self, keep: Tensor, add: Tensor, most: float | None = None) -> Tensor:
        before = next(self._parts)
        if add.ndim > 2:
            before = before.unflatten(1, add.shape[1:])
        total = keep * before + add
        if most is not None:
            total = total.clamp(max=most)
        self.next_parts.append(total.flatten(1))
        return total

    def window(self, values: Tensor, length: int) -> Window:
        rows = values
        if length > 1:
            held = next(self._parts)
            rows = torch.cat([values, held], 1)
            # Arithmetic on a traced size would be read back from the GPU at every step.
            self.next_parts.append(rows[:, : held.shape[1]])
        return Window(rows.unflatten(1, (length, -1)))


class RecordingRecall:
    """All the rows of a recording, which starts afresh at each of its `breaks`."""

    def __init__(self, breaks: Tensor) -> None:
        self._goes_on = (~breaks).double()

    def running(self, keep: Tensor, add: Tensor, most: float | None = None) -> Tensor:
        goes_on = self._goes_on.reshape(-1, *[1] * (add.ndim - 1))
        total = _scan((keep * goes_on).expand_as(add), add)
        return total if most is None else total.clamp(max=most)

    def window(self, values: Tensor, length: int) -> Window:
        return Window(values, torch.arange(len(values), device=values.device))


def running_mean(
    recall: Recall, values: Tensor, is_present: Tensor, rate: Tensor, goes_on: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Of the values that were present, and the share of its rows that had one. It takes two sums.

    The newest value weighs its part of all that were present, so the first one is the mean.
    Where `goes_on` is 0, the mean starts afresh.
    """
    weight = is_present * rate
    share = recall.running(1 - rate if goes_on is None else (1 - rate) * goes_on, weight)
    part = weight / share.clamp(min=1 / UNBOUNDED)
    return recall.running(1 - part, part * values), share


def with_guesses(
    recall: Recall, values: Tensor, is_guessed: Tensor, carry: Tensor, slow_mean: Tensor
) -> Tensor:
    """The values, with a guess from the last one and the slowest mean where `is_guessed` is 1."""
    guess = (1 - carry) * slow_mean
    return recall.running(is_guessed * carry, torch.where(is_guessed > 0, guess, values))


def _scan(keep: Tensor, add: Tensor) -> Tensor:
    """total[t] = keep[t] × total[t − 1] + add[t], with no loop over the rows.

    Two rows in turn act like one, so the odd rows are the same problem at half the length.
    """
    if len(add) < 2:
        return add
    pairs = slice(0, len(add) - 1, 2)
    odd = _scan(keep[1::2] * keep[pairs], torch.addcmul(add[1::2], keep[1::2], add[pairs]))
    total = add.clone()
    total[1::2] = odd
    total[2::2].addcmul_(keep[2::2], odd[: (len(add) - 1) // 2])
    return total

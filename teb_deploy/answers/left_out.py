"""Forecasts with one source left out, from the contexts that steps hand out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from teb_deploy.answers import scores
from teb_deploy.data.recording import Array
from teb_deploy.schema import ModelInfo

_NUMBERS_AT_ONCE = 1 << 19
"""Of the contexts and distributions in one call, which bounds its working memory."""


class LeftOut(NamedTuple):
    """The outputs of a file's second function; see docs/formats.md.

    Each is (rows, 1 + sources, ...): first with all the sources, and then without each.
    """

    prediction: Any
    scale: Any
    distribution: Any
    log_likelihood: Any
    miss: Any

    @property
    def gains(self) -> Array:
        """(rows, sources)."""
        return self.log_likelihood[:, :1] - self.log_likelihood[:, 1:]

    def expected_gains(self, info: ModelInfo) -> Array:
        """(rows, sources): the KL divergence of the next step's forecast from that without each."""
        informed, without = np.split(self.distribution[:, :, :1], [1], 1)
        sources, parameters = without.shape[1], without.shape[-1]
        for_each_source = informed + np.zeros((sources, 1, 1))  # A graph repeats by broadcasting.
        pairs = np.concatenate([for_each_source, without], 2)
        outputs = {"distribution": pairs.reshape(-1, 2, 1, parameters)}
        return scores.expected_gain(info, outputs).reshape(-1, sources)


LeftOutFunction = Callable[[Array, Array, Array], Sequence[Any]]
"""From a batch of contexts, of sources to omit, and of outcomes, to the fields of `LeftOut`."""


def without_each(
    function: LeftOutFunction, info: ModelInfo, contexts: Array, outcomes: Array
) -> LeftOut:
    """The results for a context of NaN mean nothing."""
    sources = info.schema.signals["source"].size
    omitted = np.eye(1 + sources, sources, -1)
    # A graph cannot ask for the length of its batch, so the rows are repeated by broadcasting.
    # A flag is made of the context first, since that may be NaN.
    each_row = (contexts[:, None, :1] > 0) * 0.0
    each_variant = np.zeros((len(omitted), 1))
    arguments = (
        contexts[:, None] + each_variant,
        each_row + omitted,
        outcomes[:, None] + each_variant,
    )
    results = function(*(each.reshape(-1, each.shape[2]) for each in arguments))
    return LeftOut(*(each.reshape(-1, len(omitted), *each.shape[1:]) for each in results))


def rows_at_once(info: ModelInfo) -> int:
    """How many `without_each` should be given at most."""
    schema, variants = info.schema, 1 + info.schema.signals["source"].size
    parameters = schema.horizon * sum(column.parameters for column in schema.target.columns)
    return max(_NUMBERS_AT_ONCE // (variants * (info.context_size + parameters)), 1)


def in_parts(
    function: LeftOutFunction, info: ModelInfo, contexts: Array, outcomes: Array | None = None
) -> Iterator[tuple[Array, LeftOut]]:
    """The rows that have a context, some at a time, each with its results of `without_each`."""
    at_once = rows_at_once(info)
    if outcomes is None:
        outcomes = np.zeros((len(contexts), info.schema.target.size))
    defined = np.flatnonzero(np.isfinite(contexts[:, 0]))
    for start in range(0, len(defined), at_once):
        rows = defined[start : start + at_once]
        yield rows, without_each(function, info, contexts[rows], outcomes[rows])


def expected_gains(function: LeftOutFunction, info: ModelInfo, contexts: Array) -> Array:
    """(rows, sources), for any number of rows."""
    found = np.full((len(contexts), info.schema.signals["source"].size), np.nan)
    for rows, forecasts in in_parts(function, info, contexts):
        found[rows] = forecasts.expected_gains(info)
    return found


def gains(function: LeftOutFunction, info: ModelInfo, contexts: Array, outcomes: Array) -> Array:
    """(rows, sources): how much better each outcome was forecast with that source."""
    found = np.full((len(contexts), info.schema.signals["source"].size), np.nan)
    for rows, forecasts in in_parts(function, info, contexts, outcomes):
        found[rows] = forecasts.gains
    return found

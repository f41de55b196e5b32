"""Forecasts with one source left out, from the contexts that steps hand out."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.data.recording import Array
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import ModelInfo

_NUMBERS_AT_ONCE = 1 << 19
"""Of the contexts and distributions in one call, which bounds its working memory."""


class LeftOut(NamedTuple):
    """The outputs of a file's second function; see docs/formats.md."""

    prediction: Any
    scale: Any
    distribution: Any
    log_likelihood: Any
    miss: Any


class SourceScores(NamedTuple):
    gains: Array
    """(rows, sources)."""
    misses: Array
    """(rows, sources, targets): by how much the forecast without each source missed."""


LeftOutFunction = Callable[[Array, Array, Array], LeftOut]
"""From a batch of contexts, of sources to omit, and of outcomes."""


class FileFunction:
    """The `LeftOutFunction` of an exported file. It runs on the CPU, for any number of threads."""

    def __init__(self, backend: Any, content: bytes, info: ModelInfo) -> None:
        self._arguments = backend, content, info
        self._backend, self._ports = backend(content, None), Ports.of_left_out(info)

    def __call__(self, *arguments: Array) -> LeftOut:
        inputs, outputs = self._ports
        results = {name: port.zeros(len(arguments[0])) for name, port in outputs.items()}
        self._backend.bind(dict(zip(inputs, arguments, strict=True)), results)()
        return LeftOut(**results)

    def __reduce__(self) -> tuple[Any, ...]:
        """A step holds its model's function, and can still be pickled."""
        return FileFunction, self._arguments


def without_each(
    function: LeftOutFunction, info: ModelInfo, contexts: Array, outcomes: Array | None = None
) -> Iterator[tuple[Array, LeftOut]]:
    """The rows that have a context, some at a time, and their forecasts.

    Those are (rows, 1 + sources, ...): first with all the sources, and then without each.
    """
    schema, sources = info.schema, info.schema.signals["source"].size
    omitted = np.eye(1 + sources, sources, -1)
    parameters = schema.horizon * sum(column.parameters for column in schema.target.columns)
    at_once = max(_NUMBERS_AT_ONCE // (len(omitted) * (contexts.shape[1] + parameters)), 1)
    if outcomes is None:
        outcomes = np.zeros((len(contexts), schema.target.size))
    defined = np.flatnonzero(np.isfinite(contexts[:, 0]))
    for start in range(0, len(defined), at_once):
        rows = defined[start : start + at_once]
        context, outcome = (each[rows].repeat(len(omitted), 0) for each in (contexts, outcomes))
        results = function(context, np.tile(omitted, (len(rows), 1)), outcome)
        yield rows, LeftOut(*(each.reshape(len(rows), -1, *each.shape[1:]) for each in results))


def expected_gains(function: LeftOutFunction, info: ModelInfo, contexts: Array) -> Array:
    """(rows, sources): the KL divergence of the next step's forecast from that without each."""
    gains = np.full((len(contexts), info.schema.signals["source"].size), np.nan)
    for rows, forecasts in without_each(function, info, contexts):
        informed, without = np.split(forecasts.distribution[:, :, 0], [1], 1)
        both = (Distribution.of_table(info, p) for p in np.broadcast_arrays(informed, without))
        gains[rows] = Distribution.divergence(*both).sum(2)
    return gains


def gains_and_misses(
    function: LeftOutFunction, info: ModelInfo, contexts: Array, outcomes: Array
) -> SourceScores:
    misses = np.full((len(contexts), info.schema.signals["source"].size, outcomes.shape[1]), np.nan)
    gains = misses[..., 0].copy()
    for rows, forecasts in without_each(function, info, contexts, outcomes):
        gains[rows] = forecasts.log_likelihood[:, :1] - forecasts.log_likelihood[:, 1:]
        misses[rows] = forecasts.miss[:, 1:]
    return SourceScores(gains, misses)

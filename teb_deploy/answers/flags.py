"""Two tests that the formulas make often, in a form that a graph can hold."""

from typing import Any

import numpy as np

from teb_deploy.data.recording import Array


def is_defined(scores: Array) -> Array:
    """Only NaN differs from itself."""
    return np.equal(scores, scores)


def any_column(flags: Any) -> Array:
    """(streams, 1)."""
    return flags.any(1, keepdims=True)

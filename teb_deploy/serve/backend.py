"""What the runtime asks of a file format."""

from collections.abc import Callable
from typing import Protocol

from teb_deploy.data.recording import Array

Call = Callable[[], None]


class Backend(Protocol):
    """An opened file: the step as a pure function, which any number of threads may share."""

    metadata: str | bytes
    """`ModelInfo` as JSON; empty where the file has none."""

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        """A call that reads `inputs` as they are then, and fills `outputs` in place.

        Both are C-contiguous host arrays, by name and in the graph's order, which the caller
        keeps alive.
        """
        ...

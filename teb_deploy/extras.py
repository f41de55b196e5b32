"""Optional dependencies, and the line that a user gets when one is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from teb_deploy.errors import TebError


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports that the install extra `extra` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).startswith("teb_deploy"):
            raise
        raise TebError(
            f"This needs {error.name}, from the '{extra}' extra.",
            f'In the teb-deploy checkout, run: pip install ".[{extra}]"',
        ) from error

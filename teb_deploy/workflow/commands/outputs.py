"""The picture or the report that a command is asked to write."""

from pathlib import Path

from teb_deploy.errors import TebError, option
from teb_deploy.files import claim

_PICTURES = (".png", ".svg", ".pdf")


def claim_picture(path: Path, force: bool) -> None:
    """Refuse a name that cannot be written, before any long work."""
    if path.suffix.lower() not in _PICTURES or path.is_dir():
        raise TebError(
            f"{option('plot')} takes a file name that ends in one of {', '.join(_PICTURES)}."
        )
    if path.exists() and not force:
        raise TebError(
            f"{path} already exists.",
            f"Give {option('plot')} another name, or pass {option('force', True)}.",
        )
    claim(path, force=force)


def claim_report(path: Path, force: bool) -> None:
    if path.suffix != ".html":
        raise TebError(f"The report's name, {path.name!r}, must end in .html.")
    claim(path, force=force)

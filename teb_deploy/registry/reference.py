"""The one syntax for naming an artifact, wherever it is kept."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from teb_deploy.errors import TebError
from teb_deploy.files import StrPath
from teb_deploy.registry.artifact import CONFIG, Artifact, matching
from teb_deploy.registry.directory import Entry, is_entry, path_reference
from teb_deploy.registry.hub import SCHEME, Repository
from teb_deploy.registry.store import MAIN, FolderVersion


@dataclass(frozen=True)
class Folder:
    """An artifact that is used where it lies."""

    path: Path
    builtin: bool = False

    def __str__(self) -> str:
        return self.path.name if self.builtin else path_reference(self.path)

    def open(self) -> FolderVersion:
        return FolderVersion(self.path, str(self))


Place = Folder | Entry | Repository


def builtins() -> dict[str, Folder]:
    return {folder.name: Folder(folder, builtin=True) for folder in _shipped("*")}


def earlier_builtin(digest: str) -> Artifact | None:
    """A built-in of an earlier release. A newer one has its name, so it is found by digest."""
    found = (matching(folder, digest) for folder in _shipped("earlier/*"))
    return next(filter(None, found), None)


def _shipped(pattern: str) -> list[Path]:
    root = Path(str(files("teb_deploy.builtin")))
    return sorted(config.parent for config in root.glob(f"{pattern}/{CONFIG}"))


def as_path(reference: StrPath) -> Path:
    return Path(os.path.expanduser(reference))  # noqa: PTH111  (Path's raises on an unknown user)


def parse(reference: StrPath) -> Place:
    """A built-in name wins over a folder of that name, which is written `./name`."""
    text = os.fspath(reference)
    path = as_path(text)
    if text in builtins() and (isinstance(reference, str) or not path.exists()):
        return builtins()[text]
    if "://" in text or is_entry(path) or ("@" in path.name and not path.exists()):
        return parse_registry(text)
    return Folder(path)


def parse_registry(text: str) -> Entry | Repository:
    """A place that can be pushed to."""
    if text.startswith(SCHEME):
        return Repository.parse(text)
    if "://" in text or text.startswith("hf:"):
        raise TebError(
            "A reference is a built-in name, a folder, REGISTRY/NAME[@tag] or "
            "hf://org/name[@revision], not a web address.",
            "Name another Hub in HF_ENDPOINT.",
        )
    path = as_path(text)
    name, _, revision = path.name.partition("@")
    if not name:
        raise TebError(f"{text!r} has no name.", "Write REGISTRY/NAME[@tag].")
    return Entry(path.with_name(name), revision or MAIN)

"""What every place that holds artifacts has in common."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, Protocol

from teb_deploy.errors import TebError
from teb_deploy.files import writing
from teb_deploy.registry.artifact import CONFIG, Config, Flaw, file_inside, read_config

MAIN = "main"
"""The tag that follows the latest push."""

BUNDLED = "prior"
"""The subfolder in which a pushed head carries a prior that has no reference of its own."""

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


class Unreachable(TebError):
    """The store is out of reach for now, so the cache may answer in its place."""


class Version(Protocol):
    """Files that do not change, wherever they are."""

    @property
    def reference(self) -> str:
        """Names these files for good: a commit or a digest, never a tag."""

    @property
    def digest(self) -> str | None:
        """Where the store itself records one."""

    def has(self, name: str) -> bool: ...

    def copy(self, name: str, to: Path) -> None: ...


@dataclass(frozen=True)
class FolderVersion:
    """A version on a disk."""

    path: Path
    reference: str
    digest: str | None = None

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def copy(self, name: str, to: Path) -> None:
        shutil.copyfile(file_inside(self.path, name), to)


class StoredConfig(NamedTuple):
    config: Config
    digest: str


def stored_config(version: Version) -> StoredConfig | None:
    """What `version` says of itself, with no weights fetched; None if it is empty or damaged."""
    if not version.has(CONFIG):
        return None
    with writing(tempfile.gettempdir()), tempfile.TemporaryDirectory() as scratch:
        try:
            version.copy(CONFIG, Path(scratch, CONFIG))
            return StoredConfig(*read_config(Path(scratch)))
        except Flaw:
            return None


def check_tag(tag: str) -> None:
    """Tags are file names, and must not pass for a version."""
    if not re.fullmatch(r"(?![0-9a-f]{40}$)\w[\w.-]{0,63}", tag, re.ASCII):
        raise TebError(
            f"{tag!r} cannot be a tag, and versions never change.",
            "Name a tag with letters, digits, '.', '_' and '-', such as @v1.",
        )


def suggestion(word: str, choices: Iterable[str], otherwise: str) -> str:
    """A sentence that offers the choice nearest to a mistyped `word`, if one is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else otherwise

"""A registry on a shared disk: `NAME/versions/<sha256>/` and `NAME/tags/<tag>`.

Every change is one rename, so it needs neither a server nor locks, which shared disks do badly.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from teb_deploy.errors import TebError
from teb_deploy.files import staged, writing
from teb_deploy.registry.artifact import Artifact, matching
from teb_deploy.registry.store import (
    BUNDLED,
    DIGEST,
    MAIN,
    FolderVersion,
    Unreachable,
    check_tag,
    suggestion,
)


def path_reference(path: Path) -> str:
    """A path as a reference, which no built-in name can be taken for."""
    return path.as_posix() if path.is_absolute() else f"./{path.as_posix()}"


def is_entry(path: Path) -> bool:
    return os.path.isdir(path / "versions")  # noqa: PTH112  (Path's raises in a closed folder)


def entries(registry: Path) -> list["Entry"]:
    return [Entry(path) for path in sorted(registry.glob("*")) if is_entry(path)]


@dataclass(frozen=True)
class Entry:
    """One name in a directory registry, at a tag or a digest."""

    path: Path
    revision: str = MAIN

    def __str__(self) -> str:
        return path_reference(self.path) + ("" if self.revision == MAIN else f"@{self.revision}")

    def tags(self) -> dict[str, str]:
        """The text of each tag, which is a digest unless the tag is damaged."""
        files = sorted((self.path / "tags").glob("[!.]*"))
        return {file.name: _read_tag(file) for file in files}

    def versions(self) -> list[str]:
        return [f"sha256:{path.name}" for path in sorted((self.path / "versions").glob("[!.]*"))]

    def open(self) -> FolderVersion:
        if not is_entry(self.path):
            names = (str(entry.path) for entry in entries(self.path.parent))
            remedy = suggestion(str(self.path), names, "Check the path, and that it is mounted.")
            raise Unreachable(f"There is nothing at {self.path}.", remedy)
        digest = self._digest()
        return FolderVersion(self._folder(digest), str(Entry(self.path, digest)), digest)

    def current(self) -> FolderVersion | None:
        """As `open`, or None where there is no such tag yet, or a damaged one."""
        with suppress(TebError):
            return self.open()
        return None

    def push(self, artifact: Artifact, prior: Artifact | None) -> str:
        """Add a version, then point `main` and the tag at it. Returns its exact reference."""
        folder = self._folder(artifact.digest)
        with writing(self.path):
            folder.parent.mkdir(parents=True, exist_ok=True)
            _copy_artifact(artifact, folder)
            if prior:
                _copy_artifact(prior, folder / BUNDLED)
        # Both tags are written before either is renamed, so a full disk moves neither.
        with ExitStack() as drafts:
            for tag in {MAIN, self.revision}:
                draft = drafts.enter_context(staged(self.path / "tags" / tag, force=True))
                draft.write_text(f"{artifact.digest}\n", "ascii")
        return str(Entry(self.path, artifact.digest))

    def check_push(self) -> None:
        """Refuse a destination that cannot take a push, before anything is changed."""
        check_tag(self.revision)
        if not self.path.parent.is_dir():
            raise TebError(
                f"There is no folder {self.path.parent}.",
                "Make it to start a directory registry, or write hf://org/name for the Hub.",
            )
        if self.path.is_file() or (any(self.path.glob("*")) and not is_entry(self.path)):
            raise TebError(f"{self.path} holds other files.", "Push to REGISTRY/NAME, a new name.")

    def _digest(self) -> str:
        tags, revision = self.tags(), self.revision
        if revision in tags:
            if not DIGEST.fullmatch(tags[revision]):
                raise TebError(f"The tag {revision!r} of {self.path} is damaged.", "Push it again.")
            return tags[revision]
        matches = [digest for digest in self.versions() if digest.startswith(revision)]
        if len(matches) == 1 and revision.startswith("sha256:"):
            return matches[0]
        remedy = suggestion(revision, tags, "`teb-deploy list` on it shows its versions.")
        raise TebError(f"{self.path} has no tag or single version {revision!r}.", remedy)

    def _folder(self, digest: str) -> Path:
        return self.path / "versions" / digest.removeprefix("sha256:")


def _read_tag(file: Path) -> str:
    """A tag that cannot be read is empty, so that it harms no other."""
    with suppress(OSError):
        if file.is_file():
            return file.read_text("ascii", "replace").strip()
    return ""


def _copy_artifact(artifact: Artifact, folder: Path) -> None:
    """Copy to a scratch folder and rename that, so that no reader sees half a version."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        for name in artifact.names:
            shutil.copyfile(artifact.path / name, draft / name)
        if not matching(draft, artifact.digest):
            raise TebError(f"{artifact.path} changed while it was copied.", "Push it again.")
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
            # The same version is there already. Equal bytes harm no reader, and mend any damage.
            if not matching(folder, artifact.digest):
                for name in artifact.names:
                    (draft / name).replace(folder / name)

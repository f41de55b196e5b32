"""The content-addressed cache: `objects/<sha256>/`, and `origins/`, which says where each is from.

Readers verify and take no lock. Writers hold one lock, and an object appears by one rename.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from filelock import FileLock
from platformdirs import user_cache_path

from teb_deploy.files import staged, writing
from teb_deploy.registry.artifact import (
    CONFIG,
    Artifact,
    NotAnArtifact,
    check_digest,
    matching,
    read_config,
    refusing,
    verify,
)
from teb_deploy.registry.store import DIGEST, Version


@dataclass(frozen=True)
class LastFetch:
    """What a reference gave when it was last fetched."""

    digest: str
    source: str


def root() -> Path:
    return Path(os.environ.get("TEB_CACHE") or user_cache_path("teb-deploy")).expanduser().resolve()


def checkpoints() -> Path:
    """Where an unfinished training keeps its progress."""
    return _made_root() / "checkpoints"


def builds() -> Path:
    """Where compiled models are kept."""
    return _made_root() / "builds"


def folder(digest: str) -> Path:
    return root() / "objects" / digest.removeprefix("sha256:")


def digests() -> list[str]:
    names = (f"sha256:{path.name}" for path in sorted((root() / "objects").glob("*")))
    return [name for name in names if DIGEST.fullmatch(name)]


def get(digest: str) -> Artifact | None:
    """The cached artifact, verified. A damaged one counts as absent, and is fetched again."""
    return matching(folder(digest), digest) if DIGEST.fullmatch(digest) else None


def add(version: Version, expected: str | None = None, *, within: str = "") -> Artifact:
    """Copy an artifact in from `version`, or from its subfolder `within`, unless it is unsound."""
    expected = expected or version.digest
    with drafting() as draft, refusing(version.reference):
        if not version.has(within + CONFIG):
            raise NotAnArtifact
        version.copy(within + CONFIG, draft / CONFIG)
        config, digest = read_config(draft)
        check_digest(digest, expected)
        if cached := get(digest):
            return cached
        for name in config.files:
            version.copy(within + name, draft / name)
        return replace(verify(draft), path=keep(draft, digest))


@contextmanager
def locked() -> Iterator[None]:
    with writing(f"the cache, {root()}"), FileLock(_made_root() / "lock", is_singleton=True):
        yield


@contextmanager
def drafting() -> Iterator[Path]:
    """Hold the lock, and yield an empty folder to `keep` or to leave."""
    with locked():
        scratch = _cleared_scratch()
        (scratch / "new").mkdir(parents=True)
        try:
            yield scratch / "new"
        finally:
            shutil.rmtree(scratch)


def keep(draft: Path, digest: str) -> Path:
    """Put the folder from `drafting` in place."""
    target = folder(digest)
    target.parent.mkdir(exist_ok=True)
    if target.exists():
        target.rename(draft.with_name("damaged"))
    return draft.rename(target)


def remove(digest: str) -> None:
    """This makes no file or folder, so that it works on a full disk."""
    with locked():
        if folder(digest).exists():
            shutil.rmtree(folder(digest).rename(_cleared_scratch()))
        for file, origin in _origin_files():
            if origin.digest == digest:
                file.unlink()


def remember(key: str, origin: LastFetch) -> None:
    if recall(key) != origin:
        with locked(), staged(_origin_file(key), force=True) as draft:
            draft.write_bytes(msgspec.json.encode(origin))


def recall(key: str) -> LastFetch | None:
    return _read_origin(_origin_file(key))


def origins() -> set[LastFetch]:
    return {origin for _, origin in _origin_files()}


def _made_root() -> Path:
    root().mkdir(mode=0o700, parents=True, exist_ok=True)  # it may hold private models
    return root()


def _cleared_scratch() -> Path:
    scratch = root() / ".partial"
    shutil.rmtree(scratch, ignore_errors=True)  # left by a process that was killed
    return scratch


def _origin_file(key: str) -> Path:
    return root() / "origins" / f"{hashlib.sha256(os.fsencode(key)).hexdigest()}.json"


def _origin_files() -> list[tuple[Path, LastFetch]]:
    files = (root() / "origins").glob("*.json")
    return [(file, origin) for file in files if (origin := _read_origin(file))]


def _read_origin(file: Path) -> LastFetch | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=LastFetch)
    except (FileNotFoundError, ValueError):
        return None

"""What there is: the rows behind `list` and `cache`, and clearing the cache without loss."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from teb_deploy.errors import TebError
from teb_deploy.registry import cache, foreign
from teb_deploy.registry.artifact import CONFIG, matching, read_config, refusing, short_digest
from teb_deploy.registry.directory import Entry, entries
from teb_deploy.registry.hub import Repository
from teb_deploy.registry.lockfile import read_pins
from teb_deploy.registry.reference import Folder, builtins, parse
from teb_deploy.registry.store import BUNDLED

UNFINISHED = "unfinished training"
UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Listed:
    """A row of `list`."""

    reference: str
    kind: str | None
    version: str | None
    """A digest, or a commit on the Hub."""
    note: str = ""


@dataclass(frozen=True)
class Cached:
    """A row of `cache list`."""

    digest: str
    kind: str
    bytes: int
    source: str | None
    """Where it can be had again; None for what may be the only copy."""


def list_known() -> list[Listed]:
    """The built-in registry, then the pins in ./teb.lock."""
    rows = [_listed(name, folder.path, "built in") for name, folder in builtins().items()]
    pins = [Listed(name, pin.kind, pin.digest, "pinned") for name, pin in read_pins().items()]
    return rows + pins


def list_registry(reference: str) -> list[Listed]:
    """The tags of a Hub repository, or all that a directory registry or one name in it holds."""
    place = parse(reference)
    if isinstance(place, Repository):
        return [_listed_revision(revision) for revision in place.revisions()]
    if not place.path.is_dir():
        raise TebError(f"There is no folder {place.path}.", "Give a registry, or hf://org/name.")
    if isinstance(place, Entry):
        return _list_entry(place)
    configs = [*place.path.glob(CONFIG), *sorted(place.path.glob(f"*/{CONFIG}"))]
    rows = [_listed(str(Folder(config.parent)), config.parent) for config in configs]
    return rows + [row for entry in entries(place.path) for row in _list_entry(entry)]


def list_cache() -> list[Cached]:
    origins = sorted(cache.origins(), key=lambda origin: origin.source)
    rows = []
    for digest in cache.digests():
        folder = cache.folder(digest)
        sources = (origin.source for origin in origins if origin.digest == digest)
        source = next((source for source in sources if _still_has(source, digest)), None)
        size = sum(file.stat().st_size for file in folder.glob("*"))
        rows.append(Cached(digest, _listed(digest, folder).kind or "other", size, source))
    return [*rows, *_list_checkpoints()]


def clear_cache(*, everything: bool = False) -> tuple[list[Cached], list[Cached]]:
    """Remove what can be had again, or `everything`. Returns what was removed and what was kept."""
    with cache.locked():
        rows = list_cache()
        removed = [row for row in rows if everything or row.source]
        for row in removed:
            if row.kind == UNFINISHED:
                name = row.digest.removeprefix("sha256:")
                (cache.checkpoints() / f"{name}.pt").unlink(missing_ok=True)
            else:
                cache.remove(row.digest)
    return removed, [row for row in rows if row not in removed]


def _list_checkpoints() -> Iterator[Cached]:
    for file in sorted(cache.checkpoints().glob("*.pt")):
        with suppress(FileNotFoundError):  # its training has just ended
            yield Cached(f"sha256:{file.stem}", UNFINISHED, file.stat().st_size, None)


def _list_entry(entry: Entry) -> list[Listed]:
    tags = entry.tags()
    untagged = [digest for digest in entry.versions() if digest not in tags.values()]
    revisions = [*tags, *map(short_digest, untagged)]
    return [_listed_revision(Entry(entry.path, revision)) for revision in revisions]


def _listed_revision(place: Entry | Repository) -> Listed:
    try:
        version = place.open()
    except TebError:
        return Listed(str(place), None, None, UNREADABLE)
    if isinstance(version, Repository):
        return Listed(str(place), None, version.revision)
    return _listed(str(place), version.path)


def _listed(reference: str, folder: Path, note: str = "") -> Listed:
    try:
        with refusing(reference):
            config, digest = read_config(folder)
    except (TebError, OSError):
        return Listed(reference, None, None, UNREADABLE)
    return Listed(reference, config.kind, digest, note)


def _still_has(source: str, digest: str) -> bool:
    """A disk is checked. The Hub is taken at its word, so that this works offline."""
    place = parse(source)
    if isinstance(place, Repository):
        return True
    try:
        folder = place.open().path
    except TebError:
        return False
    if folder.is_relative_to(cache.root()):  # a cached folder that was itself given as a reference
        return False
    return bool(
        matching(folder, digest)
        or matching(folder / BUNDLED, digest)
        or foreign.matching(folder, digest)
    )

"""Pulling, pushing and finding artifacts: the registry as the rest of the package sees it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from teb_deploy.console import note
from teb_deploy.errors import TebError, option
from teb_deploy.files import DiskFull, StrPath
from teb_deploy.registry import cache, foreign
from teb_deploy.registry.artifact import (
    CONFIG,
    GRAPH,
    Artifact,
    Kind,
    NotAnArtifact,
    PriorLink,
    matching,
    read_artifact,
    short_digest,
)
from teb_deploy.registry.directory import path_reference
from teb_deploy.registry.exported import write_model_artifact
from teb_deploy.registry.fetch import fetch, fetch_bundled, fetch_foreign, fetch_latest
from teb_deploy.registry.foreign import Foreign
from teb_deploy.registry.hub import SCHEME, Repository
from teb_deploy.registry.lockfile import LOCK, Pin, read_pins, write_pin
from teb_deploy.registry.moves import plan_moves
from teb_deploy.registry.reference import (
    Folder,
    Place,
    as_path,
    builtins,
    earlier_builtin,
    parse,
    parse_registry,
)
from teb_deploy.registry.store import BUNDLED, suggestion


class _PriorNotFound(TebError):
    """A head can still be pulled or pushed, since its user may supply the prior later."""


def pull(
    reference: StrPath, *, lock: StrPath | None = LOCK, update: bool = False
) -> Artifact | Foreign:
    """Verify and cache an artifact or a provider's model, and pin it in `lock`, if any.

    A pinned reference gives the pinned bytes, until `update` moves the pin to what it names now.
    A head brings its prior, so that nothing needs the connection afterwards.
    """
    place = parse(reference)
    pins = read_pins(lock) if lock else {}
    pin = None if update else pins.get(str(place))

    def pull_artifact() -> Artifact:
        if pin:
            return _from_pin(place, pin)
        if isinstance(place, Folder):
            _read_folder(place)  # It explains a wrong path better than `fetch` would.
            return fetch(place)
        return fetch(place) if update else fetch_latest(place)

    if update and isinstance(place, Repository):
        place.open()  # The cache must not answer for a Hub that is out of reach.
    artifact = _artifact_or_foreign(pull_artifact, place, pin)
    if isinstance(artifact, Artifact) and artifact.kind == "head":
        _cache_prior_of(artifact, place)
    if lock and not pin:
        source = artifact.reference or str(place)
        write_pin(lock, str(place), Pin(artifact.kind, artifact.digest, source))
    return artifact


def push(
    path: StrPath, destination: StrPath, *, public: bool = False, force: bool = False
) -> Artifact:
    """Publish a prior, head or exported ONNX file as a new version, and move the tag to it.

    `destination` is `REGISTRY/NAME[@tag]` or `hf://org/name[@tag]`. A new Hub repository is
    private unless `public`. Only `force` moves a tag to other columns, or to another kind of
    artifact. The result's `reference` names the new version for good.
    """
    registry = parse_registry(os.fspath(destination))
    if public and not isinstance(registry, Repository):
        raise TebError(
            f"{option('public', True)} is only for the Hub.",
            f"Leave it out: who can read {registry.path} depends on its file permissions.",
        )
    with opened(path) as artifact:
        if isinstance(artifact, Foreign):
            raise TebError(
                f"{os.fspath(path)} is {artifact.title}.", "Push a head or model made with it."
            )
        registry.check_push()
        moves = plan_moves(registry, artifact, force=force)
        prior = _prior_to_bundle(artifact)
        if as_path(path).is_file():
            # An exported file's artifact is temporary, so the caller gets a copy in the cache.
            artifact = fetch(Folder(artifact.path))
        if isinstance(registry, Repository):
            reference = registry.push(artifact, prior, public=public)
        else:
            reference = registry.push(artifact, prior)
    for move in moves:
        note(move.announcement(artifact.digest))
    if prior:
        note("The head was trained on a local prior, so a copy of that was pushed with it.")
    return replace(artifact, reference=reference)


def resolve(reference: StrPath | Artifact, kind: Kind | None = None) -> Artifact:
    """The artifact behind any reference. It honours the pins in ./teb.lock, and adds none."""
    if isinstance(reference, Artifact):
        artifact, name = reference, reference.reference or str(reference.path)
    else:
        artifact, name = _resolve(parse(reference)), os.fspath(reference)
    if kind not in (None, artifact.config.kind):
        raise TebError(
            f"{name} is a {artifact.config.kind}, and this needs a {kind}. "
            "`teb-deploy list` shows the kind of each artifact."
        )
    return artifact


def resolve_prior(reference: StrPath) -> Artifact | Foreign:
    """As `resolve`, for a prior of ours or a provider's model."""
    return _resolve_any(reference, "prior")


def resolve_model(reference: StrPath | Artifact) -> Path:
    """A local model file as it is, or the ONNX file of a model in a registry."""
    path = as_path(reference)
    if path.is_file():
        return path
    if _is_fit_folder(path):
        return path / GRAPH
    return resolve(reference, "model").path / GRAPH


@contextmanager
def opened(reference: StrPath) -> Iterator[Artifact | Foreign]:
    """What any reference names. An exported file is an artifact for as long as this lasts."""
    path = as_path(reference)
    if _is_fit_folder(path) and reference not in builtins():
        choices = [path_reference(part) for part in (path / GRAPH, *_artifacts_inside(path))]
        raise TebError(f"{path} holds the results of a fit.", f"Give {' or '.join(choices)}.")
    if not path.is_file():
        yield _resolve_any(reference, None)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield write_model_artifact(path, Path(scratch, "model"))


def pinned(kind: Kind) -> list[str]:
    """The references of this kind in ./teb.lock."""
    return [reference for reference, pin in read_pins().items() if pin.kind == kind]


def link_prior(prior: Artifact | Foreign) -> PriorLink:
    """Cache `prior`, so that a head outlives its folder, and say how the head should name it."""
    if isinstance(prior, Artifact) and not cache.get(prior.digest):
        fetch(Folder(prior.path, builtin=prior.reference in builtins()), prior.digest)
    return PriorLink(prior.digest, prior.reference if _is_shareable(prior.reference) else None)


def find_prior(head: Artifact) -> Artifact | Foreign:
    """The prior that `head` was trained on, wherever a copy with its digest is to be had."""
    link = head.config.prior
    if link is None:
        raise TebError(f"{head.path} names no prior.", "Give a head.")
    trouble = ""
    for attempt in (_prior_on_this_machine, _prior_in_lock, _prior_in_registry):
        try:
            if prior := attempt(head, link):
                return prior
        except DiskFull:
            raise
        except TebError as error:
            trouble = f"\n{error}"
    raise _PriorNotFound(
        f"Cannot find the prior that this head was trained on ({short_digest(link.digest)!r}).",
        f"Pass it with {option('prior')}. A module of your own is passed from Python.{trouble}",
    )


def _resolve_any(reference: StrPath, kind: Kind | None) -> Artifact | Foreign:
    if isinstance(reference, Foreign):
        return reference
    if isinstance(reference, Artifact):
        return resolve(reference, kind)
    place = parse(reference)
    pin = read_pins().get(str(place))
    return _artifact_or_foreign(lambda: resolve(reference, kind), place, pin)


def _artifact_or_foreign(
    get_artifact: Callable[[], Artifact], place: Place, pin: Pin | None
) -> Artifact | Foreign:
    """The artifact at `place`, or else the other library's model that is there."""
    # A folder that exists is always read, so that a change since it was pinned is noticed.
    folder_exists = isinstance(place, Folder) and place.path.exists()
    if pin and not folder_exists and (cached := foreign.cached(pin.digest, pin.source)):
        return cached
    try:
        return get_artifact()
    except NotAnArtifact:
        if isinstance(place, Folder) and not (place.path / CONFIG).exists():
            raise
    return fetch_foreign(parse(pin.source), pin.digest) if pin else fetch_foreign(place)


def _resolve(place: Place) -> Artifact:
    if pin := read_pins().get(str(place)):
        return _from_pin(place, pin)
    return _read_folder(place) if isinstance(place, Folder) else fetch_latest(place)


def _from_pin(place: Place, pin: Pin) -> Artifact:
    """The pinned bytes: from the folder itself, this machine, or the version that the pin names."""
    if isinstance(place, Folder) and not place.builtin and place.path.exists():
        # Whoever names a folder means what is in it, so older bytes must not stand in silently.
        if (artifact := _read_folder(place)).digest != pin.digest:
            raise TebError(
                f"{place} has changed since it was pinned.",
                f"To accept that, pull it again with {option('update', True)}.",
            )
        return artifact
    if kept := cache.get(pin.digest) or earlier_builtin(pin.digest):
        return replace(kept, reference=pin.source)
    source = parse(pin.source)
    if isinstance(source, Folder):
        _read_folder(source)  # It explains a wrong path better than `fetch` would.
    return fetch(source, pin.digest)


def _read_folder(place: Folder) -> Artifact:
    """The artifact in a folder, or an error that suggests what the user may have meant."""
    path = place.path
    if path.is_file():
        raise TebError(f"{path} is a file.", "Give the folder of a prior or head, or a reference.")
    if not path.exists():
        beside = path.parent.glob("[!.]*")
        nearby = (entry for entry in beside if entry.is_dir() or entry.suffix in (".onnx", ".pt"))
        known = [*builtins(), *read_pins(), *map(str, nearby)]
        remedy = suggestion(str(path), known, "`teb-deploy list` shows what there is.")
        raise TebError(f"There is no file, folder or built-in prior {str(path)!r}.", remedy)
    inside = [path_reference(folder) for folder in _artifacts_inside(path)]
    if inside and not (path / CONFIG).exists():
        raise NotAnArtifact(
            f"{path} is not itself an artifact.", f"Give {' or '.join(inside[:2])}."
        )
    return replace(read_artifact(path), reference=str(place) if place.builtin else None)


def _is_fit_folder(path: Path) -> bool:
    return (path / GRAPH).is_file() and not (path / CONFIG).exists()


def _artifacts_inside(path: Path) -> list[Path]:
    return [config.parent for config in sorted(path.glob(f"*/{CONFIG}"))]


def _is_shareable(reference: str | None) -> bool:
    """A path, even on a shared disk, says too much about one site and nothing at another."""
    return reference is not None and (reference.startswith(SCHEME) or reference in builtins())


def _prior_on_this_machine(head: Artifact, link: PriorLink) -> Artifact | Foreign | None:
    for folder in (head.path.absolute().parent / "prior", head.path / BUNDLED):
        if prior := matching(folder, link.digest):
            return prior
    if prior := cache.get(link.digest) or earlier_builtin(link.digest):
        return replace(prior, reference=link.reference)
    for name, builtin in builtins().items():
        if prior := matching(builtin.path, link.digest):
            return replace(prior, reference=name)
    return foreign.cached(link.digest, link.reference)


def _prior_in_lock(head: Artifact, link: PriorLink) -> Artifact | Foreign | None:
    for reference, pin in read_pins().items():
        if pin.digest == link.digest:
            return resolve_prior(reference)
    return None


def _prior_in_registry(head: Artifact, link: PriorLink) -> Artifact | Foreign | None:
    if link.reference and _is_shareable(link.reference):
        place, pin = parse(link.reference), Pin("prior", link.digest, link.reference)
        return _artifact_or_foreign(lambda: fetch(place, link.digest), place, pin)
    return fetch_bundled(parse(head.reference), link.digest) if head.reference else None


def _cache_prior_of(head: Artifact, place: Place) -> None:
    """A prior that cannot be found is only noted, since the user may supply it later."""
    if isinstance(place, Folder) and place.path.exists():
        head = replace(head, path=place.path)  # its prior may lie beside it
    try:
        link_prior(find_prior(head))
    except _PriorNotFound as error:
        note(str(error))


def _prior_to_bundle(artifact: Artifact) -> Artifact | None:
    """A head is of no use without its prior, so one that cannot be pulled travels with it."""
    link = artifact.config.prior
    if artifact.config.kind != "head" or link is None or link.reference:
        return None
    with suppress(_PriorNotFound):  # a module of the user's own is not stored anywhere
        if isinstance(prior := find_prior(artifact), Artifact):
            return prior
    note("The head's prior cannot go with it: whoever pulls the head must supply it.")
    return None

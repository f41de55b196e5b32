"""The stored form of a prior, head or model: a folder whose `config.json` lists every sha256."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
from safetensors import SafetensorError, safe_open

from teb_deploy.errors import TebError, option
from teb_deploy.files import claim, staged
from teb_deploy.registry.limits import MAX_CONFIG_BYTES, MAX_FILE_BYTES, MAX_FILES, excesses
from teb_deploy.schema import FORMAT_VERSION, Calibration, Schema

CONFIG, WEIGHTS, CARD, GRAPH = "config.json", "model.safetensors", "README.md", "model.onnx"

Kind = Literal["prior", "head", "model"]

# Flat names, and only formats that hold no code: never a pickle or TorchScript.
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}\.(safetensors|onnx|json|md)", re.ASCII)


class NotAnArtifact(TebError):
    """The folder or Hub repository is there, but teb-deploy did not write it."""

    def __init__(self, cause: str = "This is not an artifact.", remedy: str = "") -> None:
        super().__init__(cause, remedy)


class Flaw(Exception):
    """What is wrong with an artifact; `refusing` adds its name and the remedy."""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.remedy = remedy


@dataclass(frozen=True)
class PriorLink:
    """How a head names its prior."""

    digest: str
    reference: str | None = None
    """Where to pull it from; never a local path."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """The contents of `config.json`."""

    format_version: int = FORMAT_VERSION
    kind: Kind
    schema: Schema
    architecture: dict[str, Any] = field(default_factory=dict)
    """Sizes and scaling; `teb_deploy.nn` reads it."""
    recipe: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    prior: PriorLink | None = None
    calibration: Calibration | None = None
    tensors: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each tensor in the weights. `write_artifact` fills this and `files`."""
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Artifact:
    """A verified folder. Its digest is that of `config.json`, and so covers every file."""

    path: Path
    config: Config
    digest: str
    reference: str | None = None
    """The exact version in a registry that it came from; None for a local folder."""

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def kind(self) -> Kind:
        return self.config.kind

    @property
    def names(self) -> tuple[str, ...]:
        """Every file that belongs to it."""
        return (*self.config.files, CONFIG)


def claim_artifact(path: Path, *, force: bool = False) -> None:
    """As `claim`, but not even `force` replaces anything other than an artifact."""
    if path.exists() and not _holds_only_an_artifact(path):
        raise TebError(
            f"{path} exists and is not a prior or head.", f"Choose another {option('output')}."
        )
    claim(path, force=force)


def write_artifact(
    path: Path, config: Config, files: Mapping[str, bytes], *, force: bool = False
) -> Artifact:
    """Store `files` and their configuration at `path`, all or nothing."""
    claim_artifact(path, force=force)
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    config = replace(config, files=sums)
    with staged(path, force=force) as draft, refusing(path, "Nothing was written."):
        _check(config)  # before JSON turns a NaN into null
        draft.mkdir()
        for name, data in files.items():
            (draft / name).write_bytes(data)
        config = replace(config, tensors=_tensors(draft, config))
        (draft / CONFIG).write_bytes(msgspec.json.format(msgspec.json.encode(config)) + b"\n")
        written = verify(draft)
    return replace(written, path=path)


def read_artifact(path: Path) -> Artifact:
    """Open the artifact at `path`, checking every file against its sha256."""
    with refusing(path):
        return verify(path)


def matching(path: Path, digest: str) -> Artifact | None:
    """The artifact at `path`, if there is a sound one with this digest."""
    try:
        artifact = read_artifact(path)
    except (TebError, OSError):
        return None
    return artifact if artifact.digest == digest else None


@contextmanager
def refusing(name: object, remedy: str = "Get a sound copy, or make it again.") -> Iterator[None]:
    """Report what is wrong inside under the name by which the user knows the artifact."""
    try:
        yield
    except Flaw as flaw:
        raise TebError(f"{name} is refused: {flaw}.", f"{flaw.remedy or remedy}") from flaw
    except NotAnArtifact as error:
        raise NotAnArtifact(
            f"{name} is not a teb-deploy prior, head or model: it has no {CONFIG} of ours. "
            "`teb-deploy list` shows what there is."
        ) from error


def verify(folder: Path) -> Artifact:
    """`read_artifact`, for use inside `refusing`."""
    config, digest = read_config(folder)
    for name, expected in config.files.items():
        if sha256(file_inside(folder, name)) != expected:
            raise Flaw(f"{name} is damaged or cut short, and does not match its sha256")
    found = _tensors(folder, config)
    for name in sorted(found.keys() | config.tensors.keys()):
        if name not in found:
            raise Flaw(f"the tensor {name!r} is missing from {WEIGHTS}")
        if found[name] != config.tensors.get(name):
            raise Flaw(f"the tensor {name!r} in {WEIGHTS} is not as {CONFIG} lists it")
    return Artifact(folder, config, digest)


def read_config(folder: Path) -> tuple[Config, str]:
    """The checked configuration and the artifact's digest, for use inside `refusing`."""
    if not (folder / CONFIG).exists():
        raise NotAnArtifact
    text = plain_file(folder / CONFIG).read_bytes()
    try:
        _check_version(msgspec.json.decode(text))
        file_inside(folder, CONFIG)  # only now, since another library's folder may well hold links
        config = msgspec.json.decode(text, type=Config)
        _check(config)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Flaw(f"{CONFIG} is malformed ({str(error)!r})") from error
    return config, f"sha256:{hashlib.sha256(text).hexdigest()}"


def file_inside(folder: Path, name: str) -> Path:
    """The file `name`, provided that it lies inside `folder`."""
    path = plain_file(folder / name)
    if not path.resolve().is_relative_to(folder.resolve()):
        raise Flaw(f"{name} is a link that points outside its folder")
    return path


def plain_file(path: Path) -> Path:
    """`path`, provided that it is a file of a sane size, and no pipe or device."""
    if not path.is_file():
        raise Flaw(f"{path.name} is missing")
    check_size(path.name, path.stat().st_size)
    return path


def check_size(name: str, size: int) -> None:
    limit = MAX_CONFIG_BYTES if name.endswith(CONFIG) else MAX_FILE_BYTES
    if size > limit:
        raise Flaw(f"{name} has {size:,} bytes, over the limit of {limit:,}")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tensor_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Names and shapes, from the header alone."""
    try:
        with safe_open(path, framework="numpy") as weights:
            names = sorted(weights.keys())
            return {name: tuple(weights.get_slice(name).get_shape()) for name in names}
    except SafetensorError as error:
        raise Flaw(f"{path.name} is not a valid safetensors file") from error


def short_digest(digest: str) -> str:
    """The prefix "sha256:" and 12 digits, which is enough to tell versions apart."""
    return digest[: len("sha256:") + 12]


def check_digest(digest: str, expected: str | None) -> None:
    if expected is not None and digest != expected:
        raise Flaw(
            f"its digest is {short_digest(digest)}, not the expected {short_digest(expected)}",
            f"If it was meant to change, pull it again with {option('update', True)}.",
        )


def _check_version(fields: object) -> None:
    if not (isinstance(fields, dict) and "format_version" in fields):
        raise NotAnArtifact
    version = fields["format_version"]
    if type(version) is not int or version < 1:
        raise Flaw(f"{CONFIG} has no valid format version")
    if version > FORMAT_VERSION:
        cause = f"it has format version {version}, and this release reads up to {FORMAT_VERSION}"
        raise Flaw(cause, "Upgrade teb-deploy.")


def _check(config: Config) -> None:
    for name in config.files:
        if name == CONFIG or not _FILE_NAME.fullmatch(name):
            raise Flaw(f"the file name {name!r} points outside its folder or to an unsafe format")
    if len(config.files) > MAX_FILES:
        raise Flaw(f"it lists {len(config.files)} files, over the limit of {MAX_FILES}")
    if config.kind == "model" and GRAPH not in config.files:
        raise Flaw(f"{GRAPH} is missing")
    if excess := next(excesses(config.schema, config.architecture), None):
        raise Flaw(excess)


def _tensors(folder: Path, config: Config) -> dict[str, tuple[int, ...]]:
    return tensor_shapes(folder / WEIGHTS) if WEIGHTS in config.files else {}


def _holds_only_an_artifact(path: Path) -> bool:
    try:
        config, _ = read_config(path)
    except (Flaw, NotAnArtifact):
        return False
    return {entry.name for entry in path.iterdir()} <= {CONFIG, *config.files}

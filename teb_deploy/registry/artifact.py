"""The stored form of a prior or head: a folder whose `config.json` lists every file's sha256."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from teb_deploy.errors import TebError
from teb_deploy.files import claim, staged
from teb_deploy.schema import FORMAT_VERSION, Calibration, Schema

CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"

Kind = Literal["prior", "head", "model"]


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
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Artifact:
    """A verified folder. Its digest is that of `config.json`, and so covers every file."""

    path: Path
    config: Config
    digest: str

    def __fspath__(self) -> str:
        return str(self.path)


def claim_artifact(path: Path, *, force: bool = False) -> None:
    """As `claim`, but not even `force` replaces anything other than an artifact."""
    if path.exists() and not (
        (path / CONFIG).is_file() and {p.name for p in path.iterdir()} <= {CONFIG, WEIGHTS, CARD}
    ):
        raise TebError(f"{path} exists and is not a prior or head. Choose another place with -o.")
    claim(path, force=force)


def write_artifact(
    path: Path, config: Config, files: Mapping[str, bytes], *, force: bool = False
) -> Artifact:
    """Store `files` and their configuration at `path`, all or nothing."""
    claim_artifact(path, force=force)
    config = replace(config, files={name: _sha256(data) for name, data in files.items()})
    text = msgspec.json.format(msgspec.json.encode(config)) + b"\n"
    with staged(path, force=force) as draft:
        draft.mkdir()
        for name, data in {**files, CONFIG: text}.items():
            (draft / name).write_bytes(data)
    return read_artifact(path)


def read_artifact(path: Path) -> Artifact:
    """Open the artifact at `path`, checking every file against its sha256."""
    text = (path / CONFIG).read_bytes()
    config = msgspec.json.decode(text, type=Config)
    for name, expected in config.files.items():
        if _sha256((path / name).read_bytes()) != expected:
            raise TebError(f"{path / name} is damaged: it does not match its sha256.")
    return Artifact(path, config, f"sha256:{_sha256(text)}")


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

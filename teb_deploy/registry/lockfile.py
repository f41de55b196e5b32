"""`teb.lock`: the exact bytes behind each reference that a project has pulled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from teb_deploy.errors import TebError
from teb_deploy.files import StrPath, staged
from teb_deploy.registry import cache
from teb_deploy.registry.artifact import Kind
from teb_deploy.registry.store import DIGEST
from teb_deploy.schema import FORMAT_VERSION

LOCK = "teb.lock"


@dataclass(frozen=True)
class Pin:
    kind: Kind
    digest: Annotated[str, msgspec.Meta(pattern=f"^{DIGEST.pattern}$")]
    source: str
    """The exact version to fetch, whatever has happened to the tag since."""


@dataclass(frozen=True)
class _Lock:
    format_version: Annotated[int, msgspec.Meta(le=FORMAT_VERSION)]
    pins: dict[str, Pin]


def read_pins(lock: StrPath = LOCK) -> dict[str, Pin]:
    try:
        return msgspec.json.decode(Path(lock).read_text("utf-8-sig"), type=_Lock).pins
    except FileNotFoundError:
        return {}
    except (msgspec.DecodeError, UnicodeError) as error:
        raise TebError(
            f"{lock} is damaged, or from a newer teb-deploy ({error}).",
            "Restore it, or delete it and pull again.",
        ) from error


def write_pin(lock: StrPath, reference: str, pin: Pin) -> None:
    with cache.locked():  # so that pulls at the same time keep each other's pins
        pins = dict(sorted({**read_pins(lock), reference: pin}.items()))
        text = msgspec.json.format(msgspec.json.encode(_Lock(FORMAT_VERSION, pins)))
        with staged(Path(lock).resolve(), force=True) as draft:
            draft.write_bytes(text + b"\n")

"""An exported file ends in a mark, and then the sha256 of all that precedes the sum itself."""

import hashlib
from pathlib import Path

import msgspec

from teb_deploy.errors import TebError
from teb_deploy.schema import FORMAT_VERSION, ModelInfo

CHECKSUM_KEY = "teb_deploy_sha256"
"""The mark: an ONNX file's last key of metadata, or the start of a TorchScript file's comment."""
PLACEHOLDER = "0" * 64

_FIRST_FORMAT_WITH_ONE = 3
_LONGEST_ENDING = 2 * len(PLACEHOLDER)


def sealed(content: bytes) -> bytes:
    """`content` with its checksum in place of the `PLACEHOLDER`, with which it must end."""
    body = content[: -len(PLACEHOLDER)]
    return body + hashlib.sha256(body).hexdigest().encode()


def checked_info(file: Path, content: bytes, metadata: str) -> ModelInfo:
    """What a file's `metadata` says, if this release can read the file and it is undamaged."""
    # The version comes first: a newer file may differ in anything else.
    version = msgspec.json.decode(metadata)["format_version"]
    if version > FORMAT_VERSION:
        raise TebError(
            f"{file} has format {version}, and this release reads up to {FORMAT_VERSION}.",
            "Upgrade teb-deploy.",
        )
    _check_intact(file, content, version)
    return msgspec.json.decode(metadata, type=ModelInfo)


def _check_intact(file: Path, content: bytes, format_version: int) -> None:
    has_checksum = CHECKSUM_KEY.encode() in content[-_LONGEST_ENDING:]
    if (has_checksum or format_version >= _FIRST_FORMAT_WITH_ONE) and sealed(content) != content:
        fault = "does not match" if has_checksum else "is missing"
        raise TebError(
            f"{file} is damaged, or was changed after its export: its checksum {fault}.",
            "Copy it again, or export its head again with `teb-deploy export`.",
        )

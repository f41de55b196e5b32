"""Carrying a long training on after a kill."""

import hashlib
import io
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from teb_deploy.files import staged
from teb_deploy.registry import cache

INTERVAL_SECONDS = 20.0


class Checkpoint:
    """A file in the cache, named after all that decides a run: only that same run finds it."""

    def __init__(self, settings: str, tensors: Iterable[Tensor]) -> None:
        digest = hashlib.sha256(settings.encode())
        for tensor in tensors:
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        self.path = cache.checkpoints() / f"{digest.hexdigest()}.pt"
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        return torch.load(self.path, weights_only=True) if self.path.exists() else None

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= INTERVAL_SECONDS

    def save(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)  # Given a path, torch reports a full disk with no cause.
        with staged(self.path, force=True) as draft:
            draft.write_bytes(content.getbuffer())
        self._saved_at = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

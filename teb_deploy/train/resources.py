"""What training takes of the process: torch's random state, its threads, and a device."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from teb_deploy.errors import TebError, option

_TORCH = threading.RLock()
"""Torch has one random state, one thread count and one exporter, so threads must take turns."""


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, and give the caller's random state back afterwards."""
    on_gpu = device.type == "cuda"
    with _TORCH, torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Small matrices are faster on one thread, and far faster where the cores are busy.

    The caller's settings come back afterwards.
    """
    with _TORCH, _libraries().limit(limits=1, user_api="blas"):
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def pick_device(name: str) -> torch.device:
    """The device of that name, which must be there."""
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if name not in present:
        choices = " or ".join(option("device", each) for each in present)
        raise TebError(f"torch finds no device {name!r}.", f"Use {choices}.")
    return torch.device(name)

"""The one training loop: seeded, validated, and stopped early."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.console import progress
from teb_deploy.data.samples import Sampler, Samples
from teb_deploy.errors import TebError


class Batch(NamedTuple):
    """`Samples` as tensors, with the future flattened."""

    windows: dict[str, Tensor]
    future: Tensor

    @classmethod
    def of(cls, samples: Samples, device: torch.device | str = "cpu") -> "Batch":
        windows = {role: torch.as_tensor(v, device=device) for role, v in samples.windows.items()}
        return cls(windows, torch.as_tensor(samples.future, device=device).flatten(1))


@dataclass(frozen=True)
class Budget:
    """How long and how fast to train."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    checks: int = 20
    """Validations over the whole run."""
    patience: int = 8
    """Validations without a new best, after which training stops."""


@dataclass(frozen=True)
class Feed:
    """Where a run's samples come from, and where it computes."""

    draw: Sampler
    validation: Samples
    device: torch.device


@torch.enable_grad()
def train(objective: nn.Module, feed: Feed, budget: Budget, label: str) -> None:
    """Minimise `objective(batch)`, and leave it on the CPU with its best validated weights.

    Randomness comes from torch's generator; see `seeded`.
    """
    objective.to(feed.device)
    parameters = [p for p in objective.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(
        parameters, budget.learning_rate, weight_decay=budget.weight_decay, fused=True
    )
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    validation = Batch.of(feed.validation, feed.device)
    interval = max(budget.steps // budget.checks, 1)
    best_loss, best_step, best_weights = math.inf, 0, None

    with progress(label, budget.steps) as update:
        for step in range(1, budget.steps + 1):
            optimiser.param_groups[0]["lr"] = budget.learning_rate * _schedule(step / budget.steps)
            optimiser.zero_grad()
            objective(Batch.of(feed.draw(budget.batch_size, rng), feed.device)).backward()
            nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True)
            optimiser.step()
            if (budget.steps - step) % interval:
                continue
            loss = _validate(objective, validation)
            update(step, f"validation loss {loss:.3f}")
            if loss < best_loss:
                best_loss, best_step = loss, step
                best_weights = copy.deepcopy(objective.state_dict())
            elif step - best_step >= budget.patience * interval:
                break

    if best_weights is None:
        raise TebError(f"Training the {label} gave no finite loss. Check the data for extremes.")
    objective.load_state_dict(best_weights)
    objective.cpu().eval()
    for parameter in parameters:
        # Decayed weights can end so small that products are denormal, which slows a CPU down.
        parameter.data[parameter.abs() < 1e-12] = 0


def _schedule(done: float) -> float:
    """A short warm-up, then half a cosine."""
    return min(done / 0.05, 1) * (1 + math.cos(math.pi * done)) / 2


@torch.no_grad()
def _validate(objective: nn.Module, batch: Batch) -> float:
    """The loss under the same latent noise each time, so that checks compare."""
    objective.eval()
    with seeded(0, batch.future.device):
        loss = float(objective(batch))
    objective.train()
    return loss


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, and give the caller's random state back afterwards."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks train faster on one thread. The caller's setting comes back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def pick_device(name: str) -> torch.device:
    """The device of that name, which must be there."""
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if name not in present:
        raise TebError(f"torch finds no device {name!r}. Use --device {' or '.join(present)}.")
    return torch.device(name)

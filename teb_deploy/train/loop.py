"""The one training loop: seeded, validated, and stopped early."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.console import note, progress
from teb_deploy.data.samples import Sampler, Samples
from teb_deploy.errors import TebError
from teb_deploy.train.checkpoint import Checkpoint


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


class Objective(nn.Module):
    """(batch, the share of training that is done) -> loss. Its `repr` shows its settings."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            parameters = list(module.parameters())
            if parameters and not any(p.requires_grad for p in parameters):
                module.eval()  # a frozen part's normalisation statistics stay as they are
        return self


@torch.enable_grad()
def train(objective: Objective, feed: Feed, budget: Budget, label: str) -> None:
    """Minimise `objective`, and leave it on the CPU with its best validated weights.

    Randomness comes from torch's generator; see `seeded`. A run that was killed carries on from
    its last checkpoint, to the same result.
    """
    run = _Run(objective.to(feed.device).train(), feed, budget)
    checkpoint = run.checkpoint()
    if saved := checkpoint.load():
        run.restore(saved)
        note(f"Resuming the {label} at step {run.step:,} of {budget.steps:,}.")
    interval = max(budget.steps // budget.checks, 1)
    with progress(label, budget.steps) as update:
        while run.step < budget.steps:
            run.advance()
            if (budget.steps - run.step) % interval == 0:
                update(run.step, f"validation loss {run.validate():.3f}")
                if run.step - run.best_step >= budget.patience * interval:
                    break
            if checkpoint.due:
                checkpoint.save(run.state())
    checkpoint.discard()

    if not run.best_weights:
        raise TebError(f"Training the {label} gave no finite loss. Check the data for extremes.")
    objective.load_state_dict(run.best_weights)
    objective.cpu().eval()
    for parameter in run.parameters:
        # Decayed weights can end so small that products are denormal, which slows a CPU down.
        parameter.data[parameter.abs() < 1e-12] = 0


class _Run:
    """All that changes as an objective trains."""

    def __init__(self, objective: Objective, feed: Feed, budget: Budget) -> None:
        self.objective, self.feed, self.budget = objective, feed, budget
        self.parameters = [p for p in objective.parameters() if p.requires_grad]
        self.optimiser = torch.optim.AdamW(
            self.parameters, budget.learning_rate, weight_decay=budget.weight_decay, fused=True
        )
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.validation = Batch.of(feed.validation, feed.device)
        self.step, self.best_step, self.best_loss = 0, 0, math.inf
        self.best_weights: dict[str, Tensor] = {}
        self.generator = torch.default_generator
        if feed.device.type == "cuda":
            self.generator = torch.cuda.default_generators[self.parameters[0].device.index]

    def advance(self) -> None:
        self.step += 1
        done = self.step / self.budget.steps
        self.optimiser.param_groups[0]["lr"] = self.budget.learning_rate * _schedule(done)
        self.optimiser.zero_grad()
        batch = Batch.of(self.feed.draw(self.budget.batch_size, self.rng), self.feed.device)
        self.objective(batch, done).backward()
        nn.utils.clip_grad_norm_(self.parameters, 5.0, foreach=True)
        self.optimiser.step()

    @torch.no_grad()
    def validate(self) -> float:
        """The final loss, under the same latent noise each time, so that checks compare."""
        with seeded(0, self.feed.device):
            loss = float(self.objective.eval()(self.validation, 1.0))
        self.objective.train()
        if loss < self.best_loss:
            self.best_loss, self.best_step = loss, self.step
            self.best_weights = copy.deepcopy(self.objective.state_dict())
        return loss

    def checkpoint(self) -> Checkpoint:
        settings = (
            f"{self.objective} {self.budget} {self.feed.device} {self.rng.bit_generator.state}"
        )
        first = Batch.of(self.feed.draw(self.budget.batch_size, copy.deepcopy(self.rng)))
        data = (first.future, *first.windows.values(), self.validation.future)
        return Checkpoint(settings, (*self.objective.state_dict().values(), *data))

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.objective.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "random": (self.rng.bit_generator.state, self.generator.get_state()),
            "progress": (self.step, self.best_step, self.best_loss, self.best_weights),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["weights"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.rng.bit_generator.state = state["random"][0]
        self.generator.set_state(state["random"][1])
        self.step, self.best_step, self.best_loss, self.best_weights = state["progress"]


def _schedule(done: float) -> float:
    """A short warm-up, then half a cosine."""
    return min(done / 0.05, 1) * (1 + math.cos(math.pi * done)) / 2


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

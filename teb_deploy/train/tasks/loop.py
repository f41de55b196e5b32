"""The training loop for frames and the paper's tasks: seeded, validated, and stopped early."""

import copy
import math
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.console import note, progress
from teb_deploy.errors import TebError
from teb_deploy.evidence.means import beats
from teb_deploy.train.resources import seeded
from teb_deploy.train.tasks.checkpoint import Checkpoint
from teb_deploy.train.tasks.feed import BatchFeed
from teb_deploy.train.tasks.objectives import Objective
from teb_deploy.train.tasks.recipe import Budget

_WARM_UP = 0.05
"""The share of the steps over which the learning rate rises, while Adam finds its scales."""
_LARGEST_GRADIENT = 5.0
"""A batch that holds an outlier moves the weights no further than an ordinary one."""
_SMALLEST_WEIGHT = 1e-12
"""Smaller weights are set to zero, since their products are denormal, which slows a CPU down."""


@torch.enable_grad()
def train(objective: Objective, feed: BatchFeed, budget: Budget, label: str) -> None:
    """Minimise `objective`, and leave it on the feed's device with its best validated weights.

    Randomness comes from torch's generator; see `teb_deploy.train.resources`. A run that was
    killed carries on from its last checkpoint, to the same result.
    """
    run = _Run(objective.to(feed.device).train(), feed, budget)
    start = run.measure() if budget.must_beat_start else None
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

    kept = run.best
    if start and not (kept and beats(-kept["losses"].numpy(), -start["losses"].numpy())):
        kept = start
    if not kept:
        raise TebError(f"Training the {label} gave no finite loss.", "Check the data for extremes.")
    objective.eval()
    for tensor, value in zip(run.changing, kept["weights"], strict=True):
        tensor.data.copy_(value)
    for parameter in run.parameters:
        parameter.data[parameter.abs() < _SMALLEST_WEIGHT] = 0


class _Validated(TypedDict):
    weights: list[Tensor]
    losses: Tensor
    """Of each validation sample."""


class _Run:
    """All that changes as an objective trains."""

    def __init__(self, objective: Objective, feed: BatchFeed, budget: Budget) -> None:
        self.objective, self.feed, self.budget = objective, feed, budget
        self.parameters = [p for p in objective.parameters() if p.requires_grad]
        self.changing = [*self.parameters, *objective.buffers()]
        # Biases do not decay, since those that start in closed form have a meaning.
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.ndim > 1]},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(
            groups, budget.learning_rate, weight_decay=budget.weight_decay, fused=True
        )
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.step, self.best_step = 0, 0
        self.best: _Validated | None = None
        self.generator = torch.default_generator
        if feed.device.type == "cuda":
            self.generator = torch.cuda.default_generators[self.parameters[0].device.index]

    def advance(self) -> None:
        self.step += 1
        done = self.step / self.budget.steps
        for group in self.optimiser.param_groups:
            group["lr"] = self.budget.learning_rate * _schedule(done)
        self.optimiser.zero_grad()
        losses = self.objective(self.feed.draw(self.budget.batch_size, self.rng), done)
        losses.mean().backward()
        nn.utils.clip_grad_norm_(self.parameters, _LARGEST_GRADIENT, foreach=True)
        self.optimiser.step()

    @torch.no_grad()
    def measure(self) -> _Validated:
        """The final loss, under the same latent noise each time, so that checks compare."""
        with seeded(0, self.feed.device):
            losses = self.objective.eval()(self.feed.validation, 1.0).cpu()
        self.objective.train()
        return {"weights": [tensor.clone() for tensor in self.changing], "losses": losses}

    def validate(self) -> float:
        now = self.measure()
        loss = float(now["losses"].mean())
        if loss < (float(self.best["losses"].mean()) if self.best else math.inf):
            self.best, self.best_step = now, self.step
        return loss

    def checkpoint(self) -> Checkpoint:
        settings = (
            f"{self.objective} {self.budget} {self.feed.device} {self.rng.bit_generator.state}"
        )
        first = self.feed.draw(self.budget.batch_size, copy.deepcopy(self.rng))
        data = (first.future, *first.windows.values(), self.feed.validation.future)
        return Checkpoint(settings, (*self.objective.state_dict().values(), *data))

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.objective.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "random": (self.rng.bit_generator.state, self.generator.get_state()),
            "progress": (self.step, self.best_step, self.best),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["weights"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.rng.bit_generator.state = state["random"][0]
        self.generator.set_state(state["random"][1])
        self.step, self.best_step, self.best = state["progress"]


def _schedule(done: float) -> float:
    """A short warm-up, then half a cosine."""
    return min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2

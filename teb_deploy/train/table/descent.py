"""Training a stage's networks, for all the members at once."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from teb_deploy.console import progress
from teb_deploy.nn.table.members import Members
from teb_deploy.nn.table.stages import HeadStage, Stage
from teb_deploy.train.table.examples import Examples
from teb_deploy.train.table.judging import Judge
from teb_deploy.train.table.objective import Batch, Objective, losses
from teb_deploy.train.table.settings import TABLES

_WARM_UP_STEPS = 10
_LARGEST_GRADIENT = 2.0
"""A batch that holds an outlier moves the weights no further than an ordinary one."""
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99


@torch.no_grad()
def train_networks(
    objective: Objective, examples: Examples, steps: int, label: str, *, is_new: bool
) -> None:
    """A fixed number of steps, so that no member needs rows to stop on. `Judge` does the rest."""
    stage = objective.stage.eval()
    batches, judge = _batches(objective, examples, steps), Judge(objective, examples)
    adam = _Adam(stage, decay=TABLES.weight_decay + TABLES.decay_rows / len(examples.fold))
    at_rest = _at_rest(stage, adam.weights) if is_new else adam.weights.clone()
    prunings = [round(share * steps) for share in TABLES.prune_at]
    penalty = TABLES.input_penalty / math.sqrt(len(examples.fold))
    with progress(label, steps) as update:
        for step in range(1, steps + 1):
            with torch.enable_grad():
                stage.training = True  # A head then samples its latent.
                loss = losses(objective, batches[step % len(batches)]).sum()
                stage.training = False
                loss = loss + penalty * stage.trunk.weights_of_inputs().norm(dim=2).sum()
            warming, cooling = min(step / _WARM_UP_STEPS, 1), 1 - (step - 1) / steps
            adam.step(loss, TABLES.learning_rate * warming * cooling, at_rest)
            if step in prunings:
                judge.prune()
            update(step, "")
    judge.depart(adam.weights, at_rest)
    if isinstance(stage, Stage):
        stage.widening.copy_(judge.widening())
    adam.release()


def _at_rest(stage: Members, weights: Tensor) -> Tensor:
    """The weights under which a new stage's network changes nothing, and costs no `kl`."""
    initial = weights.clone()
    if isinstance(stage, HeadStage):
        stage.rest()
    at_rest = weights.clone()
    weights.copy_(initial)
    return at_rest


class _Adam:
    """AdamW on a stage's parameters, which become views of one matrix with a row for each member.

    A step is then a few large operations, and each member's gradient is clipped by itself.
    `torch.optim` would also take as long to import as a short record takes to train.
    """

    def __init__(self, stage: Members, decay: float) -> None:
        self.parameters = list(stage.requires_grad_(True).parameters())
        self.weights = _joined(self.parameters)
        parts = self.weights.split([each[0].numel() for each in self.parameters], 1)
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data = part.view(parameter.shape)
        named = stage.named_parameters()
        self.decay = decay * _joined(torch.full_like(p, n.endswith("weight")) for n, p in named)
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = 0

    def step(self, loss: Tensor, rate: float, at_rest: Tensor) -> None:
        """The weights decay toward those `at_rest`."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = _joined(gradients).nan_to_num_()
        gradient *= (_LARGEST_GRADIENT / gradient.norm(dim=1, keepdim=True)).clamp(max=1)
        self.steps += 1
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.square.lerp_(gradient.square_(), 1 - _SQUARES_MOMENTUM)
        scale = (self.square / (1 - _SQUARES_MOMENTUM**self.steps)).sqrt_().add_(1e-8)
        self.weights.lerp_(at_rest, rate * self.decay)
        self.weights.addcdiv_(self.mean, scale, value=-rate / (1 - _MOMENTUM**self.steps))

    def release(self) -> None:
        """Leave each parameter frozen, and in memory of its own."""
        for parameter in self.parameters:
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
            parameter.requires_grad_(False)


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1)


def _batches(objective: Objective, examples: Examples, steps: int) -> list[Batch]:
    """Enough to go through every member's rows once, if there are steps for that."""
    horizon, targets = examples.future.shape[1:]
    leads = min(horizon, max(TABLES.leads_per_step // targets, 2))
    size = TABLES.forecasts_per_step // (leads * targets)
    size = int(np.clip(size, *TABLES.batch_sizes))
    rows = int(examples.trains.sum(0).max())
    count = min(steps, int(np.clip(rows / size, *TABLES.batches)))
    return [
        objective.batch(examples.take(chosen), _some_leads(horizon, leads, chosen.device))
        for chosen in _draws(examples.trains, count, size)
    ]


def _draws(trains: Tensor, count: int, size: int) -> Tensor:
    """(count, members, size): each member goes through its own rows in turn, freshly shuffled."""
    by_member = []
    for may_learn in trains.T:
        rows = may_learn.nonzero()[:, 0]
        epochs = math.ceil(count * size / len(rows))
        order = torch.cat([torch.randperm(len(rows)) for _ in range(epochs)])
        by_member.append(rows[order[: count * size]].view(count, size))
    return torch.stack(by_member, 1)


def _some_leads(horizon: int, count: int, device: torch.device) -> Tensor | None:
    """The first lead, which the monitor's scores are for, and a few of the others."""
    if count == horizon:
        return None
    others = 1 + torch.randperm(horizon - 1, device=device)[: count - 1]
    return torch.cat([others.new_zeros(1), others])

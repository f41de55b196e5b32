"""Training a stage's networks, for all the members at once."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from teb_deploy.console import progress
from teb_deploy.nn.layers import map_tensors
from teb_deploy.nn.table.members import Members
from teb_deploy.nn.table.stages import HeadStage, Stage
from teb_deploy.train.table.rows.examples import Examples
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.stages.judging import Judge
from teb_deploy.train.table.stages.objective import Objective, StageBatch, losses

_WARM_UP_STEPS = 10
_LARGEST_GRADIENT = 2.0
"""A batch that holds an outlier moves the weights no further than an ordinary one."""
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99


@torch.no_grad()
def train_networks(
    lessons: Sequence[tuple[Objective, Examples]], steps: int, label: str, *, is_new: bool
) -> None:
    """A fixed number of steps, so that no member needs rows to stop on. `Judge` does the rest.

    Several stages train as one with all their members, in half the time. They must have the same
    shapes and likelihood, and a horizon of 1.
    """
    stages = [objective.stage.eval() for objective, _ in lessons]
    batches = _side_by_side([_batches(*lesson, steps) for lesson in lessons])
    judges = [Judge(*lesson) for lesson in lessons]
    first_objective, first_examples = lessons[0]
    rows = len(first_examples.fold)
    joint: Any = _with_all_members(stages)
    joint.training = True  # A head then samples its latent. The judges score the stages themselves.
    objective = replace(first_objective, stage=joint)
    adam = _Adam(joint, decay=TABLES.weight_decay + TABLES.decay_rows / rows)
    _make_views(stages, joint)
    at_rest = _at_rest(joint, adam.weights) if is_new else adam.weights.clone()
    prunings = [round(share * steps) for share in TABLES.prune_at]
    penalty = TABLES.input_penalty / math.sqrt(rows)
    with progress(label, steps) as update:
        for step in range(1, steps + 1):
            with torch.enable_grad():
                loss = losses(objective, batches[step % len(batches)]).sum()
                loss = loss + penalty * joint.trunk.weights_of_inputs().norm(dim=2).sum()
            warming, cooling = min(step / _WARM_UP_STEPS, 1), 1 - (step - 1) / steps
            adam.step(loss, TABLES.learning_rate * warming * cooling, at_rest)
            if step in prunings:
                for judge in judges:
                    judge.prune()
            update(step, "")

    by_stage = (each.chunk(len(stages)) for each in (adam.weights, at_rest))
    for stage, judge, weights, own_rest in zip(stages, judges, *by_stage, strict=True):
        judge.depart(weights, own_rest)
        if isinstance(stage, Stage):
            stage.widening.copy_(judge.widening())
        _release(stage)


def _with_all_members(stages: Sequence[Members]) -> Members:
    """A stage like each of these, which has the members of them all."""
    joint = copy.deepcopy(stages[0])
    for name, tensor in joint.state_dict(keep_vars=True).items():
        tensor.data = torch.cat([stage.state_dict()[name] for stage in stages])
    return joint


def _make_views(stages: Sequence[Members], joint: Members) -> None:
    """From now on, each stage changes with its own members of the joint one, and the reverse."""
    for name, tensor in joint.state_dict().items():
        for stage, own in zip(stages, tensor.chunk(len(stages)), strict=True):
            stage.state_dict(keep_vars=True)[name].data = own


def _release(stage: Members) -> None:
    """Leave each tensor frozen, and in memory of its own."""
    for tensor in stage.requires_grad_(False).state_dict(keep_vars=True).values():
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)


def _side_by_side(by_stage: list[list[StageBatch]]) -> list[StageBatch]:
    """Batches for the members of all the stages. A stage with fewer goes through them again."""
    if len(by_stage) == 1:
        return by_stage[0]
    turns = islice(zip(*map(cycle, by_stage), strict=False), max(map(len, by_stage)))
    return [map_tensors(lambda *tensors: torch.cat(tensors), *batches) for batches in turns]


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


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1)


def _batches(objective: Objective, examples: Examples, steps: int) -> list[StageBatch]:
    """Enough to go through every member's rows once, if there are steps for that."""
    horizon, targets = examples.future.shape[1:]
    leads = min(horizon, max(TABLES.leads_per_step // targets, 2))
    rows = int(examples.trains.sum(0).max())
    for_rows = np.clip(TABLES.batch_per_root_row * math.sqrt(rows), *TABLES.batch_sizes)
    affordable = max(TABLES.forecasts_per_step // (leads * targets), TABLES.least_batch_size)
    size = int(min(for_rows, affordable))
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

"""`sweep`: heads for many values of β, and the paper's figure 4."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Unpack

from teb_deploy.console import note
from teb_deploy.errors import TebError, option
from teb_deploy.files import StrPath, claim, staged
from teb_deploy.paper.tasks import get_task
from teb_deploy.registry.artifact import Artifact, claim_artifact
from teb_deploy.report.sweep import draw_sweep
from teb_deploy.workflow.commands.training import TrainingKeywords, train_end_to_end, train_head
from teb_deploy.workflow.inputs.arguments import Columns, ColumnsOrValues, Data, refuse, weight
from teb_deploy.workflow.stored.priors import PriorLike, the_one_here

BETAS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
"""They span the collapse of a head on rotating MNIST."""

Point = dict[str, float]


class SweepKeywords(TrainingKeywords, total=False):
    """What a sweep passes on to each training."""

    source: ColumnsOrValues
    target: ColumnsOrValues
    given: ColumnsOrValues
    categorical: Columns
    history: int | None
    horizon: int | None
    seed: int
    device: str


@dataclass(frozen=True)
class Sweep:
    heads: tuple[Artifact, ...]
    points: tuple[Point, ...]
    """By rising β: `beta`, `kl`, and `log_likelihood` or, for a table, `transfer_entropy`."""
    true_transfer_entropy: float | None
    crossing: Point | None
    """β*: where `kl` reaches the true transfer entropy, interpolated in log β."""
    picture: Path


def sweep(
    data: Data = None,
    *,
    betas: Sequence[float] | None = None,
    prior: PriorLike | None = None,
    end_to_end: bool = False,
    output: StrPath = "sweep",
    force: bool = False,
    **keywords: Unpack[SweepKeywords],
) -> Sweep:
    """Train a head for each β against one prior, or with `end_to_end` a pair, under `output`.

    Other keywords are those of `train_head` or `train_end_to_end`.
    """
    values = sorted({weight("beta", beta) for beta in (BETAS if betas is None else betas)})
    if len(values) < 2:
        raise TebError(f"A sweep takes two or more numbers for {option('beta')}.")
    if isinstance(data, str) and data == "-":
        raise TebError("A sweep reads its data once for each β.", "Give a file.")
    folders = [Path(output, f"beta-{beta:g}") for beta in values]
    picture = Path(output, "sweep.png")
    claim(picture, force=force)
    for folder in folders:
        (claim if end_to_end else claim_artifact)(folder, force=force)
    train: Callable[..., Artifact] = train_end_to_end
    if end_to_end:
        refuse(f"does not go with {option('end_to_end')}, which trains its own.", {"prior": prior})
    else:
        train = partial(train_head, prior=the_one_here("prior") if prior is None else prior)

    heads = []
    for beta, folder in zip(values, folders, strict=True):
        note(f"Training {folder}.")
        heads.append(train(data, beta=beta, output=folder, force=force, **keywords))
    fit = "log_likelihood" if "log_likelihood" in heads[0].config.figures else "transfer_entropy"
    points = tuple(
        {name: head.config.figures[name] for name in ("beta", "kl", fit)} for head in heads
    )
    task = heads[0].config.schema.task
    truth = get_task(task).transfer_entropy if task else None
    crossed = crossing(points, truth) if truth else None
    with staged(picture, force=force) as draft:
        draw_sweep(points, truth, crossed["beta"] if crossed else None, draft)
    return Sweep(tuple(heads), points, truth, crossed, picture)


def crossing(points: Sequence[Point], level: float) -> Point | None:
    """The first place at which `kl` rises through `level`."""
    for low, high in pairwise(points):
        if low["kl"] < level <= high["kl"]:
            share = (level - low["kl"]) / (high["kl"] - low["kl"])
            between = {name: low[name] + share * (high[name] - low[name]) for name in low}
            return between | {"beta": low["beta"] * (high["beta"] / low["beta"]) ** share}
    return None

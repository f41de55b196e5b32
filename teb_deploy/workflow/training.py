"""`train_prior` and `train_head`, on a built-in task or on the user's data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from teb_deploy.data.tasks import TASKS, get_task
from teb_deploy.errors import TebError
from teb_deploy.files import StrPath
from teb_deploy.registry.artifact import Artifact, claim_artifact
from teb_deploy.train.loop import pick_device
from teb_deploy.train.tasks import TaskTrainer, head_figures, held_out, prior_figures
from teb_deploy.workflow.arguments import check_numbers, parse_beta, read_table, refuse
from teb_deploy.workflow.priors import PriorLike, StoredPrior, open_prior
from teb_deploy.workflow.storing import store
from teb_deploy.workflow.table_job import TableJob

_FOR_TABLES = "is for tables; a built-in task sets that itself."
_FOR_TASKS = "is for built-in tasks; on a table, the number of rows sets it."


def train_prior(
    data: Any = None,
    *,
    target: Any = None,
    given: Any = None,
    categorical: Any = None,
    history: int | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    output: StrPath = "prior",
    force: bool = False,
    **table: Any,
) -> Artifact:
    """Train a model of the target from its own past, and store it in the folder `output`.

    `data` is the name of a built-in task, or a table as for `fit`.
    """
    check_numbers(history, horizon, seed, steps)
    where, path = pick_device(device), Path(output)
    claim_artifact(path, force=force)
    if isinstance(data, str) and (data in TASKS or (target is None and not Path(data).exists())):
        task = get_task(data)
        refuse(_FOR_TABLES, target=target, given=given, history=history, horizon=horizon, **table)
        trained = TaskTrainer(task, seed, where, steps).prior()
        command = f"teb-deploy train-prior {data} --seed {seed} --steps {trained.recipe['steps']}"
        recipe = {"command": f"{command} -o {data}-prior", "licence": "MIT", **trained.recipe}
        figures = prior_figures(trained.network, held_out(task, "test"))
        return store(replace(trained, recipe=recipe), figures, path, force=force)
    refuse(_FOR_TASKS, steps=steps)
    recording = read_table(data, None, target, given, categorical, table)
    return store(
        *TableJob(recording, None, history, horizon, seed, where).prior(), path, force=force
    )


def train_head(
    data: Any = None,
    *,
    prior: PriorLike | None = None,
    source: Any = None,
    target: Any = None,
    given: Any = None,
    categorical: Any = None,
    history: int | None = None,
    horizon: int | None = None,
    beta: float | str = "auto",
    steps: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    output: StrPath = "head",
    force: bool = False,
    **table: Any,
) -> Artifact:
    """Train a head against a frozen prior, and store it in the folder `output`.

    With no data, a task's prior trains on its own task. With a table, `target` and `given` default
    to the prior's columns. The held-out figures are in the result's `config.figures`.
    """
    check_numbers(history, horizon, seed, steps)
    weight, where, path = parse_beta(beta), pick_device(device), Path(output)
    claim_artifact(path, force=force)
    frozen = open_prior(prior)
    known = frozen.artifact.config.schema if isinstance(frozen, StoredPrior) else None

    if data is None and target is None:
        if not (isinstance(frozen, StoredPrior) and known and known.task):
            raise TebError("This prior has no task of its own. Pass a table and --source.")
        task = get_task(known.task)
        refuse(_FOR_TABLES, source=source, given=given, history=history, horizon=horizon, **table)
        trained = TaskTrainer(task, seed, where, steps).head(frozen.network(task.schema), weight)
        figures = head_figures(trained.network, held_out(task, "test"))
        figures["beta"] = trained.calibration.beta
        return store(trained, figures, path, frozen.link(), force=force)

    refuse(_FOR_TASKS, steps=steps)
    if source is None:
        raise TebError("Say which column may inform the target, with --source.")
    if known and known.target.columns and target is None:
        target = known.target.names
        if known.given and given is None:
            given = known.given.names
            listed = [categorical] if isinstance(categorical, str | int) else categorical or ()
            categorical = [*listed, *(c.name for c in known.given.columns if c.classes)]
    recording = read_table(data, source, target, given, categorical, table)
    trained, evaluation = TableJob(recording, frozen, history, horizon, seed, where).head(weight)
    return store(trained, evaluation.figures(), path, frozen.link(), force=force)

"""`train_prior`, `train_head` and `train_end_to_end`, on a task or on the user's data."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from teb_deploy.data.recording import Recording
from teb_deploy.data.task import Task
from teb_deploy.errors import TebError, option
from teb_deploy.files import StrPath
from teb_deploy.registry.api import link_prior
from teb_deploy.registry.artifact import Artifact, claim_artifact
from teb_deploy.train.series import pretraining
from teb_deploy.train.trained import TrainedPrior
from teb_deploy.workflow.inputs.arguments import (
    ColumnKeywords,
    Columns,
    ColumnsOrValues,
    Data,
    Selection,
    Settings,
)
from teb_deploy.workflow.inputs.loading import SYNTHETIC, load_data
from teb_deploy.workflow.learning.learn import learn
from teb_deploy.workflow.learning.measuring import head_figures, prior_figures, table_prior_figures
from teb_deploy.workflow.learning.planning import note_plan, plan, plan_table, refuse_span
from teb_deploy.workflow.learning.variants import Variant, VariantKeywords
from teb_deploy.workflow.stored.earlier import with_built_in_head
from teb_deploy.workflow.stored.priors import PriorLike, open_prior
from teb_deploy.workflow.stored.storage import store


class TrainingKeywords(VariantKeywords, ColumnKeywords, total=False):
    """The keywords of a `Variant`, and those that describe a table."""


def train_prior(
    data: Data = None,
    *,
    source: ColumnsOrValues = None,
    target: ColumnsOrValues = None,
    given: ColumnsOrValues = None,
    categorical: Columns = None,
    history: int | None = None,
    horizon: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    about: str | None = None,
    licence: str | None = None,
    output: StrPath = "prior",
    force: bool = False,
    **keywords: Unpack[TrainingKeywords],
) -> Artifact:
    """Train a model of the target from its own past, and store it in the folder `output`.

    `data` is the name of a built-in task, NumPy files, or a table as for `fit`. Only a `joint`
    baseline takes a `source`. `about` and `licence` go on its card.
    """
    settings = Settings.of(history, horizon, seed=seed, device=device)
    variant, table = Variant.split(keywords, "prior")
    selection = Selection.of(data, source, target, given, categorical, table)
    claim_artifact(Path(output), force=force)
    if source is not None and not variant.joint:
        raise TebError(
            f"A prior is blind to the source. Only a {option('joint')} baseline takes "
            f"{option('source')}."
        )
    classes = variant.likelihood == "categorical"
    loaded = load_data(selection, with_source=bool(variant.joint), classes=classes)
    if isinstance(loaded, Recording) and loaded.layout.is_table:
        learner = plan_table(loaded, settings, variant)
        note_plan(learner, settings)
        trained = learner.prior()
        figures = table_prior_figures(trained, learner)
    elif isinstance(loaded, pretraining.SyntheticSeries):
        refuse_span(settings)
        budget = variant.with_steps_only(pretraining.BUDGET)
        trained, figures = pretraining.train_series_prior(budget, settings.seed, settings.device)
        trained = _with_command(trained, variant)
    else:
        trainer = plan(loaded, settings, variant)
        trained = (
            _with_command(trainer.prior(), variant) if isinstance(loaded, Task) else trainer.prior()
        )
        figures = prior_figures(trained, trainer.task)
    trained = replace(trained, notes=_credited(trained.notes, about, licence))
    return store(trained, figures, Path(output), force=force)


def train_head(
    data: Data = None,
    *,
    prior: PriorLike | None = None,
    source: ColumnsOrValues = None,
    target: ColumnsOrValues = None,
    given: ColumnsOrValues = None,
    categorical: Columns = None,
    history: int | None = None,
    horizon: int | None = None,
    beta: float | str = "auto",
    seed: int = 0,
    device: str = "cpu",
    about: str | None = None,
    licence: str | None = None,
    output: StrPath = "head",
    force: bool = False,
    **keywords: Unpack[TrainingKeywords],
) -> Artifact:
    """Train a head against a frozen prior, and store it in the folder `output`.

    With no data, a task's prior trains on its own task. With a table, `target` and `given` default
    to the prior's columns. The held-out figures are in the result's `config.figures`.
    """
    settings = Settings.of(history, horizon, beta, seed, device)
    variant, table = Variant.split(keywords, "head")
    selection = Selection.of(data, source, target, given, categorical, table)
    claim_artifact(Path(output), force=force)
    opened = open_prior(prior)
    if opened.columns and opened.columns.calendar:
        selection = replace(selection, calendar=True)
    loaded = load_data(selection, with_source=True, model=opened.columns)
    if isinstance(loaded, Recording):
        earlier, recording, settings = with_built_in_head(opened, loaded, settings, selection)
        learned = learn(recording, settings, variant, opened, earlier.head if earlier else None)
        trained, figures = learned.head, learned.figures
    else:
        trainer = plan(loaded, settings, variant, opened)
        trained = trainer.head(trainer.baseline(opened.frozen(loaded.schema, training=True)))
        figures = head_figures(trained, loaded)
    trained = replace(trained, notes=_credited(trained.notes, about, licence))
    return store(trained, figures, Path(output), opened.link, force=force)


def train_end_to_end(
    data: Data = None,
    *,
    source: ColumnsOrValues = None,
    target: ColumnsOrValues = None,
    clips: bool | None = None,
    history: int | None = None,
    horizon: int | None = None,
    beta: float | str = "auto",
    seed: int = 0,
    device: str = "cpu",
    output: StrPath = ".",
    force: bool = False,
    **keywords: Unpack[VariantKeywords],
) -> Artifact:
    """Train a prior and a head together on a task or on frames (the paper's Theorem 1).

    They are stored in `prior` and `head` under `output`, and the head is returned.
    """
    settings = Settings.of(history, horizon, beta, seed, device)
    variant, table = Variant.split(keywords, "pair")
    selection = Selection.of(data, source, target, None, None, {**table, "clips": clips})
    for name in ("prior", "head"):
        claim_artifact(Path(output, name), force=force)
    loaded = load_data(selection, with_source=True, classes=variant.likelihood == "categorical")
    if isinstance(loaded, Recording) and loaded.layout.is_table:
        raise TebError(
            "End-to-end training takes a built-in task or frames.", "For a table, use `fit`."
        )
    trainer = plan(loaded, settings, variant)
    prior, head = trainer.end_to_end()
    figures = head_figures(head, trainer.task)
    stored = store(prior, {}, Path(output, "prior"), force=force)
    return store(head, figures, Path(output, "head"), link_prior(stored), force=force)


def _credited(notes: dict[str, Any], about: str | None, licence: str | None) -> dict[str, Any]:
    """With what the user says of the data and of its use, for the card."""
    data = {"data": f"{about} {notes['data']}"} if about else {}
    return notes | data | ({"licence": licence} if licence else {})


def _with_command(trained: TrainedPrior, variant: Variant) -> TrainedPrior:
    """A built-in task's data is public, so anyone can train its prior again."""
    task = trained.schema.task or SYNTHETIC
    settings = {**variant.given, "steps": trained.notes["steps"], "seed": trained.notes["seed"]}
    flags = (
        f"--{name}" if value is True else f"--{name} {value}" for name, value in settings.items()
    )
    command = f"teb-deploy train-prior {task} {' '.join(flags)} -o {task}-prior"
    return replace(trained, notes={"command": command, "licence": "MIT", **trained.notes})

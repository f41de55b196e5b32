"""From data and settings to what trains on it: a table's learner, or a trainer with its recipe."""

from dataclasses import replace

from teb_deploy.console import note
from teb_deploy.data.recording import Recording
from teb_deploy.data.task import Task
from teb_deploy.errors import TebError
from teb_deploy.nn.table_architecture import TableHeadArchitecture
from teb_deploy.paper.recipes import task_recipe
from teb_deploy.paper.task import PaperTask
from teb_deploy.train.table.learner import Learner
from teb_deploy.train.table.planning import Plan
from teb_deploy.train.tasks.frame_task import frame_task
from teb_deploy.train.tasks.frames import frame_recipe
from teb_deploy.train.tasks.trainer import Trainer
from teb_deploy.train.trained import TrainedHead
from teb_deploy.workflow.inputs.arguments import Settings, refuse
from teb_deploy.workflow.inputs.loading import note_kinds
from teb_deploy.workflow.learning.variants import Variant
from teb_deploy.workflow.stored.priors import OpenPrior, OutsidePrior, StoredPrior


def plan(
    data: Task | Recording, settings: Settings, variant: Variant, prior: OpenPrior | None = None
) -> Trainer:
    """For a built-in task or frames. History and horizon follow `prior` unless they are set."""
    if isinstance(prior, StoredPrior) and variant.arch is None:
        variant = replace(variant, arch=prior.artifact.config.recipe.get("arch"))
    task: Task
    if isinstance(data, Task):
        if not isinstance(data, PaperTask):
            raise TebError("The synthetic series have no source. Only `train-prior` takes them.")
        refuse_span(settings)
        task, recipe = data, variant.applied_to(task_recipe(data))
    else:
        history = settings.history or (prior.history if prior else None)
        task = frame_task(data, history, settings.horizon or (prior.horizon if prior else 1))
        recipe = variant.applied_to(frame_recipe(task))
    if settings.beta is not None:
        recipe = replace(recipe, head=replace(recipe.head, beta=settings.beta, is_beta_chosen=True))
    return Trainer(task, recipe, settings.seed, settings.device)


def refuse_span(settings: Settings) -> None:
    span = {"history": settings.history, "horizon": settings.horizon}
    refuse("is for your own data; a built-in task sets that itself.", span)


def plan_table(
    recording: Recording,
    settings: Settings,
    variant: Variant,
    prior: OpenPrior | None = None,
    earlier: TrainedHead | None = None,
) -> Learner:
    """The lags are those of the `earlier` model, or else are searched for."""
    lags = None
    if earlier and isinstance(earlier.architecture, TableHeadArchitecture):
        lags = earlier.architecture.lags
    horizon, history = settings.horizon or (prior.horizon if prior else 1), settings.history
    if isinstance(prior, OutsidePrior):  # Its window is the model's whole history.
        history = history or prior.history
    plan = Plan(
        horizon=horizon,
        seed=settings.seed,
        device=settings.device,
        history=history,
        is_history_chosen=settings.history is not None,
        prior_history=prior.schema.history if isinstance(prior, StoredPrior) else 1,
        prior_reads_seasons=bool(prior and prior.serves_any_series),
        ode=variant.asks_table_for_ode(horizon),
    )
    return plan.learner(recording, lags)


def note_plan(learner: Learner, settings: Settings) -> None:
    """Tell the user what was decided about a table."""
    schema, lags = learner.schema, learner.lags
    note_kinds(schema)
    if lags.seasons:
        periods = " and ".join(f"{period:,}" for period in lags.seasons)
        note(f"The target repeats every {periods} rows.")
    if settings.history is None:
        note(f"Using a history of {schema.history:,}.")

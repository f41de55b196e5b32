"""From data and settings to what trains on it: a table's learner, or a trainer with its recipe."""

from dataclasses import replace

from teb_deploy.console import note
from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import short_series
from teb_deploy.data.table.raw import listing
from teb_deploy.data.task import RecordedTask, Task
from teb_deploy.errors import TebError, option
from teb_deploy.nn.table.architecture import TableHeadArchitecture
from teb_deploy.paper.recipes import task_recipe
from teb_deploy.paper.task import PaperTask
from teb_deploy.schema import Schema
from teb_deploy.train.recipes import frame_recipe
from teb_deploy.train.table.learner import Learner
from teb_deploy.train.table.planning import Plan
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.trained import TrainedHead
from teb_deploy.train.trainer import Trainer
from teb_deploy.workflow.arguments import Settings, refuse
from teb_deploy.workflow.loading import note_kinds
from teb_deploy.workflow.priors import OpenPrior, OutsidePrior, StoredPrior
from teb_deploy.workflow.variants import Variant

_FEWEST_FRAME_WINDOWS = 4
_MOST_NAMED_CLIPS = 5
_FRAME_HISTORY = 2
"""Enough to see a motion."""
_MOST_FRAME_VALUES = 1 << 19
"""Of one stream, over the history and the horizon: 512 such windows are held, to validate on."""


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
        task = _frame_task(data, settings, prior)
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


def suits_series_prior(recording: Recording, settings: Settings) -> bool:
    """It forecasts plain numbers from a long window, which short trials never fill."""
    return (
        all(
            column.kind in ("real", "positive", "count")
            for column in recording.layout.target.columns
        )
        and (settings.history is None or settings.history >= TABLES.recent_lags)
        and not short_series(recording)
    )


def note_plan(learner: Learner, settings: Settings) -> None:
    """Tell the user what was decided about a table."""
    schema, lags = learner.schema, learner.lags
    note_kinds(schema)
    if lags.seasons:
        periods = " and ".join(f"{period:,}" for period in lags.seasons)
        note(f"The target repeats every {periods} rows.")
    if settings.history is None:
        note(f"Using a history of {schema.history:,}.")


def _frame_task(recording: Recording, settings: Settings, prior: OpenPrior | None) -> RecordedTask:
    history = settings.history or (prior and prior.history) or _FRAME_HISTORY
    horizon = settings.horizon or (prior.horizon if prior else 1)
    for role, signal in recording.layout.signals.items():
        if (size := (history + horizon) * signal.size) > _MOST_FRAME_VALUES:
            raise TebError(
                f"{history + horizon} steps of the {role} have {size:,} values, over the limit of "
                f"{_MOST_FRAME_VALUES:,}.",
                f"Shorten {option('history')} or {option('horizon')}, or shrink the frames.",
            )
    classes = tuple(len(column.classes) for column in recording.layout.target.columns)
    schema = Schema(
        **vars(recording.layout), history=history, horizon=horizon, outcome=classes or None
    )
    _check_clip_lengths(recording, history + horizon)
    task = RecordedTask(recording, schema)
    if min(map(len, task.windows.values())) < _FEWEST_FRAME_WINDOWS:
        raise TebError(
            f"Too few steps to train: these {len(recording):,} leave under "
            f"{_FEWEST_FRAME_WINDOWS} complete windows of {history + horizon} to validate or test "
            "on.",
            f"Give more or a shorter {option('history')}, and fill masked pixels: any NaN voids a "
            "step.",
        )
    return task


def _check_clip_lengths(recording: Recording, window: int) -> None:
    if recording.series is None:
        return
    lengths = {name: len(rows) for name, rows in recording.rows_by_series()}
    short = [name for name, length in lengths.items() if length < window]
    if len(short) == len(lengths):
        raise TebError(
            f"No clip is long enough to train on: the longest has {max(lengths.values())} steps, "
            f"and {option('history')} and {option('horizon')} together take {window}.",
            "Shorten those, or give longer clips.",
        )
    if short:
        note(
            f"{len(short):,} of {len(lengths):,} clips are shorter than a window of {window} "
            f"steps, and are not trained on: {listing(short, _MOST_NAMED_CLIPS)}."
        )

"""From a recording to a trained head and its figures."""

from dataclasses import dataclass, replace

from teb_deploy.console import note
from teb_deploy.data.recording import Recording
from teb_deploy.data.task import RecordedTask
from teb_deploy.evidence.arming import arm, with_link_levels_of
from teb_deploy.evidence.evaluation import Evaluation, summarise
from teb_deploy.evidence.links import Links
from teb_deploy.evidence.replay import replay_alarms
from teb_deploy.evidence.trace import observe, rows_to_score
from teb_deploy.train.scoring import scorer_of_network
from teb_deploy.train.table.evaluation import table_evaluation
from teb_deploy.train.table.heads import train_head
from teb_deploy.train.table.planning import suits_series_prior
from teb_deploy.train.tasks.frame_task import check_frame_units
from teb_deploy.train.trained import TrainedHead, TrainedPrior
from teb_deploy.workflow.inputs.arguments import Settings
from teb_deploy.workflow.learning.measuring import (
    Figures,
    head_figures,
    prior_figures,
    table_prior_figures,
)
from teb_deploy.workflow.learning.planning import note_plan, plan, plan_table
from teb_deploy.workflow.learning.variants import Variant
from teb_deploy.workflow.stored.priors import OpenPrior, open_prior

SERIES_PRIOR = "series-prior"


@dataclass(frozen=True)
class NewPrior:
    trained: TrainedPrior
    figures: Figures


@dataclass(frozen=True)
class Learned:
    head: TrainedHead
    prior: OpenPrior | NewPrior
    evaluation: Evaluation
    figures: Figures
    """For the head's card."""


def learn(
    recording: Recording,
    settings: Settings,
    variant: Variant,
    prior: OpenPrior | None,
    earlier: TrainedHead | None = None,
    *,
    takes_pretrained: bool = False,
) -> Learned:
    """Train over `prior`, or over a new one, starting at an `earlier` model if there is one.

    With `takes_pretrained`, `series-prior` stands in for a new one wherever it suits the table.
    """
    if not recording.layout.is_table:
        return _learn_frames(recording, settings, variant, prior)
    if prior is None and takes_pretrained and suits_series_prior(recording, settings.history):
        note(f"Using the pretrained {SERIES_PRIOR}.")
        prior = open_prior(SERIES_PRIOR)
    learner = plan_table(recording, settings, variant, prior, earlier)
    note_plan(learner, settings)
    chosen: OpenPrior | NewPrior
    if prior:
        chosen, frozen = prior, prior.frozen(learner.schema, training=True)
    else:
        trained = learner.prior()
        chosen, frozen = NewPrior(trained, table_prior_figures(trained, learner)), trained.frozen

    tested = train_head(learner, frozen, settings.beta, earlier)
    evaluation = table_evaluation(tested, learner)
    head, evaluation = _with_alarms(tested.head, evaluation, recording, earlier)
    return Learned(head, chosen, evaluation, evaluation.figures())


def _learn_frames(
    recording: Recording, settings: Settings, variant: Variant, prior: OpenPrior | None
) -> Learned:
    trainer = plan(recording, settings, variant, prior)
    task, chosen = trainer.task, prior
    assert isinstance(task, RecordedTask)
    if prior:
        frozen = prior.frozen(task.schema, training=True)
        check_frame_units(frozen, task)
    else:
        trained = trainer.prior()
        frozen, new = trained.frozen, NewPrior(trained, prior_figures(trained, task))
    head = trainer.head(trainer.baseline(frozen))

    score, rows = scorer_of_network(head), rows_to_score(recording, head.schema, task.is_held_out)
    trace = observe(score, head.info, recording, task.is_held_out)
    evaluation = summarise(
        Links.of(trace, score, head.info, recording), head.schema, recording, rows
    )
    head, evaluation = _with_alarms(head, evaluation, recording)
    figures = evaluation.figures() | head_figures(head, task)
    return Learned(head, chosen or new, evaluation, figures)


def _with_alarms(
    head: TrainedHead,
    evaluation: Evaluation,
    recording: Recording,
    earlier: TrainedHead | None = None,
) -> tuple[TrainedHead, Evaluation]:
    """The head with its final thresholds, and the figures with their replay."""
    trace, is_linked = evaluation.trace, evaluation.verdict == "transfer"
    thresholds, replay = arm(head.schema, recording, trace, is_linked=is_linked)
    # A few new rows cannot arm `link_lost` by themselves, but can show that the link still holds.
    if earlier and thresholds.link_lost is None and evaluation.transfer_entropy > 0:
        thresholds = with_link_levels_of(earlier.calibration.thresholds, thresholds)
        replay = replay_alarms(trace, thresholds, recording)
    calibration = replace(head.calibration, thresholds=thresholds)
    return replace(head, calibration=calibration), evaluation.with_replay(replay)

"""An earlier model, set up to train on with new rows."""

import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from msgspec.structs import replace as rebuilt

from teb_deploy.nn.table.members import Trunk
from teb_deploy.nn.table.model import TableModel
from teb_deploy.nn.table.stages import Stage
from teb_deploy.nn.table_architecture import TableHeadArchitecture
from teb_deploy.schema import Schema
from teb_deploy.train.table.learner import Learner
from teb_deploy.train.table.rows.folds import IN_THE_FILE
from teb_deploy.train.table.start.survey import start_memory, start_resolution
from teb_deploy.train.trained import TrainedHead

S = TypeVar("S", bound=Stage)

_SAMPLED_ROWS = 2000


@torch.no_grad()
def carried_on(
    earlier: TrainedHead, learner: Learner, beta: float
) -> tuple[TableHeadArchitecture, TableModel]:
    """A copy of `earlier`, trained on the learner's rows.

    They may be in the earlier model's units, or in any others. The likelihood decides.
    """
    learners = [learner]
    if earlier.schema.known_series == learner.schema.known_series:
        learners.append(replace(learner, scaling=earlier.architecture.scaling))
    starts = [(each, *_copy_for(each, earlier)) for each in learners]
    learner, architecture, model = max(starts, key=lambda start: _fit(start[0], start[2]))
    learner.train_on(model, beta)
    return architecture, model


def _copy_for(learner: Learner, earlier: TrainedHead) -> tuple[TableHeadArchitecture, TableModel]:
    old, schema = earlier.network, learner.schema
    assert isinstance(old, TableModel) and isinstance(earlier.architecture, TableHeadArchitecture)
    architecture = rebuilt(earlier.architecture, scaling=dict(learner.scaling))
    with torch.random.fork_rng(devices=[]):
        model = architecture.build(schema, earlier.prior).eval()
    model.control.stage = _for_series(old.control.stage, earlier.schema, schema)
    model.head = _for_series(old.head, earlier.schema, schema)
    model.control.output.load_state_dict(old.control.output.state_dict())
    model.control.features.load_state_dict(old.control.features.state_dict())
    model.source.load_state_dict(old.source.state_dict())
    # The networks must read each column as they did. These two only describe the instrument.
    start_memory(model.memory, learner.survey)
    start_resolution(model.control.features, learner.survey)
    return architecture, model


def _for_series(stage: S, old: Schema, new: Schema) -> S:
    """A copy in which each of today's series has its old weights, or none if it is new."""
    stage = copy.deepcopy(stage)
    for trunk in (each for each in stage.modules() if isinstance(each, Trunk)):
        members, _, width = trunk.input_weight.shape
        weight = torch.zeros(members, len(new.known_series), width)
        for at, name in enumerate(new.known_series):
            if name in old.known_series and trunk.series_weight is not None:
                weight[:, at] = trunk.series_weight[:, old.known_series.index(name)]
        trunk.series_weight = torch.nn.Parameter(weight) if new.known_series else None
    return stage


def _fit(learner: Learner, model: TableModel) -> float:
    """The mean log-likelihood of the next step on some of the rows, in the data's units."""
    rows, model, fits = learner.rows, model.with_members(IN_THE_FILE), []
    for part in rows.parts(_SAMPLED_ROWS, intact=True):
        report, _ = model(model.context(rows.past.take(torch.as_tensor(part.rows))))
        first_lead, outcome = report.distribution[:, :, 0].flatten(1), rows.future(part)[:, 0]
        informed, _ = model.likelihood.log_prob(model.likelihood.recalled(first_lead), outcome)
        fits.append(informed[outcome.isfinite()])
    return float(np.mean(torch.cat(fits).numpy()))

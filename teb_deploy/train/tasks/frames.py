"""The recipes for users' own frames and classes."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as rebuilt

from teb_deploy.data.cleaning.outliers import is_wild
from teb_deploy.data.task import RecordedTask, Task
from teb_deploy.errors import TebError
from teb_deploy.nn import parts
from teb_deploy.nn.architecture import HeadArchitecture, PriorArchitecture
from teb_deploy.nn.scaling import OUTCOME, Units
from teb_deploy.train.tasks.recipe import Budget, HeadRecipe, Networks, PriorRecipe, Recipe

# The networks and budgets for frames were tuned on rotating MNIST's validation digits, to train
# in minutes on two cores.
FRAME_PRIOR = PriorArchitecture(
    embed=parts.FlatPart((256,)),
    encoder=parts.DenseEncoderPart((256,)),
    latent=64,
    decoder=parts.DenseDecoderPart((256, 256)),
    output=parts.GaussianPart(bounded=True),
)
FRAME_PRIOR_STAGE = PriorRecipe(Budget(3000, 128, learning_rate=2e-3, weight_decay=0.2), gamma=10)
FRAME_HEAD = HeadArchitecture(
    embed=parts.ColumnsPart(), encoder=parts.AmplifiedPart(10), hidden=(128, 128)
)
FRAME_HEAD_STAGE = HeadRecipe(Budget(3000, 128, learning_rate=2e-3, checks=10), beta=1)

_CLASS_PRIOR = PriorArchitecture(
    embed=parts.ColumnsPart(),
    encoder=parts.DenseEncoderPart((64,)),
    latent=16,
    decoder=parts.DenseDecoderPart((64,)),
    output=parts.CategoricalPart(),
)
# A likelihood of classes is calibrated, and so needs more weight than the paper's sharp Gaussian.
_CLASS_GAMMA, _CLASS_BETA = 100, 30
_SENSITIVE_BETA = 1000.0
"""Noisy frames vary far less than the fixed variance says, so their likelihood counts for little.
Where the noise has a ninth of the range, this weighs it as a table's β of 10 does."""
_SOURCE_FRAMES = parts.FlatPart((64,))
_LINEAR_HEAD = HeadArchitecture(
    embed=parts.FlatPart(()),
    encoder=parts.AmplifiedPart(10),
    hidden=(),
    decoder="correction",
    gate=1,
)
"""It has a decoder of its own, since a prior of noisy frames has learned to ignore its latent."""
_MOST_LINEAR_VALUES = 8192
"""In a window of the source. With more, a faint link is lost among the weights."""
_FRAME_SAMPLES = 512
"""The windows that are held at once, to validate on or to find a stream's range."""
_MOST_RANGE_VALUES = 100_000


def frame_recipe(task: RecordedTask) -> Recipe:
    """For frames or classes. Each stream of frames is scaled by its range."""
    schema = task.schema
    prior, prior_stage = FRAME_PRIOR, FRAME_PRIOR_STAGE
    head, head_stage = FRAME_HEAD, FRAME_HEAD_STAGE
    units = {role: _range(task, role) for role, s in schema.signals.items() if not s.columns}
    if schema.target.columns:
        prior, prior_stage = _CLASS_PRIOR, replace(prior_stage, gamma=_CLASS_GAMMA)
        head_stage = replace(head_stage, beta=_CLASS_BETA)
    else:
        units[OUTCOME] = units["target"]
    linear_head = None
    if source := units.get("source"):
        head = rebuilt(head, embed=_SOURCE_FRAMES)
        if schema.history * schema.signals["source"].size <= _MOST_LINEAR_VALUES:
            centred = Units((source.centre[0] + source.spread[0] / 2,), source.spread)
            linear_head = Networks(schema, prior, _LINEAR_HEAD, units | {"source": centred})
    return Recipe(
        name="compact",
        networks=Networks(schema, prior, head, units),
        prior=prior_stage,
        control=replace(head_stage.budget, must_beat_start=True),
        head=replace(head_stage, sensitive_beta=_SENSITIVE_BETA),
        linear_head=linear_head,
        validation_samples=_FRAME_SAMPLES,
    )


def _range(task: Task, role: str) -> Units:
    """Units in which the training samples run from 0 to 1. A hot pixel does not stretch them."""
    values = task.sample("train", _FRAME_SAMPLES, np.random.default_rng(0)).windows[role].ravel()
    values = values[~is_wild(values, values[:: len(values) // _MOST_RANGE_VALUES + 1])]
    if not np.ptp(values):
        raise TebError(f"The {role} is constant in the training steps.")
    return Units((float(values.min()),), (float(np.ptp(values)),))

"""The figures of a newly trained prior or head, on the rows that were held out from it."""

from typing import Any

import numpy as np
import torch

from teb_deploy.data.recording import Array
from teb_deploy.data.task import Task
from teb_deploy.evidence.outcomes import error
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.prior import Prior
from teb_deploy.nn.scaling import Scaling
from teb_deploy.paper.figures import likelihood_figures
from teb_deploy.train.table.learner import Learner
from teb_deploy.train.table.priors import forward_forecasts
from teb_deploy.train.trained import TrainedHead, TrainedPrior

Figures = dict[str, Any]
"""As JSON holds them."""

_MOST_TEST_WINDOWS = 50_000


def prior_figures(trained: TrainedPrior, task: Task) -> Figures:
    """For frames, the paper's tasks and the synthetic series."""
    assert isinstance(trained.network, Prior)
    if not task.schema.is_table:
        scaling = Scaling(trained.architecture.scaling, task.schema)
        return likelihood_figures(trained.network, scaling, task)
    adviser, parts = trained.frozen.adviser(task.schema, {}), []
    for samples in task.chunks("test", _MOST_TEST_WINDOWS):
        window = samples.windows["target"]
        forecast, _ = adviser.opinion({"target": torch.as_tensor(window)})
        assert forecast is not None
        parts.append((forecast.numpy()[..., None], window[:, -1:], samples.future))
    return _table_figures(trained, *map(np.concatenate, zip(*parts, strict=True)))


def table_prior_figures(trained: TrainedPrior, learner: Learner) -> Figures:
    """On the last fifth, by the member that saw only earlier rows."""
    return _table_figures(trained, *forward_forecasts(trained.frozen, learner.rows))


def head_figures(trained: TrainedHead, task: Task) -> Figures:
    """The paper's log-likelihoods, for its tasks and for frames."""
    assert isinstance(trained.network, Forecaster)
    figures = likelihood_figures(trained.network, trained.network.scaling, task)
    return figures | {"beta": trained.calibration.beta}


def _table_figures(trained: TrainedPrior, forecast: Array, last: Array, future: Array) -> Figures:
    """The RMSE over all the leads. Several targets are pooled, each in its own spread."""
    schema = trained.schema
    unit = trained.architecture.scaling["target"].spread if schema.target.size > 1 else 1
    rmse = {
        name: float(np.sqrt(np.nanmean(np.square(error(schema, each, future) / unit))))
        for name, each in {"prior": forecast, "persistence": last}.items()
    }
    return {"rmse": rmse, "history": schema.history}

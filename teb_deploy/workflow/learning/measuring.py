"""The figures of a newly trained prior or head, on the rows that were held out from it."""

from typing import Any

import numpy as np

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


def prior_figures(trained: TrainedPrior, task: Task) -> Figures:
    """For frames and the paper's tasks."""
    assert isinstance(trained.network, Prior)
    scaling = Scaling(trained.architecture.scaling, task.schema)
    return likelihood_figures(trained.network, scaling, task)


def head_figures(trained: TrainedHead, task: Task) -> Figures:
    """The paper's log-likelihoods, for its tasks and for frames."""
    assert isinstance(trained.network, Forecaster)
    figures = likelihood_figures(trained.network, trained.network.scaling, task)
    return figures | {"beta": trained.calibration.beta}


def table_prior_figures(trained: TrainedPrior, learner: Learner) -> Figures:
    """The RMSE over all the leads, on the last fifth, by the members that saw only earlier rows.

    Several targets are pooled, each in its own spread.
    """
    schema, (forecast, last, future) = (
        trained.schema,
        forward_forecasts(trained.frozen, learner.rows, learner.lags),
    )
    unit = trained.architecture.scaling["target"].spread if schema.target.size > 1 else 1
    rmse = {
        name: float(np.sqrt(np.nanmean(np.square(error(schema, each, future) / unit))))
        for name, each in {"prior": forecast, "persistence": last}.items()
    }
    return {"rmse": rmse, "history": schema.history}

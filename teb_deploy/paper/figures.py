"""The paper's figures, on held-out samples. Log-likelihoods are summed over a forecast's values."""

import numpy as np
import scipy
import torch

from teb_deploy.data.recording import Array
from teb_deploy.data.task import Task
from teb_deploy.data.windows import Samples
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.prior import Prior
from teb_deploy.nn.scaling import Scaling
from teb_deploy.paper.colours import colours_of
from teb_deploy.paper.task import LabelledSamples
from teb_deploy.train.tasks.feed import Batch
from teb_deploy.train.tasks.scoring import forecast_batch

HELD_OUT_SAMPLES = 4000


def likelihood_figures(
    network: Prior | Forecaster, scaling: Scaling, task: Task
) -> dict[str, float]:
    parts = [_measure(network, scaling, each) for each in task.chunks("test", HELD_OUT_SAMPLES)]
    scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    switched = scores.pop("switched", None)
    figures = {name: float(values.mean()) for name, values in scores.items()}
    if switched is not None:
        figures["log_likelihood_switching"] = float(scores["log_likelihood"][switched].mean())
        if "kl" in scores:
            figures["kl_auroc"] = auroc(scores["kl"], switched)
    return figures


def auroc(scores: Array, positive: Array) -> float:
    """The chance that a positive case outscores a negative one."""
    hits = int(positive.sum())
    return float(
        (scipy.stats.rankdata(scores)[positive].mean() - (hits + 1) / 2) / (len(scores) - hits)
    )


@torch.no_grad()
def _measure(network: Prior | Forecaster, scaling: Scaling, samples: Samples) -> dict[str, Array]:
    """Each sample's scores."""
    batch, likelihood = Batch.of(samples, scaling), network.likelihood
    if isinstance(network, Prior):
        forecast, kl = network.forecast(batch.windows), None
    else:
        forecast, kl = forecast_batch(network, batch)
    fits = likelihood.log_prob(forecast, batch.future).sum(-1).numpy()
    scores = dict(zip(("log_likelihood", "log_likelihood_baseline"), fits, strict=False))
    if kl is not None:
        scores["kl"] = kl.numpy()
    if isinstance(samples, LabelledSamples):
        scores["switched"] = samples.switched
        if samples.colour is not None:
            mean, _ = likelihood.moments(forecast)
            scores["colour_accuracy"] = colours_of(mean[0].numpy()) == samples.colour
    return scores

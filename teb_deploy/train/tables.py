"""Training on a table: a prior, then a source-blind control over it, then the head."""

import math
from dataclasses import asdict, replace

import numpy as np
import torch

from teb_deploy.data.recording import Recording
from teb_deploy.data.windows import Splits, Windows
from teb_deploy.errors import TebError
from teb_deploy.nn.decoders import Correction
from teb_deploy.nn.encoders import Columns
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.mixture import StudentMixture
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.schema import MAX_WINDOW, Calibration, LinearForecast, Schema
from teb_deploy.serve.alarms import calibrate
from teb_deploy.train.beta import Choice, descend
from teb_deploy.train.linear import Affine, least_squares
from teb_deploy.train.loop import Budget, Feed, one_thread, seeded, train
from teb_deploy.train.objectives import BackwardEncoder, Ceb, Sparse, Teb
from teb_deploy.train.scoring import chunks, forecast, score_windows
from teb_deploy.train.start import Design, start_head, start_prior
from teb_deploy.train.trained import TrainedHead, TrainedPrior, scaling

GAMMA = 10.0
_FEWEST_WINDOWS = 20
_MOST_VALIDATION_NUMBERS = 2_000_000


class TableTrainer:
    """Trains on the first 80% of a recording."""

    def __init__(self, recording: Recording, schema: Schema, seed: int, device: torch.device):
        self.schema, self.seed, self.device = schema, seed, device
        splits = _checked_splits(recording, schema)
        size = schema.history * Columns(schema.signals).width + 20 * math.prod(
            schema.forecast_shape
        )
        held = splits.validation.at_most(min(_MOST_VALIDATION_NUMBERS // size, 30_000))
        self.splits, self.rows = replace(splits, validation=held), len(splits.train)
        self.feed = Feed(splits.train.draw, held.samples(), device)
        self.sparsity = 4 / math.sqrt(self.rows)

    def prior(self, lags: int) -> TrainedPrior:
        """`lags` is how much of the history the networks read, here and in `head`."""
        schema = self.schema.without_source()
        with seeded(self.seed, self.device), one_thread():
            architecture, prior = start_prior(self.splits.train, schema, lags)
            self._fit_blind(prior, prior, self._budget(400), "prior")
            rows = Design.of(self.splits.train, schema).rows
            _mixture(prior).confine(freeze(prior)(torch.as_tensor(rows)).baseline)
        recipe = {"loss": "CEB", "gamma": GAMMA, **self._recipe(400)}
        return TrainedPrior(prior, architecture, schema, recipe)

    def head(self, prior: Adviser, lags: int, beta: float | None) -> TrainedHead:
        """A control and a head against `prior`, which stays as it is. β is chosen if None."""
        train_rows, held = self.splits.train, self.splits.validation
        with seeded(self.seed, self.device), one_thread():
            blind, adapter = start_prior(train_rows, self.schema, lags, prior)
            control = Control(prior, adapter)
            self._fit_blind(control, adapter, self._budget(900), "control")
            architecture, model = start_head(
                train_rows, held, self.schema, lags, freeze(control), blind
            )
            choice = descend(model, self.splits, beta, lambda b, first: self._tune(model, b, first))
            calibration = self._calibrate(choice)
        recipe = {"loss": "TEBc", "beta": calibration.beta, "lags": lags, **self._recipe(900)}
        network = freeze(choice.rung.model)
        return TrainedHead(network, architecture, self.schema, recipe, calibration)

    def _budget(self, steps: int, learning_rate: float = 0.01) -> Budget:
        """`steps` suits 10,000 rows. More rows get more, though far fewer than in proportion."""
        factor = float(np.clip(math.sqrt(self.rows / 6400), 0.25, 6))
        batch_size = 256 if self.rows < 50_000 else 1024
        return Budget(round(steps * factor), batch_size, learning_rate, checks=12, patience=6)

    def _recipe(self, steps: int) -> dict[str, object]:
        return {"seed": self.seed, "training_rows": self.rows, **asdict(self._budget(steps))}

    def _fit_blind(
        self, model: Prior | Control, learner: Prior, budget: Budget, label: str
    ) -> None:
        backward = BackwardEncoder(math.prod(self.schema.forecast_shape), 16, learner.latent_size)
        objective = Sparse(Ceb(model, backward, GAMMA), [learner.body[0]], self.sparsity)
        train(objective, self.feed, budget, label)

    def _tune(self, model: Forecaster, beta: float, first: bool) -> None:
        assert isinstance(model.head.decoder, Correction)
        readers = [model.head.body[0], model.head.decoder.gate[0]]
        budget = self._budget(900) if first else self._budget(200, 0.005)
        objective = Sparse(Teb(model, beta), readers, self.sparsity)
        train(objective, self.feed, budget, f"head at β = {beta:g}")

    def _calibrate(self, choice: Choice) -> Calibration:
        model, seen = choice.rung.model, self.splits.train.at_most(50_000)
        raws = (forecast(model, chunk.samples())[0].raw for chunk in chunks(seen))
        _mixture(model).confine(torch.cat([torch.cat(raw.aminmax(dim=1)) for raw in raws]))
        held = score_windows(model, self.splits.validation)
        kl = np.concatenate([score_windows(model, seen).kl, held.kl])
        # The classical forecasts get the validation rows too, as they would without this model.
        ends = np.sort(np.concatenate([self.splits.train.ends, self.splits.validation.ends]))
        early = replace(seen, horizon=1, ends=ends)
        design = Design.of(early, self.schema)
        return Calibration(
            beta=choice.rung.beta,
            calibrated=model.likelihood.calibrated,
            thresholds=calibrate(kl, held.gain, choice.rung.linked),
            training_rows=self.rows,
            beta_curve=choice.curve,
            better_beta=choice.better_beta,
            ar=_stored(design.autoregression()),
            arx=_stored(least_squares(design.rows, design.future)),
            **scaling(replace(early, history=1).samples().windows, self.schema),
        )


def _mixture(model: Prior | Forecaster) -> StudentMixture:
    assert isinstance(model.likelihood, StudentMixture)
    return model.likelihood


def _stored(fit: Affine) -> LinearForecast:
    return LinearForecast(tuple(map(tuple, fit.weight.tolist())), tuple(fit.bias.tolist()))


def _checked_splits(recording: Recording, schema: Schema) -> Splits:
    if (window := schema.history * Columns(schema.signals).width) > MAX_WINDOW:
        raise TebError(
            f"A window would hold {window:,} numbers, over the limit of {MAX_WINDOW:,}. "
            "Use a shorter --history or fewer columns."
        )
    splits = Splits.of(recording, schema.history, schema.horizon)
    if len(splits.train) < _FEWEST_WINDOWS or len(splits.validation) < 2:
        raise TebError(
            f"Too few rows to train: the first 80% of these {len(recording):,} rows holds "
            f"{len(splits.train) + len(splits.validation)} complete windows of "
            f"{schema.history + schema.horizon} steps, and it takes about {2 * _FEWEST_WINDOWS}. "
            "Give more rows, or a shorter --history or --horizon."
        )
    _require_variation(splits.train, schema)
    return splits


def _require_variation(windows: Windows, schema: Schema) -> None:
    outcomes = windows.recording.values["target"][windows.ends + 1]
    for name, extent in zip(schema.target.names, np.ptp(outcomes, axis=0), strict=True):
        if extent == 0:
            raise TebError(
                f"The target {name!r} is constant in the training rows, the first 80% of the data."
            )

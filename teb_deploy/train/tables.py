"""Training on a table: a prior, then a source-blind control over it, then the head."""

import copy
import math
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from teb_deploy.data.recording import Recording
from teb_deploy.data.windows import Splits
from teb_deploy.nn.architectures import TableHead, TablePrior
from teb_deploy.nn.decoders import Correction
from teb_deploy.nn.encoders import Columns
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.mixture import StudentMixture
from teb_deploy.nn.parts import Layers, Ode
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.schema import Schema
from teb_deploy.train.beta import LADDER, Choice, descend
from teb_deploy.train.calibration import calibrate_table
from teb_deploy.train.grid import Grid
from teb_deploy.train.loop import Budget, Feed, one_thread, seeded, train
from teb_deploy.train.objectives import BackwardEncoder, Ceb, Sparse, Teb
from teb_deploy.train.scoring import chunks, forecast
from teb_deploy.train.start import Design, start_head, start_prior
from teb_deploy.train.trained import TrainedHead, TrainedPrior

GAMMA = 10.0
_PRIOR_STEPS, _STEPS, _STEPS_A_RUNG = 400, 900, 200
"""For 10,000 rows. The control and the head get the same."""
_QUICK_STEPS = 350
_MOST_VALIDATION_NUMBERS = 2_000_000


@dataclass(frozen=True)
class Baseline:
    """A trained control, which heads for any source of the same target can share."""

    architecture: TablePrior
    control: Control
    finished_adviser: Adviser


class TableTrainer:
    """Trains on the first 80% of a recording, against `prior` or else the one that it trains.

    Networks read the last `lags` steps of the schema's history.
    """

    def __init__(
        self,
        recording: Recording,
        schema: Schema,
        lags: int,
        prior: Adviser | None,
        seed: int,
        device: torch.device,
        decoder: Layers | Ode | None = None,
    ) -> None:
        self.schema, self.lags, self.seed, self.device = schema, lags, seed, device
        self.decoder = decoder or Layers()
        self.adviser = self.finished_adviser = prior
        # A prior from elsewhere expects the data's own units.
        self.grid = None if prior else Grid.of(recording)
        self.actual = self._split(recording)
        self.splits = self._split(self.grid.snap(recording)) if self.grid else self.actual
        self.rows = len(self.splits.train)
        self.feed = Feed(self.splits.train.draw, self.splits.validation.samples(), device)
        self.sparsity = 4 / math.sqrt(self.rows)

    def prior(self) -> TrainedPrior:
        assert self.grid is not None
        schema, budget = self.schema.without_source(), self._budget(_PRIOR_STEPS)
        with seeded(self.seed, self.device), one_thread():
            architecture, prior = start_prior(self.splits.train, schema, self.lags, self.decoder)
            self._fit_blind(prior, prior, budget, "prior")
            rows = torch.as_tensor(Design.of(self.splits.train, schema).rows)
            _mixture(prior).confine(freeze(prior)(rows).baseline)
        finished = self.grid.restore_prior(prior, schema.history)
        self.adviser, self.finished_adviser = prior, finished
        recipe = {"loss": "CEB", "gamma": GAMMA, **self._recipe(budget)}
        return TrainedPrior(finished, architecture, schema, recipe)

    def head(self, beta: float | None) -> TrainedHead:
        """A control and a head against the prior, which stays as it is. β is chosen if None."""
        with seeded(self.seed, self.device), one_thread():
            return self._head(self._baseline(), beta, _STEPS)

    def baseline(self) -> Baseline:
        with seeded(self.seed, self.device), one_thread():
            return self._baseline()

    def quick_head(self, baseline: Baseline) -> TrainedHead:
        """A short training at the top of the ladder: enough for `gain`, but `kl` is inflated."""
        with seeded(self.seed, self.device), one_thread():
            # A copy, since a head confines its control's outputs.
            return self._head(copy.deepcopy(baseline), LADDER[0], _QUICK_STEPS)

    def _baseline(self) -> Baseline:
        assert self.adviser is not None and self.finished_adviser is not None
        blind, adapter = start_prior(
            self.splits.train, self.schema, self.lags, self.decoder, self.adviser
        )
        control = Control(self.adviser, adapter)
        self._fit_blind(control, adapter, self._budget(_STEPS), "control")
        return Baseline(blind, freeze(control), self.finished_adviser)

    def _head(self, baseline: Baseline, beta: float | None, steps: int) -> TrainedHead:
        budget = self._budget(steps)
        architecture, choice = self._fit_head(baseline, beta, budget)
        model = freeze(choice.rung.model)
        if self.grid:
            model = self.grid.restore_model(model, baseline.finished_adviser, self.schema.history)
        calibration = calibrate_table(model, self.schema, self.actual, choice)
        recipe = {"loss": "TEBc", "beta": calibration.beta, **self._recipe(budget)}
        return TrainedHead(model, architecture, self.schema, recipe, calibration)

    def _fit_head(
        self, baseline: Baseline, beta: float | None, budget: Budget
    ) -> tuple[TableHead, Choice]:
        splits, later = self.splits, self._budget(_STEPS_A_RUNG, 0.005)
        architecture, model = start_head(
            splits, self.schema, self.lags, baseline.control, baseline.architecture
        )
        choice = descend(
            model, splits, beta, lambda b, first: self._tune(model, b, budget if first else later)
        )
        seen = chunks(splits.train.at_most(50_000))
        raws = (forecast(choice.rung.model, chunk.samples())[0].raw for chunk in seen)
        _mixture(model).confine(torch.cat([torch.cat(raw.aminmax(dim=1)) for raw in raws]))
        return architecture, choice

    def _fit_blind(
        self, model: Prior | Control, learner: Prior, budget: Budget, label: str
    ) -> None:
        backward = BackwardEncoder(math.prod(self.schema.forecast_shape), 16, learner.latent_size)
        objective = Sparse(Ceb(model, backward, GAMMA), [learner.body[0]], self.sparsity)
        train(objective, self.feed, budget, label)

    def _tune(self, model: Forecaster, beta: float, budget: Budget) -> None:
        assert isinstance(model.head.decoder, Correction)
        readers = [model.head.body[0], model.head.decoder.gate[0]]
        objective = Sparse(Teb(model, beta), readers, self.sparsity)
        train(objective, self.feed, budget, f"head at β = {beta:g}")

    def _budget(self, steps: int, learning_rate: float = 0.01) -> Budget:
        """More rows get more steps, though far from in proportion; few stay near the linear fit."""
        factor = float(np.clip(math.sqrt(self.rows / 6400), 0.25, 6))
        batch_size = 256 if self.rows < 50_000 else 1024
        rate = learning_rate * min(1.4 * factor, 1)
        return Budget(round(steps * factor), batch_size, rate, checks=12, patience=6)

    def _recipe(self, budget: Budget) -> dict[str, object]:
        return {"seed": self.seed, "lags": self.lags, "training_rows": self.rows, **asdict(budget)}

    def _split(self, recording: Recording) -> Splits:
        schema = self.schema
        splits = Splits.of(recording, schema.history, schema.horizon)
        size = schema.history * Columns(schema.signals).width + 20 * math.prod(
            schema.forecast_shape
        )
        most = min(_MOST_VALIDATION_NUMBERS // size, 30_000)
        return replace(splits, validation=splits.validation.at_most(most))


def _mixture(model: Prior | Forecaster) -> StudentMixture:
    assert isinstance(model.likelihood, StudentMixture)
    return model.likelihood

"""What training gives: a prior or a head, with all that is stored about it."""

from dataclasses import dataclass
from typing import Any

from teb_deploy.nn.architecture import FrozenPrior, HeadArchitecture, PriorArchitecture
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.prior import Prior
from teb_deploy.nn.table.model import TableModel, TablePrior
from teb_deploy.nn.table.series import SeriesPrior
from teb_deploy.nn.table_architecture import (
    SeriesPriorArchitecture,
    TableHeadArchitecture,
    TablePriorArchitecture,
)
from teb_deploy.schema import Calibration, ModelInfo, Schema

Network = Forecaster | TableModel
"""A whole model. The first is for frames, the paper's tasks, and tables of format 1 or 2."""


@dataclass(frozen=True)
class TrainedPrior:
    network: Prior | TablePrior | SeriesPrior
    architecture: PriorArchitecture | TablePriorArchitecture | SeriesPriorArchitecture
    schema: Schema
    notes: dict[str, Any]
    """How it was trained, for its card."""

    @property
    def frozen(self) -> FrozenPrior:
        return FrozenPrior(self.network, self.schema, self.architecture.scaling)


@dataclass(frozen=True)
class TrainedHead:
    network: Network
    architecture: HeadArchitecture | TableHeadArchitecture
    schema: Schema
    notes: dict[str, Any]
    calibration: Calibration
    prior: FrozenPrior

    @property
    def info(self) -> ModelInfo:
        """As much as is known before the head is stored and exported."""
        return ModelInfo(
            schema=self.schema,
            freedom=self.network.likelihood.freedom,
            state_size=0,
            prior_digest="",
            head_digest="",
            **vars(self.calibration),
        )

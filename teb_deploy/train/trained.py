"""What training hands over to be stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.nn.architectures import HeadArchitecture, PriorArchitecture
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.prior import Prior
from teb_deploy.schema import Calibration, Schema


@dataclass(frozen=True)
class TrainedPrior:
    network: Prior
    architecture: PriorArchitecture
    schema: Schema
    recipe: dict[str, Any]


@dataclass(frozen=True)
class TrainedHead:
    network: Forecaster
    architecture: HeadArchitecture
    schema: Schema
    recipe: dict[str, Any]
    calibration: Calibration


def scaling(windows: dict[str, Array], schema: Schema) -> dict[str, Any]:
    """`centre` and `spread` of the newest steps of some windows, as `Calibration` takes them."""
    columns = {
        role: windows[role][:, -1].reshape(-1, max(len(signal.columns), 1)).astype(np.float64)
        for role, signal in schema.signals.items()
    }
    return {
        "centre": {role: tuple(rows.mean(0).tolist()) for role, rows in columns.items()},
        "spread": {
            role: tuple(np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1).tolist())
            for role, rows in columns.items()
        },
    }

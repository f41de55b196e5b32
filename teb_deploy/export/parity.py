"""Comparing an exported file with PyTorch before anyone relies on it."""

from pathlib import Path

import numpy as np
import torch

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.export.step import StepModule, blank_arguments
from teb_deploy.schema import FIELDS, ModelInfo
from teb_deploy.serve.runtime import load

BATCH_SIZES = (1, 2, 17)
TOLERANCE = 1e-4
"""Absolute in standardised units, and relative for large values."""
_SCORE_TOLERANCES = {"kl": 1e-3, "gain": 1e-2}
"""Scores divide rounding errors by a forecast's scale, which may be far under a unit."""


@torch.no_grad()
def check_parity(step: StepModule, path: Path) -> float:
    """Run both from a fresh state, past a missing value. Returns the largest difference."""
    model, rng = load(path), np.random.default_rng(0)
    info, worst = model.info, 0.0
    for batch in BATCH_SIZES:
        fleet, state = (
            model.streams(batch),
            blank_arguments(info.schema, step.state_size, batch)[-1],
        )
        streams = probe(info, info.schema.history + 24, batch, rng)
        streams["target"][-12, -1] = np.nan
        for inputs in zip(*streams.values(), strict=True):
            *expected, state = step(*map(torch.as_tensor, inputs), state)
            result = fleet.step(*inputs)
            for name, wanted in zip(FIELDS, expected, strict=True):
                gap = _difference(name, getattr(result, name), wanted.numpy(), info)
                if not gap <= _SCORE_TOLERANCES.get(name, TOLERANCE):
                    raise TebError(
                        f"The exported {name} differs from PyTorch's by {gap:.2g} in a batch of "
                        f"{batch}, so no file was written. Please report this as a bug."
                    )
                worst = max(worst, gap)
    return worst


def probe(info: ModelInfo, steps: int, batch: int, rng: np.random.Generator) -> dict[str, Array]:
    """Random streams on the scale of the training data, by role: (steps, batch, *shape)."""
    streams = {}
    for role, signal in info.schema.signals.items():
        shape = (steps, batch, signal.size)
        # From rough to smooth, so that some streams resemble whatever the model was trained on.
        roughness = 0.1 ** (np.arange(batch) % 3)[:, None]
        standard = rng.normal(size=shape[1:]) * (1 - roughness) + rng.normal(size=shape) * roughness
        values = info.centre[role] + standard * info.spread[role]
        for i, column in enumerate(signal.columns):
            if column.classes:
                values[..., i] = rng.integers(len(column.classes), size=(steps, batch))
        streams[role] = values.reshape(steps, batch, *signal.shape).astype(info.schema.dtype)
    return streams


def _difference(name: str, found: Array, wanted: Array, info: ModelInfo) -> float:
    """NaN unless both are undefined in the same places."""
    centre = info.centre["target"] if name in ("prediction", "baseline") else 0.0
    spread = info.spread["target"] if wanted.ndim > 1 else 1.0
    found, wanted = ((values.astype(float) - centre) / spread for values in (found, wanted))
    agreed = np.isnan(found) & np.isnan(wanted)
    return float(np.where(agreed, 0, abs(found - wanted) / np.maximum(abs(wanted), 1)).max())

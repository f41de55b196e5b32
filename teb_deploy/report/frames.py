"""A few of a model's frames as pictures, beside their forecasts."""

import base64
import io
import math

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.evidence.trace import Trace
from teb_deploy.schema import Schema

_FRAMES = 6
_MOST_PIXELS = 128
"""Along a side."""


def frame_pictures(trace: Trace, schema: Schema) -> dict[int, dict[str, str]]:
    """By row from 1, PNG addresses by name. The rows are evenly spread, so that none flatters."""
    shape = schema.forecast_shape[1:]
    if schema.is_table or len(shape) not in (2, 3):
        return {}
    chosen = np.unique(np.linspace(0, len(trace.row) - 1, _FRAMES).astype(int))
    frames = {"observed": trace.truth, "forecast": trace.prediction, "baseline": trace.baseline}
    low, span = trace.truth[chosen].min(), np.ptp(trace.truth[chosen]) or 1
    return {
        int(trace.row[at]) + 1: {
            name: _png((values[at].reshape(-1, *shape[-2:]) - low) / span)
            for name, values in frames.items()
        }
        for at in chosen
    }


def _png(channels: Array) -> str:
    """Three channels are colours, and any other number is averaged to grey."""
    from matplotlib.image import imsave  # It is slow to import, and only frames need it.

    stride = math.ceil(max(channels.shape[1:]) / _MOST_PIXELS)
    pixels = np.moveaxis(channels[:, ::stride, ::stride], 0, -1).clip(0, 1)
    if len(channels) != 3:
        pixels = pixels.mean(-1, keepdims=True).repeat(3, -1)
    file = io.BytesIO()
    imsave(file, np.ascontiguousarray(pixels), format="png", origin="upper")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"

"""Chronos-Bolt as a module that follows the protocol in `borrowed`."""

from pathlib import Path

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs
from teb_deploy.registry import bolt
from teb_deploy.registry.artifact import WEIGHTS, refusing
from teb_deploy.schema import Schema

DEFAULT_HISTORY = 32
"""Two of its patches. Twice that costs more a step, and forecast a river no better."""


class ChronosBolt(nn.Module):
    """Forecasts each target from its own past; given columns are left to the control.

    The forecast is the median. The features are the next step's spread and skew, for each target.
    """

    input_dtype = torch.float64

    def __init__(self, network: nn.Module, patching: bolt.Patching, schema: Schema) -> None:
        super().__init__()
        self.network, (self.horizon, self.targets) = network, schema.forecast_shape
        self.median = patching.quantiles.index(0.5)
        for name, asked, most in (
            ("history", schema.history, patching.context_length),
            ("horizon", schema.horizon, patching.prediction_length),
        ):
            if asked > most:
                raise TebError(
                    f"The prior does not fit this data: its {name} is at most {most}, and here it "
                    f"is {asked}.",
                    f"Use a shorter {option(name)}.",
                )

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        series = window[..., : self.targets].transpose(1, 2).flatten(0, 1)
        # The network standardises its input, but in float32, where an offset swamps the signal.
        last = series[:, -1:]
        moves = series - last
        unit = moves.abs().amax(1, keepdim=True)  # 0 for a flat window, which is forecast to stay
        quantiles = self.network((moves / torch.where(unit > 0, unit, 1)).float()).quantile_preds
        median, following = quantiles[:, self.median, : self.horizon], quantiles[..., 0]
        spread, skew = following[:, -1:] - following[:, :1], following.mean(1, True) - median[:, :1]
        forecast = last + unit * median.double()
        features = unit * torch.cat([spread, skew], 1).double()
        return (
            forecast.reshape(-1, self.targets, self.horizon).transpose(1, 2),
            features.reshape(-1, 2 * self.targets),
        )


def load_network(folder: Path) -> tuple[nn.Module, bolt.Patching]:
    """The library's network, built here: its own loaders may unpickle, or skip a tensor."""
    with refusing(folder):
        bolt.check(folder)
        settings = bolt.read_settings(folder)
    with needs("chronos"):
        from chronos.chronos_bolt import ChronosBoltModelForForecasting
        from transformers import T5Config

    config = T5Config(**msgspec.to_builtins(settings), use_cache=False, attn_implementation="eager")
    with torch.random.fork_rng(devices=[]):
        network = ChronosBoltModelForForecasting(config).float()
    stored = safetensors.torch.load_file(folder / WEIGHTS)
    tensors = {name: stored[name] for name in bolt.shapes(settings)}
    tied = {f"{end}.embed_tokens.weight": stored["shared.weight"] for end in ("encoder", "decoder")}
    network.load_state_dict(tensors | tied)
    for part in (network, network.encoder, network.decoder):
        part.loss_function = None  # a tracer reads every property, and this one would warn
    return network, settings.chronos_config

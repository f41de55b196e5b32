"""The step of a small table model, with all its linear algebra folded.

Such a step costs what its graph has in nodes, whatever they compute. This is `StepModule`'s
function in a third fewer, and export checks it against that. Only the state's layout differs.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.data.recording import Array
from teb_deploy.export.affine import Affine, join, values
from teb_deploy.export.step import StepModule
from teb_deploy.nn.decoders import DenseDecoder
from teb_deploy.nn.forecaster import Control
from teb_deploy.nn.head import LOG_SCALE_RANGE
from teb_deploy.nn.mixture import RAW_PARTS, TINY, K
from teb_deploy.nn.prior import Prior

_FRESH_WIDTH = 1e-3
"""What a width of 0 in the state stands for, so that a fresh stream divides by no zero."""

_MOST_OUTPUTS, _MOST_WINDOW = 4, 128
"""Past these, the dense products would cost more than the nodes that they save."""


def can_fold(step: StepModule) -> bool:
    control, schema = step.model.prior, step.schema
    return (
        isinstance(control, Control)
        and isinstance(control.prior, Prior)
        and isinstance(control.adapter.decoder, DenseDecoder)
        and math.prod(schema.forecast_shape) <= _MOST_OUTPUTS
        and schema.history * step.model.head.embed.width <= _MOST_WINDOW
    )


class FoldedStep(nn.Module):
    """The state is the last mixtures and origin, a count, and all of the window but one step."""

    def __init__(self, step: StepModule) -> None:
        super().__init__()
        self.schema, self.guard, self.embed = step.schema, step.guard, step.model.head.embed
        tensors = (*step.model.named_parameters(), *step.model.named_buffers())
        self.weights = {name: tensor.numpy().astype(float) for name, tensor in tensors}
        self.reach = {n: m.reach for n, m in step.model.named_modules() if hasattr(m, "reach")}
        self.sources = self.embed.width - step.model.prior.embed.width
        targets = self.schema.target.size
        self.parts = [self.embed.width, 1, *[2 * K * targets] * 3, targets, 1]
        self.state_size = sum(self.parts) - 1 + (self.schema.history - 2) * self.embed.width

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        *inputs, state = arguments
        schema, history = self.schema, self.schema.history
        usable = self.guard(inputs)
        # One NaN would spread through every product, and so would outlast its step.
        embedded = torch.where(
            usable, self.embed(dict(zip(schema.signals, inputs, strict=True))), 0
        )
        counted = usable.double()
        known = Affine.of(torch.cat([embedded, counted, state], 1) * counted)
        newest, increment, *memory, count, older = _split(known, self.parts)
        window, count = join(older, newest), count + increment

        raw, origin, kl = self._network(window)
        mixtures, mean, deviation = self._mixtures(raw)
        unit, outputs = self._likelihood("unit"), len(origin)
        informed, blind = (part * unit + origin for part in _split(mean, [outputs]))
        gain = self._gain(memory, newest[self.sources :][: schema.target.size])

        first_lead = np.arange(2 * K * outputs).reshape(2, -1)[:, : K * schema.target.size]
        kept = [*(part[first_lead] for part in mixtures), origin[: schema.target.size], count]
        next_state = join(*kept, window[len(newest) :]).value()

        fields = [informed, deviation[:outputs] * unit, blind, kl, gain]
        sizes = [*map(len, fields)]
        steps_needed = np.repeat([history] * 4 + [history + 1], sizes)
        defined = (count.repeat(sum(sizes)) + (0.5 - steps_needed)).value() > 0
        results = torch.where(defined, join(*fields).value(), math.nan).split(sizes, 1)
        forecasts = (part.unflatten(1, schema.forecast_shape) for part in results[:3])
        return *forecasts, results[3].squeeze(1), results[4].squeeze(1), defined[:, 0], next_state

    def _network(self, window: Affine) -> tuple[Affine, Affine, Affine]:
        """`Forecaster.forward`: both raw forecasts, their origin, and kl."""
        prior, control = "prior.prior", "prior.adapter"
        blind = window[np.arange(len(window)) % self.embed.width >= self.sources]
        latent_size = len(self.weights[f"{control}.mean.bias"])
        advice_size = len(self.weights[f"{prior}.mean.bias"])
        outputs = math.prod(self.schema.forecast_shape)

        own, _ = self._lags(prior, blind, outputs)
        news, linear = self._lags("head", window, latent_size)
        # The control's last features are the advice, which its other ones and its origin ignore.
        lagged, origin = self._lags(control, join(blind, blind[[0] * advice_size] * 0), outputs)
        lagged = lagged[:-advice_size]
        own, lagged, news = self._clamp({prior: own, control: lagged, "head": news})
        advice = self._linear(f"{prior}.mean", self._hidden(f"{prior}.body", own))
        advised, _ = self._lags(control, join(advice[[0] * len(blind)] * 0, advice), outputs)
        features = join(lagged, *self._clamp({control: advised[-advice_size:]}))
        latent = self._linear(f"{control}.mean", self._hidden(f"{control}.body", features))
        latent = Affine.of(latent.value())  # far narrower than the layer that it comes from
        baseline = self._linear(f"{control}.decoder.output", latent)

        context = join(features, latent)
        first = [self._linear("head.body.0", join(news, context))]
        first.append(self._linear("head.decoder.gate.0", context))
        hidden, gate = join(*first).value().relu().split([*map(len, first)], 1)
        posterior = self._linear("head.posterior", self._hidden("head.body", Affine.of(hidden), 2))
        mean, log_scale, slope = _split(posterior, [latent_size] * 2)
        mean_, log_variance, slope_ = values(mean, log_scale * 2, slope)
        shift = mean_ + slope_ * linear.value().float()
        log_variance = log_variance.clamp(*(2 * bound for bound in LOG_SCALE_RANGE))
        terms = Affine.of(shift * shift) + Affine.of(log_variance.exp()) - Affine.of(log_variance)
        kl = ((terms + -1).sums(latent_size) * 0.5).value().relu()

        gated = gate * self._linear("head.decoder.spread", Affine.of(shift)).value()
        correction = self._linear("head.decoder.output", join(Affine.of(gated), Affine.of(shift)))
        return join(baseline + correction, baseline), origin, Affine.of(kl)

    def _mixtures(self, raw: Affine) -> tuple[list[Affine], Affine, Affine]:
        """`resolve` and `moments`. Columns go by variant, then output, then component."""
        places = np.arange(len(raw)).reshape(-1, sum(RAW_PARTS.values()))
        low, high = (np.tile(self._likelihood(end)[1:], len(places)) for end in ("low", "high"))
        middle, half = (low + high) / 2, np.maximum((high - low) / 2, 1e-6)
        shape = ((raw[places[:, 1:]] + -middle) * (1 / half)).value().clamp(-1, 1)
        held = Affine.of(shape) * half + middle
        parts = np.split(np.arange(len(held)).reshape(len(places), -1), [K, K + 1, 2 * K + 1], 1)
        offset, log_spread, logit, log_width = (held[part] for part in parts)
        logarithms = join(log_spread.repeat(K), logit, log_spread.repeat(K) + log_width)
        spread, odds, stretch = logarithms.value().exp().split(len(logit), 1)

        weight = odds / Affine.of(odds).sums(K).repeat(K).value()
        shift, apart = raw[places[:, 0]], spread * offset.value()
        floor = self.weights["prior.adapter.likelihood.floor"].reshape(K, -1).T
        width = Affine.of(stretch) + np.tile(floor.ravel(), 2)
        centre = Affine.of(weight * apart).sums(K)
        variance = np.tile(self._likelihood("variance"), len(places))
        lengths = join(Affine.of(apart) - centre.repeat(K), width * np.sqrt(variance)).value()
        between, within = _split(Affine.of(lengths * lengths), [len(width)])
        deviation = Affine.of(weight * (between + within).value()).sums(K).value().sqrt()
        shift = Affine.of(shift.value())
        mixtures = [Affine.of(weight), Affine.of(apart) + shift.repeat(K), width + -_FRESH_WIDTH]
        return mixtures, centre + shift, Affine.of(deviation)

    def _gain(self, memory: list[Affine], outcome: Affine) -> Affine:
        """`log_prob` of both variants, and their difference."""
        weight, location, width, origin = memory
        error = ((outcome - origin) * (1 / self._likelihood("unit")[: len(origin)])).repeat(K)
        peak, power = (np.tile(self._likelihood(n), 2 * len(origin)) for n in ("peak", "power"))
        lengths = join(weight * peak, width + _FRESH_WIDTH, join(error, error) - location)
        peaks, widths, errors = lengths.value().float().split(len(width), 1)
        distance = errors / widths
        falloff = (Affine.of((distance * distance + 1).log()) * power).value().exp()
        log_prob = (Affine.of(peaks / widths * falloff).sums(K) + TINY).value().log()
        return Affine.of(log_prob).sums(len(origin)) @ np.array([[1], [-1]])

    def _lags(self, owner: str, window: Affine, outputs: int) -> list[Affine]:
        weight, bias = (self.weights[f"{owner}.encoder.{name}"] for name in ("weight", "bias"))
        return _split(window @ weight + bias, [len(bias) - outputs])

    def _clamp(self, features: dict[str, Affine]) -> list[Affine]:
        """Several encoders' features, each held within its encoder's reach, in one operation."""
        sizes = [*map(len, features.values())]
        reach = np.repeat([self.reach[f"{owner}.encoder"] for owner in features], sizes)
        scaled = (join(*features.values()) * (1 / reach)).value().float()
        return _split(Affine.of(scaled.clamp(-1, 1)) * reach, sizes[:-1])

    def _hidden(self, name: str, inputs: Affine, layer: int = 0) -> Affine:
        while f"{name}.{layer}.weight" in self.weights:
            inputs, layer = (
                Affine.of(self._linear(f"{name}.{layer}", inputs).value().relu()),
                layer + 2,
            )
        return inputs

    def _linear(self, name: str, inputs: Affine) -> Affine:
        return inputs @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0.0)

    def _likelihood(self, name: str) -> Array:
        return self.weights[f"prior.adapter.likelihood.{name}"].ravel()


def _split(whole: Affine, sizes: Iterable[int]) -> list[Affine]:
    """Parts of these sizes, and then the rest."""
    return [whole[part] for part in np.split(np.arange(len(whole)), np.cumsum([*sizes]))]

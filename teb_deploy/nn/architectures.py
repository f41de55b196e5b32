"""Whole networks, as `config.json` stores them; each builds its network."""

import math
from typing import Literal

from teb_deploy.nn.decoders import Correction, PriorsDecoder, TunedDecoder
from teb_deploy.nn.encoders import Columns, Joined, Lags
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.head import Head
from teb_deploy.nn.mixture import StudentMixture
from teb_deploy.nn.parts import (
    DecoderPart,
    EmbeddingPart,
    EncoderPart,
    Layers,
    Ode,
    OutputPart,
    Stored,
)
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.schema import Schema


class TablePrior(Stored, frozen=True, tag="table"):
    """A linear forecast, and a network that gives the distribution around it."""

    features: int
    reach: float
    latent: int
    hidden: tuple[int, ...] = (48, 48)
    advice: int = 0
    """In a control, how many numbers the frozen prior adds to the window."""
    decoder: Layers | Ode = Layers()

    def build(self, schema: Schema) -> Prior:
        embed = Columns(schema.without_source().signals)
        inputs = schema.history * embed.width + self.advice
        encoder = Lags(inputs, self.features, self.reach, math.prod(schema.forecast_shape))
        likelihood = StudentMixture(schema.horizon, schema.target.size)
        decoder = self.decoder.build(schema, self.latent, likelihood.size)
        return Prior(embed, encoder, self.hidden, self.latent, decoder, likelihood)


class TableHead(Stored, frozen=True, tag="table"):
    """A control, and a head that corrects it."""

    control: TablePrior
    features: int
    reach: float
    hidden: tuple[int, ...] = (48, 48)
    gate: int = 32

    def build(self, schema: Schema, prior: Adviser) -> Forecaster:
        return self.over(schema, Control(prior, self.control.build(schema)))

    def over(self, schema: Schema, control: Control) -> Forecaster:
        embed, adapter = Columns(schema.signals), control.adapter
        context, latent = adapter.context_size, adapter.latent_size
        encoder = Lags(schema.history * embed.width, self.features, self.reach, latent)
        decoder = Correction(context, latent, self.gate, control.likelihood.size)
        return Forecaster(control, Head(embed, encoder, context, self.hidden, latent, decoder))


class TaskPrior(Stored, frozen=True, tag="task"):
    embed: EmbeddingPart
    encoder: EncoderPart
    latent: int
    decoder: DecoderPart
    output: OutputPart
    joined: EmbeddingPart | None = None
    """In a baseline that reads both streams, the source's embedding."""

    def build(self, schema: Schema) -> Prior:
        embed = self.embed.build(schema, "target")
        if self.joined:
            embed = Joined(embed, self.joined.build(schema, "source"))
        encoder, likelihood = (
            self.encoder.build(schema.history, embed.width),
            self.output.build(schema),
        )
        decoder = self.decoder.build(schema, self.latent, likelihood.size)
        return Prior(embed, encoder, (), self.latent, decoder, likelihood)


class TaskHead(Stored, frozen=True, tag="task"):
    embed: EmbeddingPart
    encoder: EncoderPart
    hidden: tuple[int, ...]
    decoder: Literal["tuned", "frozen"] = "tuned"
    products: int = 0

    def build(self, schema: Schema, prior: Adviser) -> Forecaster:
        assert isinstance(prior, Prior)
        embed, context, latent = (
            self.embed.build(schema, "source"),
            prior.context_size,
            prior.latent_size,
        )
        tuned = self.decoder == "tuned"
        decoder = TunedDecoder(prior.decoder, context, latent) if tuned else PriorsDecoder()
        encoder = self.encoder.build(schema.history, embed.width)
        head = Head(embed, encoder, context, self.hidden, latent, decoder, self.products)
        return Forecaster(prior, head)


PriorArchitecture = TablePrior | TaskPrior
HeadArchitecture = TableHead | TaskHead

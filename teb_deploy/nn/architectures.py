"""Architectures as `config.json` stores them; each builds its network.

A field's meaning is part of the stored format: add fields with defaults, and change none.
"""

import math

from msgspec import Struct

from teb_deploy.nn.decoders import Correction, DenseDecoder, TunedDecoder
from teb_deploy.nn.encoders import Amplified, Columns, Dense, DenseFrames, Lags
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.head import Head
from teb_deploy.nn.likelihoods import FixedGaussian
from teb_deploy.nn.mixture import StudentMixture
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.schema import Schema


class _Architecture(Struct, frozen=True, forbid_unknown_fields=True, tag_field="name"):
    pass


class TablePrior(_Architecture, frozen=True, tag="table"):
    """A linear forecast, and a network that gives the distribution around it."""

    features: int
    reach: float
    latent: int
    hidden: tuple[int, ...] = (48, 48)
    advice: int = 0
    """In a control, how many numbers the frozen prior adds to the window."""

    def build(self, schema: Schema) -> Prior:
        embed = Columns(schema.without_source().signals)
        inputs = schema.history * embed.width + self.advice
        encoder = Lags(inputs, self.features, self.reach, math.prod(schema.forecast_shape))
        likelihood = StudentMixture(schema.horizon, schema.target.size)
        decoder = DenseDecoder(self.latent, (), likelihood.size)
        return Prior(embed, encoder, self.hidden, self.latent, decoder, likelihood)


class TableHead(_Architecture, frozen=True, tag="table"):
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


class FramePrior(_Architecture, frozen=True, tag="frames"):
    """Fully connected throughout, which on small frames does as well as convolutions."""

    frame: tuple[int, ...] = (256,)
    context: int = 256
    latent: int = 64
    decoder: tuple[int, ...] = (256, 256)

    def build(self, schema: Schema) -> Prior:
        embed = DenseFrames("target", schema.target, self.frame)
        encoder = Dense(schema.history * embed.width, self.context)
        likelihood = FixedGaussian(schema.horizon, schema.target.size, squash=True)
        decoder = DenseDecoder(self.latent, self.decoder, likelihood.size)
        return Prior(embed, encoder, (), self.latent, decoder, likelihood)


class FrameHead(_Architecture, frozen=True, tag="frames"):
    """Reads a source of columns, and tunes a copy of the prior's decoder."""

    hidden: tuple[int, ...] = (128, 128)
    amplify: float = 10

    def build(self, schema: Schema, prior: Adviser) -> Forecaster:
        assert isinstance(prior, Prior)
        embed = Columns({"source": schema.signals["source"]})
        context, latent = prior.context_size, prior.latent_size
        decoder = TunedDecoder(prior.decoder, context, latent)
        encoder = Amplified(schema.history * embed.width, self.amplify)
        return Forecaster(prior, Head(embed, encoder, context, self.hidden, latent, decoder))


PriorArchitecture = TablePrior | FramePrior
HeadArchitecture = TableHead | FrameHead

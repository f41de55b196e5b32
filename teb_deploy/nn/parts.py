"""The parts from which a task's networks are composed, as `config.json` stores them."""

import math

from msgspec import Struct
from torch import nn

from teb_deploy.nn import frames, outputs, sequences
from teb_deploy.nn.broadcast import BroadcastDecoder
from teb_deploy.nn.decoders import DenseDecoder, TintedDecoder
from teb_deploy.nn.encoders import Columns, Embedding, Encoder
from teb_deploy.nn.likelihoods import Likelihood
from teb_deploy.nn.ode import OdeDecoder
from teb_deploy.schema import Schema

Sizes = tuple[int, ...]


class Stored(Struct, frozen=True, forbid_unknown_fields=True, tag_field="name"):
    """A field's meaning is part of the stored format: add fields with defaults, and change none."""


class AsColumns(Stored, frozen=True, tag="columns"):
    def build(self, schema: Schema, role: str) -> Embedding:
        return Columns({role: schema.signals[role]})


class Flat(Stored, frozen=True, tag="flat"):
    sizes: Sizes
    low: float = 0
    span: float = 1

    def build(self, schema: Schema, role: str) -> Embedding:
        return frames.DenseFrames(role, schema.signals[role], self.sizes, self.low, self.span)


class Pooled(Stored, frozen=True, tag="pooled"):
    sizes: Sizes

    def build(self, schema: Schema, role: str) -> Embedding:
        return frames.PooledFrames(role, schema.signals[role], self.sizes)


class Contrast(Stored, frozen=True, tag="contrast"):
    def build(self, schema: Schema, role: str) -> Embedding:
        return frames.Contrast()


class ResNet(Stored, frozen=True, tag="resnet18"):
    width: int

    def build(self, schema: Schema, role: str) -> Embedding:
        return frames.ResNetFrames(role, schema.signals[role], self.width)


EmbeddingPart = AsColumns | Flat | Pooled | Contrast | ResNet


class Dense(Stored, frozen=True, tag="dense"):
    sizes: Sizes

    def build(self, history: int, width: int) -> Encoder:
        return sequences.Dense(history * width, *self.sizes)


class Amplified(Stored, frozen=True, tag="amplified"):
    factor: float

    def build(self, history: int, width: int) -> Encoder:
        return sequences.Amplified(history * width, self.factor)


class Exchangeable(Stored, frozen=True, tag="exchangeable"):
    sizes: Sizes
    centre: float
    factor: float

    def build(self, history: int, width: int) -> Encoder:
        return sequences.Exchangeable(history, self.sizes, self.centre, self.factor)


class Lstm(Stored, frozen=True, tag="lstm"):
    size: int

    def build(self, history: int, width: int) -> Encoder:
        return sequences.Recurrent(width, self.size)


EncoderPart = Dense | Amplified | Exchangeable | Lstm


class Layers(Stored, frozen=True, tag="dense"):
    hidden: Sizes = ()

    def build(self, schema: Schema, latent: int, size: int) -> nn.Module:
        return DenseDecoder(latent, self.hidden, size)


class Tinted(Stored, frozen=True, tag="tinted"):
    hidden: Sizes

    def build(self, schema: Schema, latent: int, size: int) -> nn.Module:
        return TintedDecoder(latent, self.hidden, size // 3)


class Ode(Stored, frozen=True, tag="ode"):
    width: int = 50

    def build(self, schema: Schema, latent: int, size: int) -> nn.Module:
        return OdeDecoder(latent, self.width, schema.horizon, size)


class Broadcast(Stored, frozen=True, tag="broadcast"):
    layers: tuple[tuple[int, int, bool], ...]

    def build(self, schema: Schema, latent: int, size: int) -> nn.Module:
        return BroadcastDecoder(latent, self.layers, schema.forecast_shape[1:])


DecoderPart = Layers | Tinted | Ode | Broadcast


class Gaussian(Stored, frozen=True, tag="gaussian"):
    low: float | None = None
    span: float = 1

    def build(self, schema: Schema) -> Likelihood:
        return outputs.FixedGaussian(schema.horizon, _values(schema), self.low, self.span)


class Bernoulli(Stored, frozen=True, tag="bernoulli"):
    unscored: Sizes = ()

    def build(self, schema: Schema) -> Likelihood:
        return outputs.Bernoulli(schema.horizon, _values(schema), self.unscored)


class Categorical(Stored, frozen=True, tag="categorical"):
    def build(self, schema: Schema) -> Likelihood:
        return outputs.Categorical(schema.horizon, _values(schema))


OutputPart = Gaussian | Bernoulli | Categorical


def _values(schema: Schema) -> int:
    return math.prod(schema.forecast_shape[1:])

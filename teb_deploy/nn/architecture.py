"""Whole networks, as `config.json` stores them: for frames and the paper's tasks, and for
the priors and tables of format 1 or 2. `teb_deploy.nn.table` has those of today's tables.
"""

from dataclasses import dataclass
from typing import Literal

from msgspec import field
from torch import nn

from teb_deploy.nn.advice import Adviser, Converted, PriorAdviser
from teb_deploy.nn.control import AdvisedControl, TunedControl
from teb_deploy.nn.decoders import Correction, PriorsDecoder, TunedDecoder
from teb_deploy.nn.encoders import Joined
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.head import Head
from teb_deploy.nn.parts import DecoderPart, EmbeddingPart, EncoderPart, OutputPart, Sizes, Stored
from teb_deploy.nn.prior import BlindModel, Prior
from teb_deploy.nn.scaling import Scaling, StoredScaling, Units
from teb_deploy.nn.series import SeriesAdviser, SeriesShape
from teb_deploy.nn.table.model import TablePrior
from teb_deploy.nn.table.series import SeriesPrior
from teb_deploy.schema import Schema


@dataclass(frozen=True)
class FrozenPrior:
    """What a head can stand on: one of our priors, or any other model of a table's target."""

    network: Prior | TablePrior | SeriesPrior | Adviser
    schema: Schema
    """What it was trained on or, for a model from elsewhere, what it was set up for."""
    scaling: StoredScaling | None
    """The units that it was trained in. None for a prior that works in any."""

    @property
    def serves_any_series(self) -> bool:
        """Whether it is `series-prior`, which takes each target in units of its usual step."""
        is_earlier = isinstance(self.network, Prior) and isinstance(
            self.network.encoder, SeriesShape
        )
        return is_earlier or isinstance(self.network, SeriesPrior)

    def adviser(self, schema: Schema, conversion: StoredScaling) -> Adviser:
        """As the control of a table of `schema` sees it."""
        adviser = self.network
        assert not isinstance(adviser, TablePrior | SeriesPrior)
        if isinstance(adviser, Prior):
            kind = SeriesAdviser if self.serves_any_series else PriorAdviser
            adviser = kind(adviser, self.schema, schema)
        return Converted(adviser, conversion, schema) if conversion else adviser


class PriorArchitecture(Stored, frozen=True, kw_only=True, tag="prior"):
    embed: EmbeddingPart
    encoder: EncoderPart
    hidden: Sizes = ()
    latent: int
    decoder: DecoderPart
    output: OutputPart
    joined: EmbeddingPart | None = None
    """In a baseline that reads both streams, the source's embedding."""
    scaling: dict[str, Units] = field(default_factory=dict)

    def build(self, schema: Schema) -> Prior:
        embed = self.embed.build(schema, "target")
        if self.joined:
            embed = Joined(embed, self.joined.build(schema, "source"))
        encoder = self.encoder.build(schema.history, embed.width)
        likelihood = self.output.build(schema)
        decoder = self.decoder.build(schema, self.latent, likelihood.size)
        return Prior(embed, encoder, self.hidden, self.latent, decoder, likelihood)


class AdvisedControlPart(Stored, frozen=True, tag="advised"):
    adapter: PriorArchitecture
    conversion: dict[str, Units] = field(default_factory=dict)
    """From the model's standard units to the prior's. It is empty where they are the same."""

    def build(self, schema: Schema, prior: FrozenPrior) -> AdvisedControl:
        return AdvisedControl(prior.adviser(schema, self.conversion), self.adapter.build(schema))


class TunedControlPart(Stored, frozen=True, tag="tuned"):
    hidden: Sizes
    tunes_decoder: bool

    def build(self, schema: Schema, prior: FrozenPrior) -> TunedControl:
        assert isinstance(prior.network, Prior)
        return TunedControl(prior.network, self.hidden, self.tunes_decoder)


ControlPart = AdvisedControlPart | TunedControlPart


class HeadArchitecture(Stored, frozen=True, kw_only=True, tag="head"):
    control: ControlPart | None = None
    """None where the head stands directly on its prior, as in the paper."""
    embed: EmbeddingPart
    encoder: EncoderPart
    hidden: Sizes
    products: int = 0
    """The size of a layer that multiplies the source's features with the context."""
    decoder: Literal["tuned", "frozen", "correction"] = "tuned"
    gate: int = 0
    """The size of a correction's hidden layer."""
    scaling: dict[str, Units] = field(default_factory=dict)

    def build(self, schema: Schema, prior: FrozenPrior) -> Forecaster:
        blind = self.control.build(schema, prior) if self.control else prior.network
        assert isinstance(blind, BlindModel)
        return self.over(schema, blind)

    def over(self, schema: Schema, blind: BlindModel) -> Forecaster:
        """A new head over a prior or control that has already been built."""
        embed = self.embed.build(schema, "source")
        decoder = self._decoder(blind)
        encoder = self.encoder.build(schema.history, embed.width)
        context, latent = blind.context_size, blind.latent_size
        head = Head(embed, encoder, context, self.hidden, latent, decoder, self.products)
        return Forecaster(Scaling(self.scaling, schema), blind, head)

    def _decoder(self, blind: BlindModel) -> nn.Module:
        context, latent = blind.context_size, blind.latent_size
        if self.decoder == "correction":
            return Correction(context, latent, self.gate, blind.likelihood.size)
        if self.decoder == "tuned":
            return TunedDecoder(blind.decoder, context, latent)
        return PriorsDecoder()

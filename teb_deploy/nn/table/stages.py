"""The stages of a table's forecast. Each is a regression, and then a network, over the one below.

A stage works in two steps. `prepare` does all that gradients do not change, so that training need
do it only once for a batch, and `finish` runs the network.
"""

from typing import NamedTuple

import torch
from msgspec import Struct
from torch import Tensor, nn

from teb_deploy.nn.belief import Gaussian
from teb_deploy.nn.head import LOG_SCALE_RANGE
from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.features import Blind, BlindFeatures, Source, SourceFeatures
from teb_deploy.nn.table.members import (
    ByLead,
    ByOde,
    Dense,
    Length,
    Members,
    Regression,
    Trunk,
    at_leads,
    compressed,
    probe_leads,
    side_by_side,
)
from teb_deploy.schema import Schema

_INITIAL_LOG_SCALE, _INITIAL_LATENT_GAIN = -2.0, 0.3
"""The latent starts narrow, so that its noise does not drown what an untrained network passes."""
_LARGEST_LOG_RESCALING = 4.0
"""The gate on the head's narrowing passes through an exponential, which must stay finite."""


class Sizes(Struct, frozen=True, forbid_unknown_fields=True):
    members: int
    width: int
    """Of each hidden layer."""
    latent: int
    """The dimensions of a head's latent that its network is free to use."""
    ode: bool = False


class Draft(NamedTuple):
    """A forecast on its way through the stages. Each part is (members, batch, leads, targets)."""

    move: Tensor
    """The linear part: how far the target will move from its last value, in standard units."""
    length: Tensor
    """About the size of that part's error."""
    raw: Tensor
    """The networks' part, in those lengths. It has each target's raw outputs on its last axis."""


class Start(NamedTuple):
    """What a source-blind stage takes from the one below. It measures its own length."""

    move: Tensor | None
    """None stands for persistence."""
    raw: Tensor
    length: Tensor | None = None
    """The one below's own, if it has any."""


class Prepared(NamedTuple):
    draft: Draft
    """With the regression's part added, but not the network's."""
    inputs: Tensor
    moves: Tensor
    """The regression's moves at a few leads, in lengths, which the network reads too."""
    series: Tensor | None
    leads: Tensor | None
    """Those that the draft is for. None stands for all."""


class PreparedHead(NamedTuple):
    common: Prepared
    effect: Tensor
    """The source's linear effect at those leads, in lengths."""
    narrowing: Tensor
    """The logarithm of the length with the source, over that without."""
    blind_inputs: Tensor
    blind_moves: Tensor
    """Like those of `common`, but of the baseline."""


class Stage(Members):
    """What the source-blind stages and the head have in common."""

    def __init__(
        self, schema: Schema, sizes: Sizes, blind: BlindFeatures, source: SourceFeatures | None
    ) -> None:
        super().__init__()
        members, (horizon, targets) = sizes.members, schema.forecast_shape
        shared = [*blind.shared_weights, *(source.terms.weights if source else ())]
        self.term_weights = [*shared, *blind.own_weights]
        """How much the regression expects of each shared term, and then of each own one."""
        self.regression = Regression(
            members,
            (horizon, targets),
            shared=len(shared),
            own=len(blind.own_weights),
            seasonal=blind.seasonal_terms,
        )
        self.length = Length(members, (horizon, targets))
        self.probes = constant(probe_leads(horizon))
        inputs, moves = blind.size + (source.size if source else 0), len(self.probes) * targets
        self.trunk = Trunk(members, inputs, moves, len(schema.known_series), sizes.width)
        self.widening = nn.Buffer(torch.zeros(members, 1, horizon, targets))
        """The logarithm of a factor on the spread, for where this stage is the last."""

    def _prepared(
        self, draft: Draft, inputs: Tensor, move: Tensor, blind: Blind, leads: Tensor | None
    ) -> Prepared:
        """`move` is in lengths. It has all the leads, as has the draft but for its raw part."""
        draft = Draft(at_leads(draft.move, leads), at_leads(draft.length, leads), draft.raw)
        return Prepared(draft, inputs, self._at_probes(move), blind.series, leads)

    def _at_probes(self, move: Tensor) -> Tensor:
        return compressed(move.index_select(2, self.probes).flatten(2))


class BlindStage(Stage):
    """A prior or a control."""

    def __init__(self, schema: Schema, sizes: Sizes, blind: BlindFeatures, raw_size: int) -> None:
        super().__init__(schema, sizes, blind, None)
        decoder = ByOde if sizes.ode else ByLead
        self.decoder = decoder(sizes.members, sizes.width, schema.horizon, raw_size)

    def prepare(self, blind: Blind, below: Start, leads: Tensor | None) -> tuple[Prepared, Draft]:
        """Also gives the draft so far at every lead, which the next stage needs."""
        move = self.regression(blind.shared, blind.own, blind.seasonal, below.move)
        if below.move is not None:
            move = below.move + move
        draft = Draft(move, self.length(blind.log_sizes), below.raw)
        relative = (move / draft.length).float()
        return self._prepared(draft, blind.inputs, relative, blind, leads), draft

    def finish(self, prepared: Prepared) -> Draft:
        draft, inputs, moves, series, leads = prepared
        correction = self.decoder(self.trunk(inputs, moves, series), leads)
        return draft._replace(raw=draft.raw + correction)

    def forward(self, blind: Blind, below: Start, leads: Tensor | None = None) -> Draft:
        """With `leads`, the draft's raw part is for those alone."""
        prepared, draft = self.prepare(blind, below, leads)
        return draft._replace(raw=self.finish(prepared).raw)


class HeadStage(Stage):
    """The bottleneck. It gives q(z|x, c) in the coordinates in which q_y(z|y) is standard normal.

    The source reaches the forecast only through z, so `kl` counts all that it tells. For each lead
    and target, one dimension of z moves the forecast by the source's linear effect, and one narrows
    it. The network has a few more of its own.

    The decoder d(y'|z, c) also reads the source-blind context c, and opens or shuts those first two
    dimensions by it. The less they are open, the noisier they may be, so `kl` falls where the
    source has no say.
    """

    def __init__(
        self,
        schema: Schema,
        sizes: Sizes,
        blind: BlindFeatures,
        source: SourceFeatures,
        raw_size: int,
    ) -> None:
        super().__init__(schema, sizes, blind, source)
        members, (horizon, targets) = sizes.members, schema.forecast_shape
        self.gates = ByLead(members, sizes.width, horizon, 2 * targets)
        self.posterior = Dense(members, sizes.width, 2 * sizes.latent, _INITIAL_LATENT_GAIN)
        self.decoder = ByLead(members, sizes.latent, horizon, raw_size, bias=False)
        moves, series = len(self.probes) * targets, len(schema.known_series)
        self.context = Trunk(members, blind.size, moves, series, sizes.width // 2)
        self.by_context = ByLead(members, sizes.width // 2, horizon, 2 * targets)
        first = len(blind.shared_weights)
        self.lagged = len(source.terms.lags) * source.terms.channels.size
        """The source's first terms are its lags. A wild value would linger in the others."""
        self.lagged_places = slice(first, first + self.lagged)
        self.targets, self.latent_size = targets, sizes.latent

        self.amplitude = nn.Buffer(torch.ones(members, 1, horizon, targets))
        """The move, in lengths, to which one unit of an effect's dimension decodes."""
        self.kept = nn.Buffer(torch.zeros(members, 1, horizon, targets, dtype=torch.float64))
        """The share of the linear effect that is worth its price in `kl`. The rest of that
        dimension's variance is noise."""

    def rest(self) -> None:
        """Make q equal to q_y in the network's dimensions, which then cost no `kl`."""
        assert self.posterior.bias is not None
        self.posterior.weight.data.zero_()
        self.posterior.bias.data.chunk(2, -1)[1].fill_(-_INITIAL_LOG_SCALE)

    def prepare(
        self, blind: Blind, source: Source, below: Draft, leads: Tensor | None
    ) -> PreparedHead:
        terms = shared_terms(blind, source), blind.own, blind.seasonal, below.move
        effect, length = self.kept * self.regression(*terms), self.length(blind.log_sizes)
        relative, narrowing = (effect / length).float(), (length / below.length).float().log()
        # The effect is added here, and not from z, so that it stays in float64.
        draft = Draft(below.move + effect, length, below.raw)
        inputs = side_by_side(blind.inputs, source.inputs)
        common = self._prepared(draft, inputs, relative, blind, leads)
        blind_moves = self._at_probes((below.move / below.length).float())
        at_those_leads = at_leads(relative, leads), at_leads(narrowing, leads)
        return PreparedHead(common, *at_those_leads, blind.inputs, blind_moves)

    def finish(self, prepared: PreparedHead) -> tuple[Draft, Tensor, Tensor]:
        """The draft, and the `kl` of its leads' dimensions and of the network's own.

        Training samples z, and inference takes its mean.
        """
        (draft, inputs, moves, series, leads), effect, narrowing, *blind = prepared
        hidden, context = self.trunk(inputs, moves, series), self.context(*blind, series)

        # The same rain moves a wet river more than a dry one. At −1, a gate shuts the source out.
        effect_gate, narrowing_gate = self.gates(hidden, leads).split(self.targets, -1)
        opening, widening = self.by_context(context, leads).split(self.targets, -1)
        further, narrowed = effect_gate * compressed(effect), 1 + narrowing_gate

        # This noise is what the loss favours for a normal effect that is opened so far.
        amplitude, kept = at_leads(self.amplitude, leads), at_leads(self.kept, leads)
        signal_to_noise = (kept / (1 - kept)).float() * (1 + opening) * (1 + opening)
        log_noise = -(1 + signal_to_noise).log() / 2
        means = (effect + further) / amplitude, narrowed * kept.float()
        of_leads = Gaussian(torch.cat(means, -1), torch.cat([log_noise, log_noise], -1))

        mean, log_scale = self.posterior(hidden).split(self.latent_size, -1)
        own = Gaussian(mean, (log_scale + _INITIAL_LOG_SCALE).clamp(*LOG_SCALE_RANGE))
        latent = own.mean
        if self.training:
            latent, noise = own.sample(), log_noise.exp()
            further = further + amplitude * noise * torch.randn_like(further)
            narrowed = narrowed + noise * torch.randn_like(narrowed)

        # The draft holds the linear effect and the whole narrowing already.
        further = further + opening * (compressed(effect) + further)
        rescaling = ((1 + opening) * narrowed - 1) * narrowing + widening
        limit = _LARGEST_LOG_RESCALING
        informed = Draft(
            move=draft.move + draft.length * further.double(),
            length=draft.length * rescaling.clamp(-limit, limit).exp().double(),
            raw=draft.raw + self.decoder(latent, leads),
        )
        return informed, of_leads.kl().sum(-1), own.kl()

    def forward(self, blind: Blind, source: Source, below: Draft) -> tuple[Draft, Tensor]:
        """The draft, and `kl`: (members, batch)."""
        draft, of_leads, own = self.finish(self.prepare(blind, source, below, None))
        # A source far outside its range moves the forecast no further, but `surge` must see it.
        withheld = self.regression.withheld(source.terms[..., : self.lagged], self.lagged_places)
        beyond = (self.kept * withheld / draft.length).float() / self.amplitude
        return draft, of_leads + own + (beyond * beyond).flatten(2).sum(2) / 2


def shared_terms(blind: Blind, source: Source | None) -> Tensor | None:
    """The terms that every target's regression may use."""
    if source is None:
        return blind.shared
    return source.terms if blind.shared is None else side_by_side(blind.shared, source.terms)

"""The forecast without one of several sources, against which that source is scored.

A second head, trained without the source, would differ from the first by luck, and an idle source
would be credited with the difference. So the trained head itself is asked, in three steps:

1. The source is replaced by its stand-in: what the other columns lead one to expect of it.
2. The forecast takes on a share of the control's spread and shape, since it now knows less.
3. A small network mends what is left, as far as that share shows that anything was lost.

A source that the head ignores thus leaves the forecast as it is, and scores 0.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.features import Blind, BlindFeatures, Source, SourceFeatures
from teb_deploy.nn.table.members import ByLead, Members, Trunk, compressed
from teb_deploy.nn.table.output import Output
from teb_deploy.nn.table.stages import Draft, Sizes
from teb_deploy.schema import Schema

_SHARE_FOR_WHOLE_MENDING = 0.25
"""Under this share, the network's part is scaled down, since it would mostly add noise."""


class Unmended(NamedTuple):
    """All of a left-out forecast that gradients do not change."""

    draft: Draft
    share: Tensor
    """(members, batch, leads, targets)."""
    inputs: Tensor
    move: Tensor
    """Of the head with the stand-in, beyond the control's, at the first lead and in lengths."""
    omitted: Tensor
    leads: Tensor | None


class StandIns(nn.Module):
    """A regression of each source's terms on all the terms that are not its own."""

    def __init__(
        self, schema: Schema, members: int, blind: BlindFeatures, source: SourceFeatures
    ) -> None:
        super().__init__()
        owners = source.terms.owners
        self.terms_of = constant(np.eye(source.columns)[:, owners])
        """(sources, terms): 1 where the term is read from that source."""
        # The past of several targets is among the shared terms already.
        self.reads_own_terms = schema.target.size == 1
        known = len(owners) + len(blind.shared_weights)
        known += len(blind.own_weights) if self.reads_own_terms else 0
        self.weight = nn.Buffer(torch.zeros(members, known, len(owners), dtype=torch.float64))
        self.bias = nn.Buffer(torch.zeros(members, 1, len(owners), dtype=torch.float64))

    def known(self, blind: Blind, source: Source) -> Tensor:
        """What the regression reads. The sources' terms come first."""
        own = blind.own[..., 0] if self.reads_own_terms else None
        return torch.cat(
            [part for part in (source.terms, blind.shared, own) if part is not None], -1
        )

    def forward(self, blind: Blind, source: Source, omitted: Tensor) -> Tensor:
        """The sources' terms, with those of the `omitted` one replaced: (members, batch, terms)."""
        expected = self.known(blind, source) @ self.weight + self.bias
        return source.terms + (omitted @ self.terms_of) * (expected - source.terms)


class LeftOutStage(Members):
    """`omitted` is (batch, sources), with a 1 for the source to leave out. All zeros is none."""

    def __init__(
        self,
        schema: Schema,
        sizes: Sizes,
        blind: BlindFeatures,
        source: SourceFeatures,
        raw_size: int,
    ) -> None:
        super().__init__()
        members, (horizon, targets) = sizes.members, schema.forecast_shape
        self.shape = horizon, targets
        self.stand_ins = StandIns(schema, members, blind, source)
        self.shares = nn.Buffer(torch.zeros(members, source.columns, horizon * targets))
        """From 0, where the head loses nothing without the source, to 1 where it loses all."""
        self.trunk = Trunk(members, blind.size + source.size, targets, source.columns, sizes.width)
        self.decoder = ByLead(members, sizes.width, horizon, raw_size)

    def share(self, omitted: Tensor) -> Tensor:
        """(members, batch, horizon, targets)."""
        return (omitted.float() @ self.shares).unflatten(2, self.shape)

    def finish(self, unmended: Unmended, output: Output) -> Draft:
        draft, share, inputs, move, omitted, leads = unmended
        mending = self.decoder(self.trunk(inputs, compressed(move), omitted.float()), leads)
        extent = (share / _SHARE_FOR_WHOLE_MENDING).clamp(max=1)
        return draft._replace(raw=draft.raw + output.for_each_raw(extent) * mending)


def toward_control(informed: Draft, baseline: Draft, share: Tensor, output: Output) -> Draft:
    """The informed forecast where it lies, with a `share` of the baseline's spread and shape."""
    mixed = informed._replace(
        length=informed.length * (share.double() * (baseline.length / informed.length).log()).exp(),
        raw=informed.raw + output.for_each_raw(share) * (baseline.raw - informed.raw),
    )
    # The raw outputs move a forecast too, which the linear part now makes up for.
    lost = output.network_move(informed) - output.network_move(mixed)
    return mixed._replace(move=mixed.move + lost)

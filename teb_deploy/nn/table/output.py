"""From a draft to a distribution."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from teb_deploy.nn.kinds.real import FREEDOM, StudentMixture
from teb_deploy.nn.kinds.table import TableLikelihood
from teb_deploy.nn.layers import constant
from teb_deploy.nn.likelihoods import Forecast, Report
from teb_deploy.nn.table.features import Anchor
from teb_deploy.nn.table.memory import Turns
from teb_deploy.nn.table.stages import Draft
from teb_deploy.schema import Schema

_WIDENED_PARTS = {"log_spread": 1.0, "log_dispersion": 2.0}
"""The raw outputs that a wider forecast raises, and by how much for each unit of its logarithm."""
_MOVING_PARTS = {"shift": 1.0, "offset": 1 / len(FREEDOM)}
"""Those that move it: the shift of the whole, and each component's share of its own offset."""
TRAINED, CONTROL, PRIOR = slice(2), slice(1, 2), slice(2, 3)
"""Where the stages lie among the variants: the head and the control, and then the prior."""


class Placed(NamedTuple):
    """A `Draft` in the data's units. Each part is (variants, batch, leads, targets)."""

    origin: Tensor
    length: Tensor
    floor: Tensor
    """The least scale."""
    raw: Tensor

    @classmethod
    def of(cls, draft: Draft, anchor: Anchor) -> "Placed":
        origin, length = anchor.last + draft.move * anchor.spread, draft.length * anchor.spread
        return cls(origin, length, anchor.least_scale.expand_as(length), draft.raw)

    def at_leads(self, leads: Tensor) -> "Placed":
        return Placed(*(part.index_select(2, leads) for part in self))

    def trained(self) -> "Placed":
        return Placed(*(part[TRAINED] for part in self))


class Output(nn.Module):
    """Each lead is a row of its own to the likelihood, so that training can take a few of them."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.likelihood = TableLikelihood(1, schema.target.columns, FREEDOM)
        self.horizon, self.size = schema.horizon, self.likelihood.size
        self.turns = Turns(schema.target)
        self.first_shape = nn.Buffer(torch.zeros(self.size))
        """The raw outputs with which a forecast starts."""
        self.to_spread = constant(self._by_target(_WIDENED_PARTS), torch.float32)
        self.to_move = constant(self._by_target(_MOVING_PARTS).T, torch.float32)
        families = self.likelihood.family_of_each_target
        sizes = [family.raw_size for family in families]
        self.target_of_raw = constant(np.repeat(range(len(sizes)), sizes))
        is_mixture = [isinstance(each, StudentMixture) for each in families]
        self.has_only_mixtures = all(is_mixture)
        self.is_of_mixture = constant(np.repeat(is_mixture, sizes))
        each_size = StudentMixture(1).raw_size
        places = [
            each_size * at + n % each_size for at, size in enumerate(sizes) for n in range(size)
        ]
        self.mixture_place = constant(places)
        # Other kinds have no such parts, and nothing is made of what stands in for them.
        starts, parts = np.cumsum([0, *sizes[:-1]]), np.array(StudentMixture(1).raw_parts)
        self.offset_places, self.logit_places = (
            constant((starts[:, None] + np.outer(is_mixture, (parts == part).nonzero()[0])).ravel())
            for part in ("offset", "logit")
        )
        offsets = self._by_target({"offset": 1.0}) * np.array(is_mixture)[:, None]
        self.to_offsets = constant(offsets, torch.float32)
        targets = len(families)
        self.placed_parts = [targets, targets, targets, self.size]
        """The width of each part of a `Placed`."""
        self.placed_size = sum(self.placed_parts)

    def _by_target(self, weights: dict[str, float]) -> np.ndarray:
        """(targets, raw outputs), with each target's weights at its own outputs."""
        families = self.likelihood.family_of_each_target
        rows = ([weights.get(part, 0.0) for part in family.raw_parts] for family in families)
        return np.asarray(block_diag(*rows))

    def from_mixtures(self, raw: Tensor) -> Tensor:
        """From a `StudentMixture`'s raw outputs for every target. Other kinds start as usual."""
        if self.has_only_mixtures:
            return raw
        return torch.where(
            self.is_of_mixture, raw.index_select(-1, self.mixture_place), self.first_shape
        )

    def for_each_raw(self, by_target: Tensor) -> Tensor:
        """Each target's number, repeated for all of its raw outputs."""
        return by_target.index_select(3, self.target_of_raw)

    def network_move(self, draft: Draft) -> Tensor:
        """About how far the networks have moved the forecast, in standard units."""
        return draft.length * (draft.raw @ self.to_move)

    def widened(self, draft: Draft, widening: Tensor) -> Draft:
        return draft._replace(raw=draft.raw + widening @ self.to_spread)

    def spread_out(self, raw: Tensor, widening: Tensor) -> Tensor:
        """As `widened`, but a mixture keeps its mean, even if its components lie to one side.

        Their offsets are drawn back for that. A shift of the whole would do too, but it would be
        large, and a blend with the prior would keep more of it than of what it makes up for.
        """
        offsets, logits = (
            raw.index_select(-1, places).unflatten(3, (self.likelihood.values, -1))
            for places in (self.offset_places, self.logit_places)
        )
        off_centre = (logits.softmax(4) * offsets).sum(4)
        drawn_back = ((-widening).exp() - 1) * off_centre
        return raw + widening @ self.to_spread + drawn_back @ self.to_offsets

    def forward(self, draft: Draft, anchor: Anchor) -> Forecast:
        """In the data's units. The draft's first axis may hold members, or any other variants."""
        return self.resolved(Placed.of(draft, anchor))

    def resolved(self, placed: Placed) -> Forecast:
        origin, length, floor, raw = (part.flatten(1, 2) for part in placed)
        return self.likelihood.around(raw, origin, length, floor)

    def report(self, placed: Placed) -> Report:
        """For several variants at every lead."""
        mean, deviation, distribution = self.likelihood.report(self.resolved(placed), None)
        # To the likelihood, each lead was a row of its own.
        variants, outputs = len(placed.raw), self.horizon * self.likelihood.values
        by_lead = (-1, self.horizon, variants, self.likelihood.memory_size // 2)
        return Report(
            mean.reshape(variants, -1, outputs),
            deviation.reshape(variants, -1, outputs),
            distribution.reshape(by_lead).transpose(1, 2),
        )

    def log_prob(self, placed: Placed, outcome: Tensor) -> Tensor:
        """Of (batch, leads, targets), under each variant."""
        log_prob = self.likelihood.log_prob(self.resolved(placed), outcome.flatten(0, 1))
        return log_prob.view_as(placed.origin)

    def misses(self, placed: Placed, outcome: Tensor, unit: Tensor) -> Tensor:
        """How many `unit`s the outcome lies above each variant's point forecast."""
        mean, _ = self.likelihood.moments(self.resolved(placed))
        return self.turns(outcome - mean.view_as(placed.origin)) / unit

    def remoteness(self, placed: Placed, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """See `Family.remoteness`."""
        found, tells = self.likelihood.remoteness(self.resolved(placed), outcome.flatten(0, 1))
        return found.view_as(placed.origin), tells.view_as(placed.origin)

    def packed(self, placed: Placed) -> Tensor:
        """(batch, leads, variants × `placed_size`)."""
        return torch.cat([part.double() for part in placed], 3).permute(1, 2, 0, 3).flatten(2)

    def unpacked(self, packed: Tensor) -> Placed:
        by_variant = packed.unflatten(2, (-1, self.placed_size)).permute(2, 0, 1, 3)
        origin, length, floor, raw = by_variant.split(self.placed_parts, 3)
        return Placed(origin, length, floor, raw.float())


def averaged(draft: Draft) -> Draft:
    """The members together. They all start from one shape, so their components match."""
    return Draft(*(part.mean(0, keepdim=True) for part in draft))

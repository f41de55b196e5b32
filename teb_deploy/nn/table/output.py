"""From a draft to a distribution."""

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from teb_deploy.nn.kinds.real import FREEDOM
from teb_deploy.nn.kinds.table import TableLikelihood
from teb_deploy.nn.layers import constant
from teb_deploy.nn.likelihoods import Forecast
from teb_deploy.nn.table.features import Anchor
from teb_deploy.nn.table.stages import Draft
from teb_deploy.schema import Schema

_WIDENED_PARTS = {"log_spread": 1.0, "log_dispersion": 2.0}
"""The raw outputs that a wider forecast raises, and by how much for each unit of its logarithm."""
_MOVING_PARTS = {"shift": 1.0, "offset": 1 / len(FREEDOM)}
"""Those that move it: the shift of the whole, and each component's share of its own offset."""


class Output(nn.Module):
    """Each lead is a row of its own to the likelihood, so that training can take a few of them."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.likelihood = TableLikelihood(1, schema.target.columns, FREEDOM)
        self.horizon, self.size = schema.horizon, self.likelihood.size
        self.first_shape = nn.Buffer(torch.zeros(self.size))
        """The raw outputs with which a forecast starts."""
        self.to_spread = constant(self._by_target(_WIDENED_PARTS), torch.float32)
        self.to_move = constant(self._by_target(_MOVING_PARTS).T, torch.float32)

    def _by_target(self, weights: dict[str, float]) -> np.ndarray:
        """(targets, raw outputs), with each target's weights at its own outputs."""
        families = self.likelihood.family_of_each_target
        rows = ([weights.get(part, 0.0) for part in family.raw_parts] for family in families)
        return np.asarray(block_diag(*rows))

    def network_move(self, draft: Draft) -> Tensor:
        """About how far the networks have moved the forecast, in standard units."""
        return draft.length * (draft.raw @ self.to_move)

    def widened(self, draft: Draft, widening: Tensor) -> Draft:
        return draft._replace(raw=draft.raw + widening @ self.to_spread)

    def forward(self, draft: Draft, anchor: Anchor) -> Forecast:
        """In the data's units. The draft's first axis may hold members, or any other variants."""
        origin, length = anchor.last + draft.move * anchor.spread, draft.length * anchor.spread
        floor = anchor.least_scale.expand_as(length)
        rows = (each.flatten(1, 2) for each in (draft.raw, origin, length, floor))
        return self.likelihood.around(*rows)


def averaged(draft: Draft) -> Draft:
    """The members together. They all start from one shape, so their components match."""
    return Draft(*(part.mean(0, keepdim=True) for part in draft))

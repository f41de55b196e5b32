"""A recipe says how a task is trained: its networks, and the losses and budgets of three stages.

The stages are the prior, the source-blind control over it, and the head over that. Each starts at
the one below.
"""

from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace as rebuilt

from teb_deploy.nn.architecture import (
    FrozenPrior,
    HeadArchitecture,
    PriorArchitecture,
    TunedControlPart,
)
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.prior import BlindModel, Prior
from teb_deploy.nn.scaling import StoredScaling
from teb_deploy.schema import Schema


@dataclass(frozen=True)
class Budget:
    """How long and how fast to train."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    checks: int = 20
    """Validations over the whole run."""
    patience: int = 8
    """Validations without a new best, after which training stops."""
    must_beat_start: bool = False
    """Whether the starting weights are kept unless training clearly improves on them."""


@dataclass(frozen=True)
class PriorRecipe:
    budget: Budget
    gamma: float
    """The weight of the score against the rate."""
    loss: Literal["ceb", "vib", "deterministic"] = "ceb"
    backward_hidden: int = 128
    """The hidden layer of CEB's backward encoder."""


@dataclass(frozen=True)
class HeadRecipe:
    budget: Budget
    beta: float
    sensitive_beta: float | None = None
    """Tried too where `beta` finds no link, to tell a collapse from a source that says nothing."""
    is_beta_chosen: bool = False
    """Whether the user set `beta`, which then stays even if the head collapses."""
    beta_start: float | None = None
    """Where β starts, from which it moves to `beta` over the first half of training."""
    loss: Literal["teb", "deterministic"] = "teb"
    end_to_end_start: float = 10.0
    """The lowest start end to end, or the head collapses before the decoder can use it."""


@dataclass(frozen=True)
class Networks:
    """Makes each stage's untrained network. The prior is random, and the rest start at it."""

    schema: Schema
    prior_architecture: PriorArchitecture
    head_architecture: HeadArchitecture
    units: StoredScaling = field(default_factory=dict)

    def scaling(self, prior: FrozenPrior | None) -> StoredScaling:
        """A head's frames are in its prior's units, so only the source has units of its own."""
        if prior is None:
            return self.units
        source = {role: units for role, units in self.units.items() if role == "source"}
        return {**(prior.scaling or {}), **source}

    def prior(self) -> Prior:
        return self.prior_architecture.build(self.schema)

    def control(self) -> TunedControlPart:
        head = self.head_architecture
        return TunedControlPart(head.hidden, tunes_decoder=head.decoder == "tuned")

    def head(
        self, scaling: StoredScaling, blind: BlindModel
    ) -> tuple[HeadArchitecture, Forecaster]:
        architecture = rebuilt(self.head_architecture, scaling=dict(scaling))
        return architecture, architecture.over(self.schema, blind)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    """The family of networks, for the card. A head follows its prior's."""
    networks: Networks
    prior: PriorRecipe
    control: Budget | None
    """None trains the head directly on the prior, as the paper does."""
    head: HeadRecipe
    linear_head: Networks | None = None
    """Tried where the usual head finds no link, since a deep one learns no faint link in noise."""
    validation_samples: int

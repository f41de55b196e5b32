"""The frozen prior behind whatever a user passed as one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from teb_deploy.errors import TebError
from teb_deploy.files import StrPath
from teb_deploy.nn.borrowed import Borrowed, Remembering, declared_history, weights_digest
from teb_deploy.nn.chronos import DEFAULT_HISTORY, ChronosBolt, load_network
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.nn.storage import load_prior
from teb_deploy.registry.api import Foreign, find_prior, link_prior, resolve_prior
from teb_deploy.registry.artifact import Artifact, PriorLink
from teb_deploy.schema import Schema, Signal
from teb_deploy.workflow.arguments import check_numbers
from teb_deploy.workflow.defaults import the_one_here

PriorLike = StrPath | nn.Module
"""A reference of any kind, or the user's own module."""


@dataclass(frozen=True)
class StoredPrior:
    """One of ours."""

    artifact: Artifact

    @property
    def digest(self) -> str:
        return self.artifact.digest

    @property
    def history(self) -> int:
        return self.artifact.config.schema.history

    @property
    def horizon(self) -> int:
        return self.artifact.config.schema.horizon

    def link(self) -> PriorLink:
        return link_prior(self.artifact)

    def network(self, schema: Schema) -> Prior:
        if self.artifact.config.schema.source:
            raise TebError("This is a --joint baseline, which reads the source: no head's prior.")
        expected, found = _describe(self.artifact.config.schema), _describe(schema)
        for aspect in expected:
            if expected[aspect] != found[aspect]:
                raise TebError(
                    f"The prior does not fit this data: its {aspect} is {expected[aspect]}, and "
                    f"here it is {found[aspect]}. Match it, or train a new prior."
                )
        return load_prior(self.artifact)

    def for_training(self, schema: Schema) -> Adviser:
        return self.network(schema)


@dataclass(frozen=True)
class OutsidePrior:
    """Someone else's model, or the user's own."""

    module_for: Callable[[Schema], nn.Module]
    named: PriorLink
    history: int | None
    """What it gets unless --history says otherwise."""
    horizon = 1

    @property
    def digest(self) -> str:
        return self.named.digest

    def link(self) -> PriorLink:
        return self.named

    def network(self, schema: Schema) -> Adviser:
        return Borrowed(self.module_for(schema), schema)

    def for_training(self, schema: Schema) -> Adviser:
        return Remembering(self.module_for(schema), schema)


FrozenPrior = StoredPrior | OutsidePrior


def open_prior(prior: PriorLike | None) -> FrozenPrior:
    """With None, the one prior that is pinned here or lies in ./prior."""
    if isinstance(prior, nn.Module):
        check_numbers(history := declared_history(prior))
        return OutsidePrior(lambda _: prior, PriorLink(weights_digest(prior)), history)
    if not isinstance(prior, str | os.PathLike | None):
        raise TebError(
            f"A prior is a reference or a torch.nn.Module, not a {type(prior).__name__}."
        )
    return _opened(resolve_prior(the_one_here("prior") if prior is None else prior))


def prior_of(head: Artifact, offered: PriorLike | None) -> FrozenPrior:
    """The prior that `head` was trained on, and no other."""
    link = head.config.prior
    assert link is not None
    prior = _opened(find_prior(head)) if offered is None else open_prior(offered)
    if prior.digest != link.digest:
        raise TebError(
            f"This head was trained on the prior {link.digest[:19]}, not on {prior.digest[:19]}. "
            "Pass that one, or train a new head."
        )
    return prior


def _opened(found: Artifact | Foreign) -> FrozenPrior:
    if isinstance(found, Artifact):
        return StoredPrior(found)
    network, patching = load_network(found.path)
    history = min(DEFAULT_HISTORY, patching.context_length)
    return OutsidePrior(partial(ChronosBolt, network, patching), link_prior(found), history)


def _describe(schema: Schema) -> dict[str, str]:
    """What must agree between a prior and its data. Column names need not."""
    return {
        "kind": "a table" if schema.dtype == "float64" else "a task or frames",
        "target": _shape(schema.target),
        "--given": _shape(schema.given) if schema.given else "nothing",
        "history": str(schema.history),
        "horizon": str(schema.horizon),
        "forecast": f"of shape {schema.forecast_shape}",
    }


def _shape(signal: Signal) -> str:
    if not signal.columns:
        return f"of shape {signal.shape}"
    kinds = (
        f"classes {column.classes}" if column.classes else "a number" for column in signal.columns
    )
    return f"{signal.size} column{'s' * (signal.size > 1)} ({', '.join(kinds)})"

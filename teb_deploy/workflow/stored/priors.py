"""The frozen prior behind whatever a user passed as one."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from torch import nn

from teb_deploy.console import note
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.order.direction import Clocks, check_rate
from teb_deploy.errors import TebError, option
from teb_deploy.files import StrPath
from teb_deploy.nn import chronos
from teb_deploy.nn.advice import given_positions
from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.borrowed import Borrowed, Remembering, declared_history, weights_digest
from teb_deploy.registry.api import find_prior, link_prior, pinned, resolve_prior
from teb_deploy.registry.artifact import CONFIG, Artifact, PriorLink
from teb_deploy.registry.foreign import Foreign
from teb_deploy.schema import MAX_HISTORY, Schema, Signal
from teb_deploy.train.trained import Network
from teb_deploy.workflow.inputs.arguments import whole_number
from teb_deploy.workflow.stored.storage import load_head, load_prior

PriorLike = StrPath | nn.Module
"""A reference of any kind, or the user's own module."""
NEW_PRIOR = "new"
"""As the prior of `fit`, it rules out a pretrained one. A folder of that name is `./new`."""


@dataclass(frozen=True)
class StoredPrior:
    """One of ours."""

    artifact: Artifact

    @property
    def schema(self) -> Schema:
        return self.artifact.config.schema

    @property
    def serves_any_series(self) -> bool:
        """Whether it is `series-prior`, or one like it, which asks nothing of the columns."""
        return self.artifact.config.recipe.get("arch") == "series"

    @property
    def columns(self) -> Schema | None:
        """What it implies about data whose columns the user has not named."""
        return None if self.serves_any_series else self.schema

    @property
    def history(self) -> int | None:
        return None if self.serves_any_series else self.schema.history

    @property
    def horizon(self) -> int:
        """What a model gets unless the user sets a horizon."""
        return 1 if self.serves_any_series else self.schema.horizon

    @property
    def link(self) -> PriorLink:
        return link_prior(self.artifact)

    def frozen(self, schema: Schema, *, training: bool = False) -> FrozenPrior:
        """The network, provided that it fits data of this schema."""
        if self.serves_any_series:
            _check_scalar_targets(schema)
            return load_prior(self.artifact)
        if self.schema.source:
            raise TebError(
                f"This is a {option('joint')} baseline, which reads the source: no head's prior."
            )
        expected, found = _describe(self.schema), _describe(_as_seen_by(self.schema, schema))
        for aspect in expected:
            if expected[aspect] != found[aspect]:
                raise TebError(
                    f"The prior does not fit this data: its {aspect} is {expected[aspect]}, and "
                    f"here it is {found[aspect]}.",
                    "Match it, or train a new prior.",
                )
        return load_prior(self.artifact)


@dataclass(frozen=True)
class OutsidePrior:
    """Someone else's model, or the user's own."""

    module_for: Callable[[Schema], nn.Module]
    link: PriorLink
    history: int | None
    """What it gets unless the user sets a history."""
    in_any_units: bool
    """Otherwise it is given the data in the data's own units."""
    horizon = 1
    serves_any_series = False
    columns = None

    def frozen(self, schema: Schema, *, training: bool = False) -> FrozenPrior:
        _check_scalar_targets(schema)
        adviser = (Remembering if training else Borrowed)(self.module_for(schema), schema)
        return FrozenPrior(adviser, schema.without_source(), None if self.in_any_units else {})


OpenPrior = StoredPrior | OutsidePrior


def open_prior(prior: PriorLike | None) -> OpenPrior:
    """With None, the one prior that is pinned here or lies in ./prior."""
    if isinstance(prior, nn.Module):
        if (history := declared_history(prior)) is not None:
            whole_number("history", history, 1, MAX_HISTORY)
        link = PriorLink(weights_digest(prior))
        return OutsidePrior(lambda _: prior, link, history, in_any_units=False)
    if not isinstance(prior, str | os.PathLike | None):
        raise TebError(
            f"A prior is a reference or a torch.nn.Module, not a {type(prior).__name__}."
        )
    if prior == NEW_PRIOR:
        raise TebError(
            f"Only `fit` takes {option('prior', NEW_PRIOR)}.", "Run `train-prior` first."
        )
    return _opened(resolve_prior(the_one_here("prior") if prior is None else prior))


def check_step(model: Schema | None, recording: Recording) -> None:
    """Refuse dated rows that come at another rate than those of a prior or an earlier model."""
    if model:
        check_rate(model, Clocks().pauses(recording), refuse=True)


def load_model(head: Artifact, offered: PriorLike | None = None) -> Network:
    """A stored head over its prior."""
    return load_head(head, prior_of(head, offered).frozen(head.config.schema)).network


def prior_of(head: Artifact, offered: PriorLike | None) -> OpenPrior:
    """The prior that `head` was trained on, and no other."""
    link = head.config.prior
    assert link is not None
    prior = _opened(find_prior(head)) if offered is None else open_prior(offered)
    if prior.link.digest != link.digest:
        raise TebError(
            f"This head was trained on the prior {link.digest[:19]}, not on "
            f"{prior.link.digest[:19]}.",
            "Pass that one, or train a new head.",
        )
    return prior


def the_one_here(kind: Literal["prior", "head"]) -> str:
    """What a command means when it names none: the only one that is pinned or lies in ./KIND."""
    candidates = pinned(kind)
    if Path(kind, CONFIG).is_file() and Path(kind) not in map(Path, candidates):
        candidates.append(f"./{kind}")
    to_get = "teb-deploy pull rotmnist-prior" if kind == "prior" else "teb-deploy train-head"
    to_name = f"name one with {option('prior')}" if kind == "prior" else "name one"
    if not candidates:
        raise TebError(f"There is no {kind} here.", f"Run `{to_get}`, or {to_name}.")
    if len(candidates) > 1:
        raise TebError(f"There are several {kind}s here ({', '.join(candidates)}): {to_name}.")
    note(f"Using the {kind} {candidates[0]}.")
    return candidates[0]


def _chronos_bolt(found: Foreign) -> OutsidePrior:
    network, patching = chronos.load_network(found.path)
    history = min(chronos.DEFAULT_HISTORY, patching.context_length)
    module_for = partial(chronos.ChronosBolt, network, patching)
    return OutsidePrior(module_for, link_prior(found), history, in_any_units=True)


_LOADERS = {"chronos-bolt": _chronos_bolt}
"""For each of the registry's providers, how its checkpoint becomes a network."""


def _opened(found: Artifact | Foreign) -> OpenPrior:
    return StoredPrior(found) if isinstance(found, Artifact) else _LOADERS[found.provider](found)


def _check_scalar_targets(schema: Schema) -> None:
    if not schema.is_table:
        raise TebError("Only a table takes this prior.", "For frames, use one from `train-prior`.")
    if any(column.classes or column.turn for column in schema.target.columns):
        raise TebError(
            "This prior forecasts plain numbers.",
            f"For classes or angles, leave out {option('prior')}.",
        )


def _as_seen_by(prior: Schema, schema: Schema) -> Schema:
    """`schema`, less how it may differ from a table's prior: in given columns, lags or leads."""
    if not (prior.is_table and schema.is_table):
        return schema
    available = schema.given.columns if schema.given else ()
    columns = [available[at] for at in given_positions(prior, schema) if at < len(available)]
    own = prior.given.columns if prior.given else ()
    columns = [replace(c, ahead=c.ahead and o.ahead) for c, o in zip(columns, own, strict=False)]
    return replace(
        schema,
        given=Signal.of(*columns) if columns else None,
        calendar=schema.calendar if prior.calendar else (),
        history=min(schema.history, prior.history),
        horizon=schema.horizon if prior.ahead_columns else max(schema.horizon, prior.horizon),
    )


def _describe(schema: Schema) -> dict[str, str]:
    """What must agree between a prior and its data. Column names need not."""
    return {
        "kind": "a table" if schema.is_table else "a task or frames",
        "target": _shape(schema.target),
        option("given"): _shape(schema.given) if schema.given else "nothing",
        option("calendar"): "set" if schema.calendar else "not set",
        "history": str(schema.history),
        "horizon": str(schema.horizon),
        "forecast": f"of shape {schema.forecast_shape}",
    }


def _shape(signal: Signal) -> str:
    if not signal.columns:
        return f"of shape {signal.shape}"
    kinds = (
        (f"classes {column.classes}" if column.classes else "a number")
        + " known ahead" * column.ahead
        for column in signal.columns
    )
    return f"{signal.size} column{'s' * (signal.size > 1)} ({', '.join(kinds)})"

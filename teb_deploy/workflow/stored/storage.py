"""Networks to and from artifacts: their tensors, their configuration and their card."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

import teb_deploy.paper.parts  # noqa: F401  The paper's parts must be defined before any is read.
from teb_deploy.errors import TebError
from teb_deploy.nn import format_1
from teb_deploy.nn.architecture import FrozenPrior, HeadArchitecture, PriorArchitecture
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.prior import Prior
from teb_deploy.nn.table_architecture import (
    SeriesPriorArchitecture,
    TableHeadArchitecture,
    TablePriorArchitecture,
)
from teb_deploy.registry.artifact import CARD, WEIGHTS, Artifact, Config, PriorLink, write_artifact
from teb_deploy.registry.card import render_card
from teb_deploy.train.trained import TrainedHead, TrainedPrior

Network = TypeVar("Network", bound=nn.Module)


def store(
    trained: TrainedPrior | TrainedHead,
    figures: dict[str, Any],
    path: Path,
    prior: PriorLink | None = None,
    *,
    force: bool = False,
) -> Artifact:
    """Write a prior, or a head without its prior's tensors."""
    config = Config(
        kind="head" if isinstance(trained, TrainedHead) else "prior",
        schema=trained.schema,
        architecture=msgspec.to_builtins(trained.architecture),
        recipe=trained.notes,
        figures=figures,
        prior=prior,
        calibration=trained.calibration if isinstance(trained, TrainedHead) else None,
    )
    frozen = trained.prior.network if isinstance(trained, TrainedHead) else None
    tensors = {name: each.contiguous() for name, each in _own(trained.network, frozen).items()}
    files = {
        WEIGHTS: safetensors.torch.save(tensors),
        CARD: render_card(config, path.absolute().name).encode(),
    }
    return write_artifact(path, config, files, force=force)


def load_prior(artifact: Artifact) -> FrozenPrior:
    stored, schema = artifact.config.architecture, artifact.config.schema
    tensors = safetensors.torch.load_file(artifact.path / WEIGHTS)
    with _understanding(artifact):
        if artifact.config.format_version == 1:
            stored = format_1.prior_architecture(stored, schema)
            tensors = format_1.prior_tensors(tensors)
        kinds = PriorArchitecture | TablePriorArchitecture | SeriesPriorArchitecture
        architecture = msgspec.convert(stored, kinds, dec_hook=_read_part)
    network = _restore(artifact, lambda: architecture.build(schema), tensors)
    return FrozenPrior(network, schema, architecture.scaling)


def load_head(artifact: Artifact, prior: FrozenPrior) -> TrainedHead:
    """The stored head over `prior`, frozen. The caller has checked the prior's digest."""
    stored, schema = artifact.config.architecture, artifact.config.schema
    tensors = safetensors.torch.load_file(artifact.path / WEIGHTS)
    with _understanding(artifact):
        if artifact.config.format_version == 1:
            ours = isinstance(prior.network, Prior)
            scaling = msgspec.to_builtins(prior.scaling or {})
            stored = format_1.head_architecture(stored, schema, scaling, ours)
            tensors = format_1.head_tensors(tensors, schema, ours)
        kinds = HeadArchitecture | TableHeadArchitecture
        architecture = msgspec.convert(stored, kinds, dec_hook=_read_part)
    network = _restore(artifact, lambda: architecture.build(schema, prior), tensors, prior.network)
    config = artifact.config
    assert config.calibration is not None
    return TrainedHead(network, architecture, schema, config.recipe, config.calibration, prior)


def _read_part(kind: type, stored: object) -> object:
    """A part of the given kind, such as an encoder, chosen by the name that it was stored under."""
    return msgspec.convert(stored, reduce(operator.or_, kind.__subclasses__()))


@contextmanager
def _understanding(artifact: Artifact) -> Iterator[None]:
    try:
        yield
    except (msgspec.ValidationError, KeyError, TypeError) as error:
        raise TebError(
            f"{artifact.path} has an architecture that this release cannot build ({error}).",
            "Upgrade teb-deploy.",
        ) from error


def _own(network: nn.Module, prior: nn.Module | None) -> dict[str, Tensor]:
    """The tensors that are not the prior's, each under the first of its names."""
    seen = {id(tensor) for tensor in prior.state_dict(keep_vars=True).values()} if prior else set()
    own = {}
    for name, tensor in network.state_dict(keep_vars=True).items():
        if id(tensor) not in seen:
            seen.add(id(tensor))
            own[name] = tensor.detach()
    return own


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _restore(
    artifact: Artifact,
    build: Callable[[], Network],
    tensors: dict[str, Tensor],
    prior: nn.Module | None = None,
) -> Network:
    # Shapes come first, so that a configuration cannot ask for more memory than it ships. Any
    # arithmetic in a constructor would import torch's compiler here, which takes half a second.
    with torch.device("meta"):
        expected = _shapes(_own(build(), prior))
    found = _shapes(tensors)
    wrong = sorted(name for name, _ in expected.items() ^ found.items())
    if wrong:
        raise TebError(
            f"{artifact.path} does not hold the tensor {wrong[0]!r} as its architecture needs it.",
            "Get a sound copy, or train it again.",
        )
    with torch.random.fork_rng(devices=[]):
        network = build()
    # The names were compared above. Only the prior's, and second names, are absent.
    network.load_state_dict(tensors, strict=False)
    return freeze(network)

"""Networks to and from the tensors and configuration of an artifact."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from teb_deploy.errors import TebError
from teb_deploy.nn.architectures import HeadArchitecture, PriorArchitecture
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.registry.artifact import WEIGHTS, Artifact

M = TypeVar("M", bound=nn.Module)


def serialise(network: Prior | Forecaster) -> bytes:
    """A prior's tensors, or a head's without those of its prior."""
    return safetensors.torch.save({k: v.contiguous() for k, v in _own(network).items()})


def load_prior(artifact: Artifact) -> Prior:
    """The stored prior, frozen."""
    architecture = _architecture(artifact, PriorArchitecture)
    return _restore(artifact, lambda: architecture.build(artifact.config.schema))


def load_head(artifact: Artifact, prior: Adviser) -> Forecaster:
    """The stored head over `prior`, frozen. The caller has checked the prior's digest."""
    architecture = _architecture(artifact, HeadArchitecture)
    return _restore(artifact, lambda: architecture.build(artifact.config.schema, prior))


def _architecture(artifact: Artifact, kinds: Any) -> Any:
    try:
        return msgspec.convert(artifact.config.architecture, kinds)
    except msgspec.ValidationError as error:
        raise TebError(
            f"{artifact.path} has an architecture that this release cannot build ({error}). "
            "Upgrade teb-deploy."
        ) from error


def _own(network: nn.Module) -> dict[str, Tensor]:
    tensors = network.state_dict()
    if not isinstance(network, Forecaster):
        return tensors
    frozen = "prior.prior." if isinstance(network.prior, Control) else "prior."
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(frozen)}


def _restore(artifact: Artifact, build: Callable[[], M]) -> M:
    with torch.device("meta"):  # shapes only: a configuration cannot ask for more than it ships
        expected = {name: tuple(tensor.shape) for name, tensor in _own(build()).items()}
    stored = artifact.config.tensors
    if wrong := sorted(n for n in {*expected, *stored} if expected.get(n) != stored.get(n)):
        raise TebError(
            f"{artifact.path} does not hold the tensor {wrong[0]!r} as its architecture needs it. "
            "Get a sound copy, or train it again."
        )
    with torch.random.fork_rng(devices=[]):
        network = build()
    # The names were compared above; only the frozen prior's are absent.
    network.load_state_dict(safetensors.torch.load_file(artifact.path / WEIGHTS), strict=False)
    return freeze(network)

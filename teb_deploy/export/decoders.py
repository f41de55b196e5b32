"""What export does about the two decoders that do not export as they train."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from teb_deploy.console import note
from teb_deploy.nn.ode import OdeDecoder
from teb_deploy.paper.broadcast import BroadcastDecoder


def with_folded_decoders(step: nn.Module) -> nn.Module:
    """A copy in which each spatial broadcast decoder is folded; `step` itself if it has none."""
    if not any(isinstance(module, BroadcastDecoder) for module in step.modules()):
        return step
    step = copy.deepcopy(step)
    for name, module in list(step.named_modules()):
        if isinstance(module, BroadcastDecoder):
            step.set_submodule(name, module.folded().eval())
    return step


@contextmanager
def solver_checked(step: nn.Module) -> Iterator[None]:
    """Afterwards, say how far ODE decoders were from dopri5 on the last latents that they got."""
    latents: dict[nn.Module, Tensor] = {}
    hooks = [
        module.register_forward_pre_hook(lambda module, inputs: latents.update({module: inputs[0]}))
        for module in step.modules()
        if isinstance(module, OdeDecoder)
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    if latents:
        gap = max(solver_gap(decoder, latent) for decoder, latent in latents.items())
        note(f"The ODE decoder's fixed-step solver is within {gap:.0e} of dopri5.")


@torch.no_grad()
def solver_gap(decoder: nn.Module, latent: Tensor) -> float:
    assert isinstance(decoder, OdeDecoder)
    latent = latent[latent.isfinite().all(1)]
    return float((decoder(latent) - decoder.by_dopri5(latent)).abs().max())

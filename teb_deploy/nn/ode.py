"""The neural ODE decoder."""

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import hidden_layers, zero_linear

STEP = 0.05
"""The time between leads, as in appendix B.1."""


class OdeDecoder(nn.Module):
    """The latent sets h(0) of dh/dt = tanh(h)·W, and each lead is read from h at its time.

    That is a one-hidden-layer network's ODE, written in its hidden coordinates, where a stage of
    the solver is one product. Training and export share one solver: RK4, one step a lead.
    """

    def __init__(self, latent_size: int, width: int, horizon: int, outputs: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.initial = nn.Linear(latent_size, width)
        turn = torch.randn(width, width) / width**0.5
        self.field = nn.Parameter(2.5 * (turn - turn.T))  # rotations neither blow up nor die out
        self.body = hidden_layers(width, width)
        self.output = zero_linear(width, outputs // horizon, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, latent: Tensor) -> Tensor:
        state, path = self.initial(latent), []
        for _ in range(self.horizon):
            k1 = state.tanh()
            k2 = torch.addmm(state, k1, self.field, alpha=STEP / 2).tanh()
            k3 = torch.addmm(state, k2, self.field, alpha=STEP / 2).tanh()
            k4 = torch.addmm(state, k3, self.field, alpha=STEP).tanh()
            state = torch.addmm(state, k1 + 2 * (k2 + k3) + k4, self.field, alpha=STEP / 6)
            path.append(state)
        return self._read(torch.stack(path, 1))

    def by_dopri5(self, latent: Tensor) -> Tensor:
        """The reference, from torchdiffeq's adaptive solver, which cannot be exported."""
        from torchdiffeq import odeint

        field, start = self.field.double(), self.initial(latent).double()
        times = STEP * torch.arange(self.horizon + 1, dtype=torch.float64)
        path = odeint(lambda _, h: h.tanh() @ field, start, times, method="dopri5")
        return self._read(path[1:].transpose(0, 1).float())

    def _read(self, path: Tensor) -> Tensor:
        return self.output(self.body(path)).flatten(1) + self.bias

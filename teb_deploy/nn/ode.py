"""The neural ODE decoder."""

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import hidden_layers, zero_linear

STEP = 0.05
"""The time between leads, as in appendix B.1."""


def new_field(count: int, width: int) -> Tensor:
    """`count` random rotations, which neither blow up nor die out."""
    turn = torch.randn(count, width, width) / width**0.5
    return 2.5 * (turn - turn.mT)


def solve(state: Tensor, field: Tensor, horizon: int) -> Tensor:
    """The path of dh/dt = tanh(h)·field, with the leads next to last: RK4, one step a lead."""
    add_product = torch.addmm if field.ndim == 2 else torch.baddbmm
    path = []
    for _ in range(horizon):
        k1 = state.tanh()
        k2 = add_product(state, k1, field, alpha=STEP / 2).tanh()
        k3 = add_product(state, k2, field, alpha=STEP / 2).tanh()
        k4 = add_product(state, k3, field, alpha=STEP).tanh()
        state = add_product(state, k1 + 2 * (k2 + k3) + k4, field, alpha=STEP / 6)
        path.append(state)
    return torch.stack(path, -2)


class OdeDecoder(nn.Module):
    """The latent sets h(0) of dh/dt = tanh(h)·W, and each lead is read from h at its time.

    That is a one-hidden-layer network's ODE, written in its hidden coordinates, where a stage of
    the solver is one product. Training and export share that solver.
    """

    def __init__(self, latent_size: int, width: int, horizon: int, outputs: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.initial = nn.Linear(latent_size, width)
        self.field = nn.Parameter(new_field(1, width)[0])
        self.body = hidden_layers(width, width)
        self.output = zero_linear(width, outputs // horizon, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, latent: Tensor) -> Tensor:
        return self._read(solve(self.initial(latent), self.field, self.horizon))

    def by_dopri5(self, latent: Tensor) -> Tensor:
        """The reference, from torchdiffeq's adaptive solver, which cannot be exported."""
        from torchdiffeq import odeint

        field, start = self.field.double(), self.initial(latent).double()
        times = STEP * torch.arange(self.horizon + 1, dtype=torch.float64)
        path = odeint(lambda _, h: h.tanh() @ field, start, times, method="dopri5")
        return self._read(path[1:].transpose(0, 1).float())

    def _read(self, path: Tensor) -> Tensor:
        return self.output(self.body(path)).flatten(1) + self.bias

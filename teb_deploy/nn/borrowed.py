"""Any frozen PyTorch forecaster or encoder as a prior (Theorem 2)."""

import copy
import hashlib
import math

import torch
from torch import Tensor, nn

from teb_deploy.errors import TebError
from teb_deploy.nn.encoders import Columns
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.prior import Adviser
from teb_deploy.schema import Schema

MAX_FEATURES = 2048


class Borrowed(Adviser):
    """A frozen copy of a module that maps a window, (batch, history, columns), to

    - a forecast, (batch, at least `horizon` steps, targets), in the target's units, or
    - features, (batch, any number), or
    - both, as a pair in that order.

    The window holds the targets and then the given columns, in the data's units. It is cast to
    `module.input_dtype` where there is one, and otherwise to the type of the module's weights.
    """

    def __init__(self, module: nn.Module, schema: Schema) -> None:
        super().__init__()
        self.module, self.schema = freeze(copy.deepcopy(module).cpu()), schema
        weights = next((p.dtype for p in module.parameters()), torch.float64)
        self.dtype = getattr(module, "input_dtype", weights)
        self.forecasts = self._check(Columns(schema.without_source().signals).width)

    def advise(self, window: Tensor) -> Tensor:
        parts = self._ask(window.unflatten(1, (self.schema.history, -1)))
        flat = [p[:, : self.schema.horizon].flatten(1) if p.ndim == 3 else p for p in parts]
        return torch.cat([part.double() for part in flat], 1)

    def predict(self, window: Tensor) -> Tensor | None:
        outputs = math.prod(self.schema.forecast_shape)
        return self.advise(window)[:, :outputs] if self.forecasts else None

    def _ask(self, window: Tensor) -> tuple[Tensor, ...]:
        answer = self.module(window.to(self.dtype))
        return answer if isinstance(answer, tuple) else (answer,)

    @torch.no_grad()
    def _check(self, columns: int) -> bool:
        """Try the module once. Returns whether it forecasts."""
        shape = (self.schema.history, columns)
        horizon, targets = self.schema.forecast_shape
        try:
            parts = self._ask(torch.linspace(1, 2, 3 * math.prod(shape)).reshape(3, *shape))
        except TebError:
            raise
        except Exception as error:  # whatever the user's own code raises
            raise TebError(
                f"The prior does not take this data's windows, (batch, {shape[0]}, {columns}): "
                f"{str(error).partition(chr(10))[0]}"
            ) from error
        found = [tuple(p.shape) if isinstance(p, Tensor) else type(p).__name__ for p in parts]
        match found:
            case [(3, int(size))] if size <= MAX_FEATURES:
                return False
            case [(3, int(steps), int(size))] if steps >= horizon and size == targets:
                return True
            case [(3, int(steps), int(size)), (3, int(features))] if (
                steps >= horizon and size == targets and features <= MAX_FEATURES
            ):
                return True
        raise TebError(
            f"A prior returns a forecast (batch, {horizon}, {targets}), features (batch, at most "
            f"{MAX_FEATURES}), or both. For a batch of 3, this one gave {found}."
        )


class Remembering(Adviser):
    """Asks a large frozen model about each window once, however often training draws it."""

    def __init__(self, adviser: Adviser) -> None:
        super().__init__()
        self.adviser, self.forecasts = adviser, adviser.forecasts
        self.answers: dict[bytes, Tensor] = {}

    @torch.no_grad()
    def advise(self, window: Tensor) -> Tensor:
        keys = [hashlib.sha1(row).digest() for row in window.contiguous().cpu().numpy()]
        if len(self.answers) > 200_000:
            self.answers.clear()
        if new := {key: i for i, key in enumerate(keys) if key not in self.answers}:
            advice = self.adviser.advise(window[list(new.values())]).cpu()
            if not advice.isfinite().all():
                raise TebError("The prior gave NaN or infinity for a window of this data.")
            self.answers.update(zip(new, advice, strict=True))
        return torch.stack([self.answers[key] for key in keys]).to(window.device)

    def predict(self, window: Tensor) -> Tensor | None:
        return self.adviser.predict(window)


def weights_digest(module: nn.Module) -> str:
    """Of every tensor's name, type, shape and bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}\n".encode())
        digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()}"

"""Any frozen PyTorch forecaster or encoder as a prior (Theorem 2)."""

import copy
import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.errors import TebError, option
from teb_deploy.nn.advice import Advice, Adviser
from teb_deploy.nn.encoders import Inputs, OneHotColumns
from teb_deploy.nn.layers import freeze
from teb_deploy.schema import Schema

MAX_FEATURES = 2048
_PROBES, _CHUNK = 5, 512
_MOST_REMEMBERED_BYTES, _BYTES_AN_ENTRY = 300e6, 150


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
        if (history := declared_history(module)) not in (None, schema.history):
            raise TebError(
                f"The prior does not fit this data: its history is {history}, and here it is "
                f"{schema.history}.",
                f"Leave out {option('history')}.",
            )
        with _blaming("The prior cannot be copied"):
            self.module, self.schema = freeze(_copy(module).cpu()), schema
        tensors = (*module.parameters(), *module.buffers())
        weights = next((t.dtype for t in tensors if t.is_floating_point()), torch.float64)
        self.dtype = getattr(module, "input_dtype", weights)
        self.columns = OneHotColumns(schema.without_source().signals)
        self._check()

    def train(self, mode: bool = True) -> Self:
        """Training what stands on it must not wake its dropout, or move its statistics."""
        return super().train(False)

    def advise(self, inputs: Inputs) -> Advice:
        return Advice(self._numbers(self.columns(inputs).flatten(1)))

    def _numbers(self, window: Tensor) -> Tensor:
        """The forecast and the features, side by side."""
        parts = self._ask(window)
        flat = [p[:, : self.schema.horizon].flatten(1) if p.ndim == 3 else p for p in parts]
        return torch.cat([part.double() for part in flat], 1)

    def _ask(self, window: Tensor) -> tuple[Tensor, ...]:
        steps = window.unflatten(1, (self.schema.history, -1))
        answer = self.module(steps.to(self.dtype, copy=True))  # it may work in place
        return tuple(answer) if isinstance(answer, tuple | list) else (answer,)

    @torch.no_grad()
    def _check(self) -> None:
        """Try the module on made-up windows, and learn whether it forecasts."""
        shape = (self.schema.history, self.schema.without_source().width)
        probes = torch.as_tensor(
            np.random.default_rng(0).uniform(1, 2, (_PROBES, math.prod(shape)))
        )
        unfit = f"The prior does not take this data's windows, (batch, {shape[0]}, {shape[1]})"
        with _blaming(unfit, "Check the columns, and set `history` on the module."):
            together = self._ask(probes)
            forecasts = _is_forecast(together, *self.schema.forecast_shape)
            self.outputs = math.prod(self.schema.forecast_shape) if forecasts else 0
            alone = self._ask(probes[-1:])
            # Mixing the windows of a batch would show it the future, in training but not in use.
            if not all(_agree(a[-1:], b) for a, b in zip(together, alone, strict=True)):
                raise TebError(
                    "The prior gave two answers for one window, alone and in a batch. It must keep "
                    "no state, draw nothing at random and not mix a batch (set batch_first=True)."
                )


class Remembering(Borrowed):
    """Asks the module about each window once, however often training draws it."""

    def __init__(self, module: nn.Module, schema: Schema) -> None:
        super().__init__(module, schema)
        self.answers: dict[bytes, bytes] = {}

    @torch.no_grad()
    def _numbers(self, window: Tensor) -> Tensor:
        return torch.cat([self._recall(part) for part in window.split(_CHUNK)])

    def _recall(self, window: Tensor) -> Tensor:
        keys = [hashlib.sha1(row).digest() for row in window.contiguous().cpu().numpy()]
        if new := {key: i for i, key in enumerate(keys) if key not in self.answers}:
            with _blaming("The prior failed on a window of this data"):
                advice = super()._numbers(window[list(new.values())]).cpu().numpy()
            if not np.isfinite(advice).all():
                raise TebError(
                    "The prior gave NaN or infinity for a window of this data.",
                    "Check how it treats flat windows, zeros and large values.",
                )
            self.answers.update(zip(new, map(np.ndarray.tobytes, advice), strict=True))
        rows = [self.answers[key] for key in keys]
        if len(self.answers) * (len(rows[0]) + _BYTES_AN_ENTRY) > _MOST_REMEMBERED_BYTES:
            self.answers.clear()
        joined = torch.frombuffer(bytearray().join(rows), dtype=torch.float64)
        return joined.view(len(rows), -1).to(window.device)


def declared_history(module: nn.Module) -> int | None:
    """The steps that a module says it needs. Some keep a log of their training by that name."""
    history = getattr(module, "history", None)
    return int(history) if isinstance(history, Integral) else None


def weights_digest(module: nn.Module) -> str:
    """Of every tensor's name, type, shape and bytes."""
    digest = hashlib.sha256()
    with _blaming("The prior's weights cannot be read"):
        for name, tensor in sorted(module.state_dict().items()):
            if isinstance(tensor, Tensor):
                digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}\n".encode())
                digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()}"


def _copy(module: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses computed tensors, such as those that `weight_norm` leaves."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = (value for value in held if isinstance(value, Tensor) and not value.is_leaf)
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})


def _is_forecast(answer: tuple[Tensor, ...], horizon: int, targets: int) -> bool:
    """Whether an answer starts with a forecast. One that breaks the protocol is refused."""
    found = [tuple(p.shape) if isinstance(p, Tensor) else type(p).__name__ for p in answer]

    def forecast(shape: object) -> bool:
        match shape:
            case (batch, int(steps), size):
                return (batch, size) == (_PROBES, targets) and steps >= horizon
        return False

    def features(shape: object) -> bool:
        match shape:
            case (batch, int(size)):
                return bool(batch == _PROBES) and 1 <= size <= MAX_FEATURES
        return False

    for form in ([forecast], [features], [forecast, features]):
        if len(form) == len(found) and all(fits(s) for fits, s in zip(form, found, strict=True)):
            return form[0] is forecast
    raise TebError(
        f"A prior returns a forecast (batch, {horizon}, {targets}), features (batch, at most "
        f"{MAX_FEATURES}), or both.",
        f"For a batch of {_PROBES}, this one gave {' and '.join(map(str, found)) or 'nothing'}.",
    )


def _agree(first: Tensor, second: Tensor) -> bool:
    """To within what a change of batch size does to rounding."""
    first, second = first.double().nan_to_num(), second.double().nan_to_num()
    gap = (first - second).abs().max()
    return first.shape == second.shape and bool(gap <= 1e-4 * first.abs().max() + 1e-6)


@contextmanager
def _blaming(cause: str, remedy: str = "") -> Iterator[None]:
    """Report whatever the user's own code raises."""
    try:
        yield
    except TebError:
        raise
    except Exception as error:
        detail = str(error).partition("\n")[0] or type(error).__name__
        raise TebError(f"{cause}: {detail.rstrip('.')}.", remedy) from error

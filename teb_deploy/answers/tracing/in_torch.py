"""Formulas on torch's tensors, with their gradients: for training, and for TorchScript."""

from collections.abc import Callable
from operator import add, mul, sub, truediv
from typing import Any

import numpy as np
import torch
from torch import Tensor

from teb_deploy.answers.tracing.operand import Operand
from teb_deploy.data.recording import Array

_TORCH_TYPES = {np.dtype(name): getattr(torch, name) for name in ("bool", "float32", "float64")}
_NUMPY_TYPES = {of_torch: of_numpy for of_numpy, of_torch in _TORCH_TYPES.items()}


def _gathered(tensor: Tensor, places: Tensor, axis: int) -> Tensor:
    """Plain indexing would read a lone place back from a GPU, which a captured graph cannot."""
    taken = tensor.index_select(axis, places.flatten())
    return taken.unflatten(axis, [*map(int, places.shape)]) if places.ndim else taken.squeeze(axis)


_ON_TENSORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Pow": torch.pow,
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Neg": torch.neg,
    "Abs": torch.abs,
    "Sqrt": torch.sqrt,
    "Exp": torch.exp,
    "Log": torch.log,
    "Sin": torch.sin,
    "Round": torch.round,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Not": torch.logical_not,
    "Where": torch.where,
    "Cast": lambda tensor, to: tensor.to(_TORCH_TYPES[to]),
    "Transpose": lambda tensor, perm: tensor.permute(perm),
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Gather": _gathered,
}
_WITH_SETTINGS: dict[str, Callable[..., Any]] = {
    "Clip": torch.clamp,
    "Reshape": torch.reshape,
    "Unsqueeze": lambda tensor, axes: tensor.unsqueeze(*axes),
    "Slice": lambda tensor, start, stop, axes, step: tensor[
        (*[slice(None)] * axes[0], slice(*start, *stop, *step))
    ],
    "Split": lambda tensor, sizes, axis: tensor.split(sizes, axis),
    "TopK": lambda tensor, count, axis, largest: tensor.sort(axis, bool(largest))[:1],
    "CumSum": torch.cumsum,
    "ReduceSum": lambda tensor, axes, keepdims: tensor.sum(axes, bool(keepdims)),
    "ReduceProd": lambda tensor, axes, keepdims: tensor.prod(*axes, bool(keepdims)),
    "ReduceMax": lambda tensor, axes, keepdims: tensor.amax(axes, bool(keepdims)),
    "ReduceMin": lambda tensor, axes, keepdims: tensor.amin(axes, bool(keepdims)),
}
"""Their later operands are axes, lengths and bounds, which torch takes as Python's own values."""
_USUAL: dict[np.ufunc, Callable[..., Any]] = {
    np.add: add,
    np.subtract: sub,
    np.multiply: mul,
    np.divide: truediv,
    np.sqrt: torch.sqrt,
    np.exp: torch.exp,
    np.log: torch.log,
    np.sin: torch.sin,
}
"""In float64 and with Python's own numbers, torch does these just as NumPy does."""
_BOUNDS: dict[str, Callable[..., Any]] = {"Max": torch.clamp_min, "Min": torch.clamp_max}
"""With a number for a bound, these have quicker gradients than `maximum` and `minimum`."""


class InTorch(Operand):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """A tracer would freeze the batch's length, so a formula may use only the others."""
        return tuple(-1 if isinstance(n, torch.SymInt) else int(n) for n in self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return _NUMPY_TYPES[self.tensor.dtype]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> Any:
        """Training makes many small calls, so the usual ones skip the matching of types."""
        if ufunc in _USUAL and method == "__call__":
            operands = [each.tensor if isinstance(each, InTorch) else each for each in inputs]
            if all(map(_needs_no_cast, operands)):
                return InTorch(_USUAL[ufunc](*operands))
        return super().__array_ufunc__(ufunc, method, *inputs)

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Any:
        if operator in _WITH_SETTINGS:
            first, *settings = operands
            lists = (setting.tolist() for setting in settings)
            result = _WITH_SETTINGS[operator](first.tensor, *lists, **attributes)
        elif operator in _BOUNDS and _is_number(operands[1]):
            result = _BOUNDS[operator](operands[0].tensor, operands[1].item())
        else:
            result = _ON_TENSORS[operator](*map(self._as_tensor, operands), **attributes)
        return InTorch(result) if isinstance(result, Tensor) else [*map(InTorch, result)]

    def _as_tensor(self, operand: "InTorch | Array") -> Tensor:
        if isinstance(operand, InTorch):
            return operand.tensor
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            # A file that named a device could not be loaded onto another.
            return torch.from_numpy(operand.copy())
        return torch.tensor(operand, device=self.tensor.device)


def _is_number(operand: "InTorch | Array") -> bool:
    return isinstance(operand, np.ndarray) and operand.ndim == 0


def _needs_no_cast(operand: Any) -> bool:
    return type(operand) in (int, float) or getattr(operand, "dtype", None) is torch.float64

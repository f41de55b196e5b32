"""Small building blocks."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)

UNBOUNDED = 1e30
"""A bound that never binds. Infinity would do, but not every exporter can write it."""


def hidden_layers(*sizes: int) -> nn.Sequential:
    """Linear layers between the given sizes, each followed by a ReLU."""
    return nn.Sequential(*(m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.ReLU())))


def zero_linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """A layer that adds nothing until it is trained."""
    layer = nn.Linear(inputs, outputs, bias=bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def constant(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor that moves with its module and is not stored, since the architecture implies it."""
    return nn.Buffer(torch.as_tensor(values, dtype=dtype), persistent=False)


def freeze(module: M) -> M:
    """Stop gradients, and updates of normalisation statistics."""
    return module.requires_grad_(False).eval()


def map_tensors(function: Callable[..., object], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching tensors in nested dicts and named tuples of one shape."""
    if isinstance(first, Tensor):
        return function(first, *others)
    if isinstance(first, dict):
        return {k: map_tensors(function, first[k], *(other[k] for other in others)) for k in first}
    if isinstance(first, tuple):
        fields = zip(first, *others, strict=True)
        return type(first)(*(map_tensors(function, *field) for field in fields))
    return first


def tensors_in(nested: Any) -> list[Tensor]:
    """In the order in which `map_tensors` visits them."""
    found: list[Tensor] = []
    map_tensors(found.append, nested)
    return found

"""Linear algebra that is done once, at export, instead of at every step.

An `Affine` stands for a (batch, size) tensor that is a constant affine function of some real ones.
Selecting, scaling, adding, joining and linear layers only change its coefficients. However long
the chain, `value` then costs the graph one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from teb_deploy.data.recording import Array


@dataclass(frozen=True)
class Affine:
    terms: dict[int, tuple[Tensor, Array]]
    """Each real tensor with its matrix, by the tensor's `id`."""
    bias: Array

    @classmethod
    def of(cls, tensor: Tensor) -> "Affine":
        size = int(tensor.shape[1])
        return cls({id(tensor): (tensor, np.eye(size))}, np.zeros(size))

    def __len__(self) -> int:
        return len(self.bias)

    def __matmul__(self, matrix: Array) -> "Affine":
        terms = {key: (tensor, weight @ matrix) for key, (tensor, weight) in self.terms.items()}
        return Affine(terms, self.bias @ matrix)

    def __getitem__(self, columns: Any) -> "Affine":
        return self @ np.eye(len(self))[:, columns].reshape(len(self), -1)

    def __mul__(self, factor: Array | float) -> "Affine":
        return self @ (np.eye(len(self)) * factor)

    def __add__(self, other: "Affine | Array | float") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.terms, self.bias + other)
        terms = dict(self.terms)
        for key, (tensor, weight) in other.terms.items():
            terms[key] = (tensor, weight + terms[key][1] if key in terms else weight)
        return Affine(terms, self.bias + other.bias)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1

    def sums(self, size: int) -> "Affine":
        """Of each `size` neighbouring columns."""
        return self @ np.eye(len(self) // size).repeat(size, axis=0)

    def repeat(self, times: int) -> "Affine":
        """Each column, so many times in a row."""
        return self[np.arange(len(self)).repeat(times)]

    def value(self) -> Tensor:
        """The real tensor. Terms in float32 are summed first, and then added to any in float64."""
        used = [term for term in self.terms.values() if term[1].any()] or [*self.terms.values()]
        total = None
        for dtype in (torch.float32, torch.float64):
            if terms := [term for term in used if term[0].dtype == dtype]:
                last = dtype == torch.float64 or len(terms) == len(used)
                product = _product(terms, self.bias * last)
                total = product if total is None else total.double() + product
        assert total is not None
        return total


def join(*parts: Affine) -> Affine:
    """Side by side."""
    places = np.split(np.eye(sum(map(len, parts))), np.cumsum([*map(len, parts)])[:-1])
    first, *others = (part @ place for part, place in zip(parts, places, strict=True))
    return sum(others, first)


def values(*parts: Affine) -> Sequence[Tensor]:
    """Several real tensors from one product."""
    return join(*parts).value().split([*map(len, parts)], 1)


def _product(terms: list[tuple[Tensor, Array]], bias: Array) -> Tensor:
    tensors, weights = zip(*terms, strict=True)
    inputs = torch.cat(tensors, 1) if len(tensors) > 1 else tensors[0]
    weight, offset = (torch.tensor(a, dtype=inputs.dtype) for a in (np.vstack(weights), bias))
    return torch.addmm(offset, inputs, weight)

"""NumPy's operations in terms of ONNX's operators, as far as the formulas use them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from teb_deploy.data.recording import Array

_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.sin: "Sin",
    np.rint: "Round",
    np.equal: "Equal",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}
"""ONNX Runtime has each of these in float64, on a CPU and on a GPU. `&`, `|` and `~` take flags.
Hosts disagree on what `maximum` and `minimum` make of a NaN, so a formula must not rely on that."""


class Operand(NDArrayOperatorsMixin, ABC):
    """An array whose operations a subclass carries out, one ONNX operator at a time."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def ndim(self) -> int: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def apply(self, operator: str, *operands: "Operand | Array", **attributes: Any) -> Any:
        """The operator's result. Operands that are NumPy's own arrays are constants."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> Any:
        """`out` is ignored, so that `a += b` makes a new array."""
        if method != "__call__" or ufunc not in _OPERATORS:
            return NotImplemented
        return self.apply(_OPERATORS[ufunc], *_of_one_type(inputs))

    def __array_function__(
        self, function: Any, types: Any, arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        if function not in _FUNCTIONS:
            return NotImplemented
        return _FUNCTIONS[function](self, *arguments, **keywords)

    def __bool__(self) -> bool:
        raise TypeError("A formula that is traced must not branch on its values.")

    def __getitem__(self, index: Any) -> Any:
        """Takes slices, numbers, None, an ellipsis, and at most one constant array of places."""
        parts = list(index) if isinstance(index, tuple) else [index]
        unnamed_axes = self.ndim - sum(part is not None and part is not ... for part in parts)
        result, axis = self, 0
        for part in parts:
            if part is ...:
                axis += unnamed_axes
            elif part is None:
                result, axis = self.apply("Unsqueeze", result, np.array([axis])), axis + 1
            elif isinstance(part, slice):
                result, axis = result._sliced(part, axis), axis + 1
            else:
                places = np.asarray(np.asarray(part, np.int64) % result.shape[axis])
                result, axis = self.apply("Gather", result, places, axis=axis), axis + places.ndim
        return result

    def astype(self, dtype: Any) -> Any:
        return self if self.dtype == dtype else self.apply("Cast", self, to=np.dtype(dtype))

    def reshape(self, *shape: int) -> Any:
        return self.apply("Reshape", self, np.array(shape, np.int64))

    def transpose(self, *axes: int) -> Any:
        return self.apply("Transpose", self, perm=axes)

    def clip(self: Any, min: Any = None, max: Any = None) -> Any:
        if isinstance(min, int | float) and isinstance(max, int | float):
            return self.apply("Clip", *_of_one_type([self, min, max]))
        raised = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def sum(self, axis: int, keepdims: bool = False) -> Any:
        return self._reduced("ReduceSum", axis, keepdims)

    def cumsum(self, axis: int) -> Any:
        return self.apply("CumSum", self, np.array(axis % self.ndim))

    def prod(self, axis: int, keepdims: bool = False) -> Any:
        return self._reduced("ReduceProd", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> Any:
        return self._reduced("ReduceMax", axis, keepdims)

    def min(self, axis: int, keepdims: bool = False) -> Any:
        return self._reduced("ReduceMin", axis, keepdims)

    def any(self, axis: int, keepdims: bool = False) -> Any:
        if keepdims and self.shape[axis] == 1:
            return self
        return self.max(axis, keepdims) > 0

    def _reduced(self, operator: str, axis: int, keepdims: bool) -> Any:
        """Flags count as the numbers 0 and 1."""
        numbers = self.astype(float) if self.dtype == bool else self
        return self.apply(operator, numbers, np.array([axis % self.ndim]), keepdims=int(keepdims))

    def _sliced(self, part: slice, axis: int) -> Any:
        if part == slice(None):
            return self
        length = self.shape[axis]
        start, stop, step = part.indices(length)
        if (start, stop, step) == (0, length, 1):
            return self
        return self.apply("Slice", self, *(np.array([each]) for each in (start, stop, axis, step)))


def _of_one_type(values: Sequence[Any]) -> list[Any]:
    """By NumPy's rules, under which Python's own numbers take the type of the arrays."""
    dtype = np.result_type(*(each.dtype if isinstance(each, Operand) else each for each in values))
    return [
        each.astype(dtype) if isinstance(each, Operand) else np.asarray(each, dtype)
        for each in values
    ]


def _where(self: Operand, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """ONNX Runtime chooses only among numbers, so use `&` and `|` for flags."""
    flags = condition if isinstance(condition, Operand) else np.asarray(condition, bool)
    return self.apply("Where", flags, *_of_one_type([chosen, otherwise]))


def _concatenate(self: Operand, parts: Sequence[Any], axis: int = 0) -> Any:
    if len(parts) == 1:
        return self
    return self.apply("Concat", *_of_one_type(parts), axis=axis % self.ndim)


def _split(self: Operand, whole: Any, cuts: int | Sequence[int], axis: int = 0) -> list[Any]:
    length = self.shape[axis]
    sizes = [length // cuts] * cuts if isinstance(cuts, int) else np.diff([0, *cuts, length])
    if len(sizes) == 1:
        return [self]
    return list(self.apply("Split", self, np.asarray(sizes, np.int64), axis=axis % self.ndim))


def _sort(self: Operand, whole: Any, axis: int = -1) -> Any:
    """There must be no NaN among the values."""
    count = np.array([self.shape[axis]])
    return self.apply("TopK", self, count, axis=axis % self.ndim, largest=0)[0]


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.concatenate: _concatenate,
    np.split: _split,
    np.sort: _sort,
}

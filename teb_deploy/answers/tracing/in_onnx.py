"""Formulas on the values of an ONNX graph, to which each operation adds a node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from teb_deploy.answers.tracing.operand import Operand
from teb_deploy.data.recording import Array

BATCH = "batch"
"""The name of the first axis of a graph's inputs and outputs."""

ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Max", "Min"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("And", "Or", "Where"),
)
"""The operators that broadcast their operands."""


class Builder:
    """Adds nodes to the end of a model's graph. Equal constants and equal nodes are added once."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.graph = model, model.graph
        self._opset = next(entry.version for entry in model.opset_import if entry.domain == "")
        taken = {name for node in self.graph.node for name in node.output}
        taken |= {tensor.name for tensor in self.graph.initializer}
        self._names = (name for n in count() if (name := f"answers_{n}") not in taken)
        self._constants: dict[tuple[Any, ...], str] = {}
        self._results: dict[tuple[Any, ...], list[InOnnx]] = {}

    def value(self, name: str, shape: Sequence[int], dtype: Any) -> Any:
        """One that the graph has already. `shape` is without its first axis, the batch's."""
        return InOnnx(self, name, declared(name, (BATCH, *shape), dtype).type)

    def name(self, value: Any, name: str) -> None:
        """Have `value` go by this name too. ONNX Runtime drops the node that this takes."""
        if value.name != name:
            self.graph.node.append(helper.make_node("Identity", [value.name], [name]))

    def apply(self, operator: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        if operator in ELEMENTWISE:
            # ONNX Runtime broadcasts a constant with fewer axes along a short last one very slowly.
            ndim = max(each.ndim for each in operands)
            operands = [e if isinstance(e, InOnnx) else np.array(e, ndmin=ndim) for e in operands]
        inputs = [
            each.name if isinstance(each, InOnnx) else self._constant(each) for each in operands
        ]
        key = operator, *inputs, *attributes.items()
        if key not in self._results:
            self._results[key] = self._node(operator, inputs, operands, attributes)
        results = self._results[key]
        return results if operator in ("Split", "TopK") else results[0]

    def call(self, other: onnx.ModelProto, *arguments: Any) -> list[Any]:
        """Copy another graph into this one, with `arguments` as its inputs. Gives its outputs."""
        names = {v.name: each.name for v, each in zip(other.graph.input, arguments, strict=True)}
        names[""] = ""  # This stands for an optional operand that is left out.
        # The two graphs may hold the same networks, whose weights are then stored once.
        self._constants |= {
            _identity(numpy_helper.to_array(tensor)): tensor.name
            for tensor in self.graph.initializer
        }
        for tensor in other.graph.initializer:
            names[tensor.name] = self._constant(numpy_helper.to_array(tensor))
        for node in other.graph.node:
            names |= {name: next(self._names) for name in node.output if name}
            inputs, outputs = ([names[name] for name in side] for side in (node.input, node.output))
            self.graph.node.append(helper.make_node(node.op_type, inputs, outputs))
            self.graph.node[-1].attribute.extend(node.attribute)
        return [InOnnx(self, names[value.name], value.type) for value in other.graph.output]

    def _node(
        self, operator: str, inputs: list[str], operands: Sequence[Any], attributes: dict[str, Any]
    ) -> list["InOnnx"]:
        if operator == "Cast":
            attributes = {"to": helper.np_dtype_to_tensor_dtype(attributes["to"])}
        results = len(operands[1]) if operator == "Split" else 2 if operator == "TopK" else 1
        outputs = [next(self._names) for _ in range(results)]
        node = helper.make_node(operator, inputs, outputs, **attributes)
        types = self._inferred(node, dict(zip(inputs, operands, strict=True)))
        self.graph.node.append(node)
        return [InOnnx(self, name, types[name]) for name in outputs]

    def _inferred(self, node: onnx.NodeProto, operands: Mapping[str, Any]) -> Any:
        """The types and shapes of a node's results, by name."""
        types, constants = {}, {}
        for name, each in operands.items():
            if isinstance(each, InOnnx):
                types[name] = each.type
            else:
                types[name] = declared(name, each.shape, each.dtype).type
                constants[name] = numpy_helper.from_array(each)
        # Older releases of ONNX infer nothing for `LessOrEqual`, which is shaped as `Less` is.
        schema = onnx.defs.get_schema(node.op_type.removesuffix("OrEqual"), self._opset)
        return onnx.shape_inference.infer_node_outputs(schema, node, types, constants)

    def _constant(self, values: Array) -> str:
        key = _identity(values)
        if key not in self._constants:
            name = self._constants[key] = next(self._names)
            self.graph.initializer.append(numpy_helper.from_array(values, name))
        return self._constants[key]


def _identity(values: Array) -> tuple[Any, ...]:
    """Equal for constants that can stand for each other."""
    return values.dtype, values.shape, values.tobytes()


@dataclass(eq=False)
class InOnnx(Operand):
    builder: Builder
    name: str
    type: onnx.TypeProto

    @property
    def shape(self) -> tuple[int, ...]:
        axes = self.type.tensor_type.shape.dim
        return tuple(axis.dim_value if axis.HasField("dim_value") else -1 for axis in axes)

    @property
    def ndim(self) -> int:
        return len(self.type.tensor_type.shape.dim)

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.type.tensor_type.elem_type)

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Any:
        return self.builder.apply(operator, operands, attributes)


def declared(name: str, shape: Sequence[int | str], dtype: Any) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)

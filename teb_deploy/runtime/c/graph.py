"""One stream's graph, rebuilt from nothing but its numbers and its wiring.

The C generator copies names, attributes and metadata into its output. So it never sees the file:
it gets a new graph in which every name is ours, and every word comes from a list in this module.
"""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from teb_deploy.answers.tracing.in_onnx import declared
from teb_deploy.data.recording import Array
from teb_deploy.runtime.backends.onnx import save_for_one_stream
from teb_deploy.runtime.backends.onnx_file import needed_nodes
from teb_deploy.runtime.ports import Port, Ports

_OPERATORS = """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool
BatchNormalization Cast Ceil Clip Concat Conv Cos Cosh CumSum Div Elu Equal Erf Exp Expand Flatten
Floor Gather GatherND Gelu Gemm GlobalAveragePool Greater GreaterOrEqual Identity IsInf IsNaN
LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LSTM MatMul Max MaxPool Min Mod Mul Neg
Not Or Pad Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin
ReduceProd ReduceSum ReduceSumSquare Relu Reshape Round Sigmoid Sign Sin Sinh Slice Softmax Softplus
Softsign Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Unsqueeze Where Xor"""
"""Those that compute on numbers of fixed shapes, with no control flow."""
_INDEXING = ("CumSum", "GatherND", "Pad", "Slice", "TopK")
"""Of those, the ones whose later operands are positions or counts, and so must be constant."""
_WORDS = "NOTSET VALID constant edge reflect forward none tanh Sigmoid Tanh"
"""The text that attributes may hold."""
_NUMBERS = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)
_DTYPES = ("bool", "int32", "int64", "float32", "float64")
SIDE_BY_SIDE = range(8, 257)
"""How many sums are worked out together. Fewer fill no vector, and more overflow the registers."""


class Untranslatable(Exception):
    """Why a graph cannot become C."""


def for_one_stream(content: bytes, ports: Ports) -> onnx.ModelProto:
    """The step in `content` for a batch of one, with the shape of every tensor worked out."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "one.onnx")
        save_for_one_stream(content, file)
        original = onnx.load(file, load_external_data=False)
    model = _with_shapes(_rebuilt(original, ports))
    _bound_lookups(model.graph)
    _lay_out_weights(model.graph)
    _drop_unused_constants(model.graph)
    return _with_shapes(model)


def tensors(graph: onnx.GraphProto) -> dict[str, Port]:
    """The shape and type of every named value."""
    found = {tensor.name: (tensor.dims, tensor.data_type) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        form = value.type.tensor_type
        if not all(axis.HasField("dim_value") for axis in form.shape.dim):
            raise Untranslatable("the size of one of its tensors depends on the data")
        found[value.name] = [axis.dim_value for axis in form.shape.dim], form.elem_type
    return {
        name: Port(tuple(shape), helper.tensor_dtype_to_np_dtype(kind).name)
        for name, (shape, kind) in found.items()
    }


def _rebuilt(original: onnx.ModelProto, ports: Ports) -> onnx.ModelProto:
    opset = next(entry.version for entry in original.opset_import if entry.domain == "")
    # Each of the file's names is given one of ours, v1, v2, …, when it is first looked up.
    names: dict[str, str] = defaultdict(lambda: f"v{len(names)}")
    names[""] = ""  # an optional argument that is left out
    inputs, outputs = (
        [declared(names[name], (1, *port.shape), port.dtype) for name, port in side.items()]
        for side in (ports.graph_inputs, ports.graph_outputs)
    )
    nodes = [
        helper.make_node(
            _operator(node),
            [names[name] for name in node.input],
            [names[name] for name in node.output],
            **_attributes(node, opset),
        )
        for node in needed_nodes(original.graph, ports.graph_inputs, ports.graph_outputs)
    ]
    constants = [
        numpy_helper.from_array(_numbers(tensor), names[tensor.name])
        for tensor in original.graph.initializer
        if tensor.name in names
    ]
    graph = helper.make_graph(nodes, "step", inputs, outputs, constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def _operator(node: onnx.NodeProto) -> str:
    if node.domain not in ("", "ai.onnx") or node.op_type not in _OPERATORS.split():
        raise Untranslatable(f"it uses the operator {node.op_type[:40]!r}")
    return node.op_type


def _attributes(node: onnx.NodeProto, opset: int) -> dict[str, Any]:
    standard = onnx.defs.get_schema(node.op_type, opset).attributes
    kept = {}
    for attribute in node.attribute:
        if attribute.name not in standard or not _holds_numbers_or_known_words(attribute):
            raise Untranslatable(
                f"its {node.op_type} has an unusual attribute, {attribute.name[:40]!r}"
            )
        kept[attribute.name] = helper.get_attribute_value(attribute)
    return kept


def _holds_numbers_or_known_words(attribute: AttributeProto) -> bool:
    known = _WORDS.encode().split()
    if attribute.type == AttributeProto.STRING:
        return attribute.s in known
    if attribute.type == AttributeProto.STRINGS:
        return bool(attribute.strings) and all(word in known for word in attribute.strings)
    return attribute.type in _NUMBERS


def _numbers(tensor: onnx.TensorProto) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise Untranslatable("it keeps weights in another file")
    values = numpy_helper.to_array(tensor)
    if values.dtype.name not in _DTYPES:
        raise Untranslatable(f"it holds {values.dtype.name} values")
    return values


def _with_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Strict, so that a graph which disagrees with its ports cannot overrun their buffers."""
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise Untranslatable(f"its shapes do not fit together ({cause})") from error


def _bound_lookups(graph: onnx.GraphProto) -> None:
    """Clip each index that the data decides, since C would read past the end of the table."""
    forms, constants = tensors(graph), {tensor.name for tensor in graph.initializer}
    for position, node in reversed([*enumerate(graph.node)]):
        operands = node.input[1:]
        if node.op_type == "Gather" and operands[0] not in constants:
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            length, dtype = forms[node.input[0]].shape[axis], forms[operands[0]].dtype
            low, high, clipped = (f"{node.output[0]}_{end}" for end in ("low", "high", "index"))
            for name, bound in ((low, -length), (high, length - 1)):
                graph.initializer.append(numpy_helper.from_array(np.array(bound, dtype), name))
            node.input[1] = clipped
            graph.node.insert(
                position, helper.make_node("Clip", [operands[0], low, high], [clipped])
            )
        elif node.op_type in _INDEXING and {*operands} - constants - {""}:
            raise Untranslatable(f"the indices of its {node.op_type} depend on the data")


def _lay_out_weights(graph: onnx.GraphProto) -> None:
    """A layer vectorises along its outputs if they are side by side, or else along its inputs."""
    forms, constants = tensors(graph), {tensor.name: tensor for tensor in graph.initializer}
    turned = {}
    for node in graph.node:
        if node.op_type not in ("Gemm", "MatMul") or node.input[1] not in constants:
            continue
        options: dict[str, Any] = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if any(len(forms[name].shape) != 2 for name in node.input[:2]):
            continue
        by_output = int(forms[node.output[0]].shape[1] not in SIDE_BY_SIDE)
        if options.get("transB", 0) == by_output:
            continue
        name = f"{node.input[1]}_turned"
        turned[name] = numpy_helper.to_array(constants[node.input[1]]).T
        operands = [node.input[0], name, *node.input[2:]]
        options["transB"] = by_output
        node.CopyFrom(helper.make_node("Gemm", operands, node.output, **options))
    graph.initializer.extend(numpy_helper.from_array(turned[name], name) for name in turned)


def _drop_unused_constants(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in node.input}
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in used:
            del graph.initializer[position]

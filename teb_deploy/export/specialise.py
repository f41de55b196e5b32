"""A pass for graphs from the TorchScript tracer, which leaves arithmetic on shapes in them.

Only the batch's size may vary. So the graph is run at two sizes, and whatever does not depend on
the inputs' values, and is the same at both, is a constant.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from teb_deploy.data.recording import Array
from teb_deploy.runtime.backends.onnx import run_unoptimised
from teb_deploy.runtime.ports import Port

_BATCHES = (3, 5)


def specialise(model: onnx.ModelProto, inputs: Mapping[str, Port]) -> None:
    """Fold all that is constant, and give every value its shape."""
    graph = model.graph
    small, large = (_all_values(model, inputs, batch) for batch in _BATCHES)
    reads_values, constants, nodes = set(inputs), dict[str, Array](), []
    measured = dict[str, str]()
    for node in graph.node:
        if node.op_type != "Shape" and reads_values.intersection(node.input):
            reads_values.update(node.output)
        elif all(_is_same(small[name], large[name]) for name in node.output):
            constants |= {name: small[name] for name in node.output}
            continue
        if node.op_type == "Reshape" and node.input[0] in small:
            # One length follows the batch, and the operator can work that out itself.
            shapes = small[node.output[0]].shape, large[node.output[0]].shape
            shape = [one if one == other else -1 for one, other in zip(*shapes, strict=True)]
            if shape.count(-1) <= 1:
                node.input[1] = f"{node.output[0]}_shape"
                constants[node.input[1]] = np.array(shape, np.int64)
        if node.op_type == "Shape":
            measured[node.output[0]] = node.input[0]
        elif node.op_type == "Expand" and (like := measured.get(node.input[1])):
            nodes += _broadcast_to(like, node, small, large)
            continue
        nodes.append(node)

    outputs = {value.name for value in graph.output}
    declared = {name: _declared(name, small[name], large[name]) for name in small}
    made = (name for node in nodes for name in node.output if name not in outputs)
    folded = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph.CopyFrom(
        helper.make_graph(
            nodes,
            "step",
            graph.input,
            [declared[value.name] for value in graph.output],
            initializer=[*graph.initializer, *folded],
            value_info=[declared[name] for name in made],
        )
    )


def _broadcast_to(
    like: str, expand: onnx.NodeProto, *runs: dict[str, Array]
) -> list[onnx.NodeProto]:
    """`expand` without the shape of `like`, which a GPU would hand to the host at every step.

    A choice that always falls on the operand broadcasts it too. `runs` get the new node's values.
    """
    operand, never = expand.input[0], f"{expand.output[0]}_never"
    if runs[0][like].dtype.kind != "f":
        return [expand]
    for values in runs:
        values[never] = np.zeros(values[like].shape, bool)
    return [
        helper.make_node("Less", [like, like], [never]),
        helper.make_node("Where", [never, operand, operand], expand.output),
    ]


def _all_values(model: onnx.ModelProto, inputs: Mapping[str, Port], batch: int) -> dict[str, Array]:
    """Of every input and node, for a batch of zeros."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    zeros = {name: port.zeros(batch) for name, port in inputs.items()}
    return zeros | dict(
        zip(names, run_unoptimised(exposed.SerializeToString(), zeros), strict=True)
    )


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def _declared(name: str, small: Array, large: Array) -> onnx.ValueInfoProto:
    def length(at_small: int, at_large: int) -> int | str:
        if at_small == at_large:
            return at_small
        return "batch" if at_small == _BATCHES[0] else f"{at_small // _BATCHES[0]}*batch"

    shape = [length(*both) for both in zip(small.shape, large.shape, strict=True)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(small.dtype), shape)

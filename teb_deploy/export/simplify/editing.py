"""What the passes ask of a graph, and the few ways in which they change it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from teb_deploy.data.recording import Array

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")

Rules = Mapping[Callable[[ir.Node], bool], Sequence[str]]
"""Each rule, with the operators that it is for."""


class BatchLayout(NamedTuple):
    """The shape of a tensor that has the batch along one axis, and fixed lengths otherwise."""

    shape: tuple[int, ...]
    """For a batch of one."""
    batch_axis: int

    @property
    def runs(self) -> int:
        """How many separate stretches of memory a stream's numbers take."""
        return math.prod(self.shape[: self.batch_axis])


def layout_of(value: ir.Value) -> BatchLayout | None:
    return None if value.shape is None else _layout(tuple(map(str, value.shape)))


@cache
def _layout(lengths: tuple[str, ...]) -> BatchLayout | None:
    free = [axis for axis, length in enumerate(lengths) if not length.isdigit()]
    if len(free) != 1 or not re.fullmatch(r"(\d+\*)?batch", lengths[free[0]]) or "0" in lengths:
        return None
    return BatchLayout(tuple(int(each.rstrip("*batch") or 1) for each in lengths), free[0])


def operands(node: ir.Node) -> list[ir.Value]:
    """Those that are not left out."""
    return [value for value in node.inputs if value is not None]


def producer(value: ir.Value, *operators: str) -> ir.Node | None:
    """The node behind `value`, if it is one of the `operators`."""
    node = value.producer()
    return node if node is not None and node.op_type in operators else None


def is_private(value: ir.Value) -> bool:
    """Whether it is read only once, so that its reader may change or drop it."""
    return len(value.uses()) == 1 and not value.is_graph_output()


def private_producer(value: ir.Value, *operators: str) -> ir.Node | None:
    return producer(value, *operators) if is_private(value) else None


def axis_of(node: ir.Node) -> int:
    """Counted from the start, where the rank is known."""
    axis, shape = node.attributes.get_int("axis", 0), operands(node)[0].shape
    return axis if shape is None else axis % len(shape)


def have_one_shape(first: ir.Value, second: ir.Value) -> bool:
    """Two lengths that have neither a number nor a name compare equal, but may differ."""
    shape = first.shape
    return shape is not None and not shape.has_unknown_dim() and shape == second.shape


def is_real(value: ir.Value) -> bool:
    return value.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def constant(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_all(value: ir.Value, number: float) -> bool:
    values = constant(value)
    return values is not None and bool((values == number).all())


def new_constant(beside: ir.Node, values: Array) -> ir.Value:
    initializers, values = _graph(beside).initializers, np.array(values, order="C")
    names = (f"simplified_{number}" for number in count(len(initializers)))
    name = next(name for name in names if name not in initializers)
    tensor = ir.tensor(values, name=name)
    value = ir.val(name, tensor.dtype, values.shape, const_value=tensor)
    initializers.add(value)
    return value


def insert(
    before: ir.Node, operator: str, *inputs: ir.Value | Array, outputs: int = 1, **attributes: Any
) -> ir.Node:
    """A new node, whose arrays become constants."""
    values = [each if isinstance(each, ir.Value) else new_constant(before, each) for each in inputs]
    node = ir.node(operator, values, attributes, num_outputs=outputs)
    _graph(before).insert_before(before, node)
    return node


def rewrite(old: ir.Value, operator: str, *inputs: ir.Value | Array, **attributes: Any) -> bool:
    """Have `old` come from a new node. This is true, so that a rule can return it."""
    node = old.producer()
    assert node is not None
    hand_over(old, insert(node, operator, *inputs, **attributes).outputs[0])
    return True


def hand_over(old: ir.Value, new: ir.Value) -> None:
    """`new` takes the name, the shape and the readers of `old`."""
    new.name, new.type, new.shape, old.name = old.name, old.type, old.shape, new.name
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    _drop_if_unread(old)


def skip(old: ir.Value, same: ir.Value) -> bool:
    """Have the readers of `old` read `same`, if that has its shape and can take any name it has."""
    if not have_one_shape(old, same):
        return False
    if not old.is_graph_output():
        old.replace_all_uses_with(same)
        _drop_if_unread(old)
    elif same.producer() is None or same.is_graph_output():
        return False
    else:
        hand_over(old, same)
    return True


def set_inputs(node: ir.Node, inputs: Sequence[ir.Value]) -> None:
    before = operands(node)
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)
    for value in before:
        _drop_if_unread(value)


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _drop_if_unread(value: ir.Value) -> None:
    """This is done at once, since a dead node would keep its operands from being private."""
    pending = [value]
    while pending:
        node = pending.pop().producer()
        if node is not None and node.graph is not None and not any(map(is_read, node.outputs)):
            pending += operands(node)
            node.graph.remove(node, safe=True)


def _graph(node: ir.Node) -> ir.Graph:
    assert node.graph is not None
    return node.graph

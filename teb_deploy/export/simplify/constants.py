"""Rules that fold a constant factor or offset into the constants of the nodes around it.

Only constants are regrouped. Values that depend on the inputs meet in the same order as before,
so a difference of two large numbers stays as accurate as it was.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from teb_deploy.data.recording import Array
from teb_deploy.export.simplify.editing import (
    RESHAPES,
    Rules,
    constant,
    have_one_shape,
    is_private,
    is_real,
    layout_of,
    new_constant,
    operands,
    producer,
    rewrite,
    skip,
)

_PASS_A_FACTOR = ("Gather", "ReduceMean", "ReduceSum", "Slice", "Transpose")
"""Linear operators, which one factor for all the entries can cross."""
_FARTHEST = 12
"""In nodes: how far back a constant is looked for."""


class _Edit(NamedTuple):
    """New values for a node's constant operand."""

    node: ir.Node
    position: int
    values: Array


class _Scaling(NamedTuple):
    operand: ir.Value
    factor: Array


_Plan = list[_Edit]
"""It is empty if there is no way."""


@np.errstate(all="ignore")
def _fold_factor(node: ir.Node) -> bool:
    if (scaling := _as_scaling(node)) is None:
        return False
    (operand, factor), result = scaling, node.outputs[0]
    earlier = producer(operand, "Mul", "Div", "Neg")
    if earlier is not None and (first := _as_scaling(earlier)) is not None:
        both = _rounded(first.factor * factor, result)
        return both is not None and rewrite(result, "Mul", first.operand, both)
    if result.is_graph_output() or not have_one_shape(operand, result):
        return False
    plan = _scaled(node, node.inputs.index(operand), factor) or _scaled_weights(result, factor)
    return _carry_out(plan) and skip(result, operand)


@np.errstate(all="ignore")
def _fold_offset(node: ir.Node) -> bool:
    result, (operand, other) = node.outputs[0], operands(node)
    if node.op_type == "Add" and constant(operand) is not None:
        operand, other = other, operand
    offset = constant(other)
    if offset is None or not is_real(result) or result.is_graph_output():
        return False
    if constant(operand) is not None or not have_one_shape(operand, result):
        return False
    offset = offset.astype(float) * (1 if node.op_type == "Add" else -1)
    return _carry_out(_shifted(node, node.inputs.index(operand), offset)) and skip(result, operand)


def _as_scaling(node: ir.Node) -> _Scaling | None:
    """The operand and the factor, if the node does no more than multiply by a constant."""
    if not is_real(node.outputs[0]):
        return None
    if node.op_type == "Neg":
        return _Scaling(operands(node)[0], np.array(-1.0))
    operand, other = operands(node)
    if node.op_type == "Mul" and constant(operand) is not None:
        operand, other = other, operand
    if (values := constant(other)) is None or constant(operand) is not None:
        return None
    return _Scaling(operand, values.astype(float) ** (1 if node.op_type == "Mul" else -1))


def _scaled(reader: ir.Node, position: int, factor: Array, depth: int = 0) -> _Plan:
    """What would multiply one operand of `reader` by `factor`, with no new node."""
    value = operands(reader)[position]
    if (values := constant(value)) is not None:
        return [_Edit(reader, position, values * factor)]
    if (node := _open_producer(value, factor, depth)) is None:
        return []

    def operand(position: int, factor: Array | None = factor) -> _Plan:
        return [] if factor is None else _scaled(node, position, factor, depth + 1)

    match node.op_type:
        case "Mul":
            return operand(1) or operand(0)
        case "Div":
            return operand(0) or operand(1, 1 / factor)
        case "Add" | "Sub":
            return _all_of(operand(0), operand(1))
        case "Neg":
            return operand(0)
        # A factor may cross into float64, but a result might overflow in float32.
        case "Cast" if value.dtype == ir.DataType.FLOAT:
            return operand(0)
        case "MatMul" | "Gemm":
            bias = [operand(2)] if len(operands(node)) > 2 else []
            return _all_of(_scaled_columns(node, factor), *bias)
        case operator if operator in RESHAPES:
            return operand(0, _before_reshape(node, factor))
        case operator if operator in _PASS_A_FACTOR and factor.size == 1:
            return operand(0, factor.reshape(()))
    return []


def _shifted(reader: ir.Node, position: int, offset: Array, depth: int = 0) -> _Plan:
    """What would add `offset` to one operand of `reader`, with no new node."""
    value = operands(reader)[position]
    if (values := constant(value)) is not None:
        total = (values + offset).astype(values.dtype)
        # A tiny offset may be there to keep a value from zero, and must not be rounded away.
        is_kept = np.allclose(total - values, offset, rtol=1e-4, atol=0)
        return [_Edit(reader, position, total)] if is_kept else []
    if (node := _open_producer(value, offset, depth)) is None:
        return []

    def operand(position: int, offset: Array | None = offset) -> _Plan:
        return [] if offset is None else _shifted(node, position, offset, depth + 1)

    match node.op_type:
        case "Add":
            return operand(1) or operand(0)
        case "Sub":
            return operand(1, -offset) or operand(0)
        case "Mul" | "Div" | "Neg" if scaling := _as_scaling(node):
            return operand(node.inputs.index(scaling.operand), offset / scaling.factor)
        case operator if operator in RESHAPES:
            return operand(0, _before_reshape(node, offset))
    return []


def _open_producer(value: ir.Value, change: Array, depth: int) -> ir.Node | None:
    """The node behind `value`, if nothing else would see the change, and its shape would stay."""
    shape = value.shape
    if depth > _FARTHEST or shape is None or not is_private(value) or not is_real(value):
        return None
    lengths = zip(change.shape[::-1], [*shape][::-1], strict=False)
    fits = change.ndim <= len(shape) and all(own in (1, length) for own, length in lengths)
    return value.producer() if fits else None


def _before_reshape(node: ir.Node, values: Array) -> Array | None:
    """Numbers that go by the entries of a reshape's result, as they go by those of its operand."""
    if values.size == 1:
        return values.reshape(())
    before, after = layout_of(operands(node)[0]), layout_of(node.outputs[0])
    if not before or not after or before.runs != after.runs or before.shape[before.batch_axis] > 1:
        return None
    return np.broadcast_to(values, after.shape).reshape(before.shape)


def _scaled_columns(product: ir.Node, factor: Array) -> _Plan:
    """A factor for each of a layer's outputs becomes part of its weight."""
    inputs, weight = operands(product)[0], constant(product.inputs[1])
    if weight is None or inputs.shape is None or min(weight.ndim, len(inputs.shape)) < 2:
        return []
    factor = np.atleast_2d(factor)
    by_output = factor.T if product.attributes.get_int("transB") else factor
    if factor.shape[-2] > 1 or np.broadcast_shapes(weight.shape, by_output.shape) != weight.shape:
        return []
    return [_Edit(product, 1, weight * by_output)]


def _scaled_weights(value: ir.Value, factor: Array) -> _Plan:
    """One factor on the inputs of some layers becomes part of their weights."""
    if factor.size > 1:
        return []
    plans = (
        _scaled_columns(reader, factor.reshape(()))
        if reader.op_type in ("MatMul", "Gemm") and position == 0
        else []
        for reader, position in value.uses()
    )
    return _all_of(*plans)


def _all_of(*plans: _Plan) -> _Plan:
    return [edit for plan in plans for edit in plan] if all(plans) else []


def _carry_out(plan: _Plan) -> bool:
    rounded = [_rounded(values, operands(node)[position]) for node, position, values in plan]
    usable = [values for values in rounded if values is not None]
    if not plan or len(usable) < len(plan):
        return False
    for (node, position, _), values in zip(plan, usable, strict=True):
        node.replace_input_with(position, new_constant(node, values))
    return True


def _rounded(values: Array, like: ir.Value) -> Array | None:
    """To the type of `like`, unless that is too narrow for them."""
    if like.dtype is None or not is_real(like):
        return None
    rounded = np.asarray(values, like.dtype.numpy())
    is_lost = (values != 0) & (np.abs(rounded) < np.finfo(rounded.dtype).tiny)
    return rounded if np.isfinite(rounded).all() and not is_lost.any() else None


RULES: Rules = {_fold_factor: ("Mul", "Div", "Neg"), _fold_offset: ("Add", "Sub")}

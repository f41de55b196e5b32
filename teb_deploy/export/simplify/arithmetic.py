"""Rules that do the same arithmetic in fewer nodes."""

import numpy as np
import onnx_ir as ir

from teb_deploy.export.simplify.editing import (
    Rules,
    axis_of,
    constant,
    hand_over,
    have_one_shape,
    insert,
    is_all,
    is_read,
    is_real,
    new_constant,
    operands,
    private_producer,
    producer,
    rewrite,
    set_inputs,
    skip,
)

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": True, "Or": False}
"""The second operand with which each operator gives its first."""


def _skip_idle_node(node: ir.Node) -> bool:
    """x + 0, 1 · x, and a choice that always falls on x, are x."""
    first, second, *_ = operands(node)
    if node.op_type == "Where":
        return is_all(first, True) and skip(node.outputs[0], second)
    if node.op_type not in ("Sub", "Div") and constant(first) is not None:
        first, second = second, first
    return is_all(second, _NEUTRAL[node.op_type]) and skip(node.outputs[0], first)


def _shorten_casts(node: ir.Node) -> bool:
    """A cast to the same type does nothing, and nor does one that loses nothing before another."""
    (operand,), result = operands(node), node.outputs[0]
    if operand.dtype == node.attributes.get_int("to"):
        return skip(result, operand)
    if (earlier := producer(operand, "Cast")) is None:
        return False
    (original,) = operands(earlier)
    widens = (original.dtype, operand.dtype) == (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    if not widens and original.dtype != ir.DataType.BOOL:
        return False
    set_inputs(node, [original])
    _shorten_casts(node)
    return True


def _recover_flag(node: ir.Node) -> bool:
    """A flag that was cast to a number is above 0 where it was true."""
    number, threshold = operands(node)
    if (cast := producer(number, "Cast")) is None or not is_all(threshold, 0):
        return False
    (flag,) = operands(cast)
    return flag.dtype == ir.DataType.BOOL and skip(node.outputs[0], flag)


def _multiply_elementwise(node: ir.Node) -> bool:
    """A product of columns and rows sums nothing. With one row for all, it is quick as it is."""
    left, right = operands(node)
    if left.shape is None or right.shape is None or len(left.shape) < 2 or len(right.shape) < 3:
        return False
    return left.shape[-1] == 1 and rewrite(node.outputs[0], "Mul", left, right)


def _fuse_norm(node: ir.Node) -> bool:
    """Sums of absolute values, and of squares, have operators of their own."""
    terms, *axes = operands(node)
    inner = private_producer(terms, "Abs", "Mul")
    if inner is None or len({*inner.inputs}) > 1 or not axes or not is_real(terms):
        return False
    norm = "ReduceL1" if inner.op_type == "Abs" else "ReduceSumSquare"
    return rewrite(node.outputs[0], norm, operands(inner)[0], *axes, **node.attributes)


def _fuse_softsign(node: ir.Node) -> bool:
    """x / (|x| / c + 1) is c · softsign(x / c), whose factors may then go into other constants."""
    values, denominator = operands(node)
    total = private_producer(denominator, "Add")
    # ONNX Runtime has this operator only in float32.
    if total is None or values.dtype != ir.DataType.FLOAT or not is_all(operands(total)[1], 1):
        return False
    if (ratio := private_producer(operands(total)[0], "Div")) is None:
        return False
    size, limit = private_producer(operands(ratio)[0], "Abs"), constant(ratio.inputs[1])
    if size is None or size.inputs[0] is not values or not have_one_shape(values, denominator):
        return False
    if limit is None or not ((limit > 0) & np.isfinite(limit)).all():
        return False
    scaled = insert(node, "Div", values, limit).outputs[0]
    bent = insert(node, "Softsign", scaled).outputs[0]
    for each in (scaled, bent):
        each.type, each.shape = values.type, values.shape
    return rewrite(node.outputs[0], "Mul", bent, limit)


def _add_in_product(node: ir.Node) -> bool:
    """What is added to a product that has no bias becomes its bias."""
    for term, other in (operands(node), operands(node)[::-1]):
        product = private_producer(term, "Gemm")
        if product and len(product.inputs) == 2 and have_one_shape(term, node.outputs[0]):
            options = {**product.attributes, "beta": 1.0}
            return rewrite(node.outputs[0], "Gemm", *operands(product), other, **options)
    return False


def _trim_product(node: ir.Node) -> bool:
    """Where a layer's result is split, the parts that nothing reads are not computed."""
    product = private_producer(operands(node)[0], "Gemm")
    lengths = [part.shape[1] for part in node.outputs if product and part.shape is not None]
    sizes = [length for length in lengths if isinstance(length, int)]
    if product is None or axis_of(node) != 1 or len(sizes) != len(node.outputs):
        return False
    are_read = [is_read(part) for part in node.outputs]
    weight, *bias = map(constant, product.inputs[1:])
    if all(are_read) or weight is None:
        return False
    if any(values is None or values.shape != (sum(sizes),) for values in bias):
        return False
    kept = np.repeat(are_read, sizes)
    output_axis = 0 if product.attributes.get_int("transB") else 1
    trimmed = [weight.compress(kept, output_axis), *(np.asarray(b)[kept] for b in bias)]
    set_inputs(product, [operands(product)[0], *(new_constant(node, part) for part in trimmed)])
    result, parts = product.outputs[0], [*filter(is_read, node.outputs)]
    result.shape = result.shape and ir.Shape([result.shape[0], int(kept.sum())])
    split = insert(node, "Split", result, np.array(sizes)[are_read], outputs=len(parts), axis=1)
    for old, new in zip(parts, split.outputs, strict=True):
        hand_over(old, new)
    return True


RULES: Rules = {
    _skip_idle_node: (*_NEUTRAL, "Where"),
    _shorten_casts: ("Cast",),
    _recover_flag: ("Greater",),
    _multiply_elementwise: ("MatMul",),
    _fuse_norm: ("ReduceSum",),
    _fuse_softsign: ("Div",),
    _add_in_product: ("Add",),
    _trim_product: ("Split",),
}

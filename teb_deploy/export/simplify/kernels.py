"""Rules that put a node in the form for which ONNX Runtime has its quickest routine."""

from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np
import onnx_ir as ir

from teb_deploy.answers.tracing.in_onnx import ELEMENTWISE
from teb_deploy.export.simplify.editing import (
    Rules,
    axis_of,
    constant,
    hand_over,
    have_one_shape,
    insert,
    is_all,
    layout_of,
    new_constant,
    operands,
    rewrite,
)
from teb_deploy.export.simplify.movement import is_quick, is_stretch


def _shape_constants(node: ir.Node) -> bool:
    """A constant gets as many axes as the result, and one that repeats a number becomes that.

    Broadcasting it otherwise takes twice as long for one stream, and up to twenty times in a fleet.
    """
    result, changed = node.outputs[0], False
    if result.shape is None:
        return False
    for position, value in enumerate(operands(node)):
        if (values := constant(value)) is None or not values.size:
            continue
        others = (other for other in operands(node) if other is not value)
        if is_all(value, values.flat[0]) and any(have_one_shape(each, result) for each in others):
            values = values.flat[0]
        values = np.array(values, ndmin=len(result.shape))
        if values.shape != value.shape:
            node.replace_input_with(position, new_constant(node, values))
            changed = True
    return changed


def _split_among_siblings(node: ir.Node) -> bool:
    """Gathers that share out a tensor become one `Split`. A long one allows gaps between them."""
    whole, axis = operands(node)[0], axis_of(node)
    if (layout := layout_of(whole)) is None or axis == layout.batch_axis or not _stretch(node):
        return False
    siblings = (each for each in whole.consumers() if each.op_type == "Gather")
    parts = {span: each for each in siblings if axis_of(each) == axis and (span := _stretch(each))}
    cuts = sorted({0, layout.shape[axis], *(end for span in parts for end in span)})
    spans = [*pairwise(cuts)]
    most_gaps = len(parts) if _is_long(node) else 0
    if len(parts) < 2 or not {*parts} <= {*spans} or len(spans) > len(parts) + most_gaps:
        return False
    split = insert(node, "Split", whole, np.diff(cuts), outputs=len(spans), axis=axis)
    for span, part in parts.items():
        hand_over(part.outputs[0], split.outputs[spans.index(span)])
    return True


def _slice_long_stretch(node: ir.Node) -> bool:
    """A `Slice` takes twice as long as a `Gather` to start, but then copies whole rows."""
    if (span := _stretch(node)) is None or not _is_long(node):
        return False
    bounds = (np.array([each]) for each in (*span, axis_of(node)))
    return rewrite(node.outputs[0], "Slice", operands(node)[0], *bounds)


def _is_long(gather: ir.Node) -> bool:
    layout, indices = layout_of(operands(gather)[0]), constant(gather.inputs[1])
    if layout is None or indices is None or axis_of(gather) == layout.batch_axis:
        return False
    return not is_quick(layout, axis_of(gather), indices)


def _stretch(gather: ir.Node) -> tuple[int, int] | None:
    """Its start and its end, if it takes a plain slice."""
    indices = constant(gather.inputs[1])
    if indices is None or not indices.size or not is_stretch(indices):
        return None
    return int(indices[0]), int(indices[-1]) + 1


def _move_one_axis_at_a_time(node: ir.Node) -> bool:
    """A transposition that moves two axes becomes two that move one each.

    ONNX Runtime has a quick routine for moving one axis, and its general one is far slower.
    """
    order = node.attributes.get_ints("perm")
    if not order or _moves_one_axis(order):
        return False
    for first in filter(_moves_one_axis, permutations(range(len(order)))):
        second = [first.index(axis) for axis in order]
        if _moves_one_axis(second):
            (whole,) = operands(node)
            halfway = insert(node, "Transpose", whole, perm=first).outputs[0]
            halfway.type = whole.type
            halfway.shape = whole.shape and ir.Shape([whole.shape[axis] for axis in first])
            return rewrite(node.outputs[0], "Transpose", halfway, perm=second)
    return False


def _moves_one_axis(order: Sequence[int]) -> bool:
    """Whether all axes but one stay in their order."""
    others = ([axis for axis in order if axis != moved] for moved in order)
    return any(axes == sorted(axes) for axes in others)


RULES: Rules = {
    _shape_constants: ELEMENTWISE,
    _split_among_siblings: ("Gather",),
    _slice_long_stretch: ("Gather",),
    _move_one_axis_at_a_time: ("Transpose",),
}

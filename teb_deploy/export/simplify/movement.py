"""Chains of nodes that only move numbers about, each cut down to one node or to none.

Every number that one stream computes gets a label, and the moving nodes are run on those labels.
A tensor's labels then show which earlier tensor it can be had from, and by which single operator.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from teb_deploy.data.recording import Array
from teb_deploy.export.simplify.editing import (
    RESHAPES,
    BatchLayout,
    Rules,
    axis_of,
    constant,
    hand_over,
    insert,
    is_private,
    is_read,
    layout_of,
    operands,
    private_producer,
    set_inputs,
    skip,
)

_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
"""Over axes of length 1, these are reshapes too."""
_MOST_COPIES = 16
"""A `Gather` copies entry by entry. Up to so many for each stream, no other operator is quicker."""


class _Labelled(NamedTuple):
    value: ir.Value
    layout: BatchLayout
    labels: Array
    sources: tuple["_Labelled", ...] = ()
    """The tensors that its numbers were moved from. It has none if they were computed."""


class _Move(NamedTuple):
    operator: str
    constants: list[Array]
    attributes: dict[str, Any]


def take_shortest_ways(graph: ir.Graph) -> None:
    """Slices and splits come out as gathers, which `kernels` turns back where that is quicker."""
    labeller = _Labeller()
    for node in list(graph):
        for position, value in enumerate(node.outputs):
            if is_read(value) and (moved := labeller.moved(node, position)):
                labeller.remember(_shortened(node, moved))


class _Labeller:
    def __init__(self) -> None:
        self._known: dict[ir.Value, _Labelled] = {}
        self._count = 0

    def remember(self, labelled: _Labelled) -> None:
        self._known[labelled.value] = labelled

    def moved(self, node: ir.Node, position: int) -> _Labelled | None:
        """One of the node's results, if it only moves numbers, each within its own stream."""
        parts, value = _moved_operands(node), node.outputs[position]
        sources = tuple(filter(None, map(self._labelled, parts)))
        if not parts or len(sources) < len(parts) or (layout := layout_of(value)) is None:
            return None
        labels = _run(node, position, sources, layout)
        return None if labels is None else _Labelled(value, layout, labels, sources)

    def _labelled(self, value: ir.Value) -> _Labelled | None:
        if value not in self._known and (layout := layout_of(value)):
            labels = self._count + np.arange(math.prod(layout.shape))
            self._count += labels.size
            self.remember(_Labelled(value, layout, labels.reshape(layout.shape)))
        return self._known.get(value)


def _moved_operands(node: ir.Node) -> list[ir.Value]:
    if node.op_type == "Concat":
        return operands(node)
    if node.op_type == "Where" and node.inputs[1] is node.inputs[2]:
        return operands(node)[1:2]  # This broadcasts its operand.
    is_moving = node.op_type in (*RESHAPES, *_REDUCTIONS, "Gather", "Slice", "Split", "Transpose")
    return operands(node)[:1] if is_moving else []


def _run(
    node: ir.Node, position: int, sources: tuple[_Labelled, ...], result: BatchLayout
) -> Array | None:
    """The labels of one of the node's results, or None if it computes or mixes streams."""
    _, layout, labels, _ = sources[0]
    match node.op_type:
        case "Transpose":
            return labels.transpose(node.attributes.get_ints("perm"))
        case "Where":
            return np.broadcast_to(labels, result.shape)
        case "Slice":
            return _sliced(node, labels, layout)
        case "Concat" | "Gather" | "Split" if axis_of(node) == layout.batch_axis:
            return None
        case "Concat":
            return np.concatenate([source.labels for source in sources], axis_of(node))
        case "Gather":
            indices = constant(node.inputs[1])
            return None if indices is None else labels.take(indices, axis_of(node))
        case "Split":
            axis, earlier = axis_of(node), [layout_of(part) for part in node.outputs[:position]]
            start = sum(part.shape[axis] for part in earlier if part)
            return (
                labels.take(start + np.arange(result.shape[axis]), axis) if all(earlier) else None
            )
    is_reshape = labels.size == math.prod(result.shape) and layout.runs == result.runs
    return labels.reshape(result.shape) if is_reshape else None


def _sliced(node: ir.Node, labels: Array, layout: BatchLayout) -> Array | None:
    if any(constant(each) is None for each in operands(node)[1:]):
        return None
    starts, ends, axes, steps, *_ = *map(constant, node.inputs[1:]), None, None
    assert starts is not None and ends is not None
    window = [slice(None)] * labels.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        window[axis] = slice(starts[at], ends[at], 1 if steps is None else steps[at])
    # ONNX and NumPy treat the ends of a backward slice differently.
    is_plain = window[layout.batch_axis] == slice(None) and (steps is None or (steps > 0).all())
    return labels[tuple(window)] if is_plain else None


def _shortened(node: ir.Node, wanted: _Labelled) -> _Labelled:
    """Take `wanted` from as early a tensor as one node can, so that those between may go."""
    earlier = _earlier(wanted)
    for source in earlier:
        if _is_reshape(source, wanted) and skip(wanted.value, source.value):
            return source
    # A reshape copies nothing, so it gives way to a node that does only if another then goes.
    may_copy = node.op_type not in RESHAPES or is_private(wanted.sources[0].value)
    finders = (_reshape, _transposition, _gather) if may_copy else (_reshape,)
    for find in finders:
        for source in earlier:
            if (move := find(source, wanted)) is None:
                continue
            if move.operator == node.op_type and source is wanted.sources[0]:
                # The node is this move already, so only an earlier source could improve on it.
                earlier = [each for each in earlier if each is not source]
                continue
            new = insert(node, move.operator, source.value, *move.constants, **move.attributes)
            hand_over(wanted.value, new.outputs[0])
            return wanted._replace(value=new.outputs[0], sources=(source,))
    return wanted


def _earlier(wanted: _Labelled) -> list[_Labelled]:
    """The tensors on the way to `wanted` that may hold all of its numbers, the farthest first."""
    found: dict[ir.Value, _Labelled] = {}
    pending, ends = [*wanted.sources], wanted.labels.flat[[0, -1]]
    for source in pending:
        if source.value not in found and any(end in source.labels for end in ends):
            found[source.value] = source
            pending += source.sources
    return [*found.values()][::-1]


def _is_reshape(source: _Labelled, wanted: _Labelled) -> bool:
    in_order = np.array_equal(source.labels.ravel(), wanted.labels.ravel())
    return in_order and source.layout.runs == wanted.layout.runs


def _reshape(source: _Labelled, wanted: _Labelled) -> _Move | None:
    if not _is_reshape(source, wanted):
        return None
    shape = np.array(wanted.layout.shape)
    shape[wanted.layout.batch_axis] = -1
    return _Move("Reshape", [shape], {})


def _transposition(source: _Labelled, wanted: _Labelled) -> _Move | None:
    if sorted(source.layout.shape) != sorted(wanted.layout.shape):
        return None
    axes = dict(zip(_ranked_axes(wanted), _ranked_axes(source), strict=True))
    order = [axes[axis] for axis in sorted(axes)]
    is_right = np.array_equal(source.labels.transpose(order), wanted.labels)
    return _Move("Transpose", [], {"perm": order}) if is_right else None


def _ranked_axes(tensor: _Labelled) -> list[int]:
    """In an order that a transposition does not change: by the label of each one's last entry."""
    rank = tensor.labels.ndim

    def key(axis: int) -> tuple[bool, int]:
        corner = tuple(-1 if each == axis else 0 for each in range(rank))
        return axis == tensor.layout.batch_axis, tensor.labels[corner]

    return sorted(range(rank), key=key)


def _gather(source: _Labelled, wanted: _Labelled) -> _Move | None:
    for axis, indices in _possible_gathers(source, wanted):
        is_cheap = is_quick(source.layout, axis, indices) or is_stretch(indices)
        if is_cheap and np.array_equal(source.labels.take(indices, axis), wanted.labels):
            return _Move("Gather", [indices], {"axis": axis})
    return None


def _possible_gathers(source: _Labelled, wanted: _Labelled) -> Iterator[tuple[int, Array]]:
    """Each axis that the shapes allow, with the indices that the first entries call for."""
    (shape, batch_axis), gained = source.layout, wanted.labels.ndim - source.labels.ndim
    for axis in range(len(shape) if gained >= -1 else 0):
        before, after = shape[:axis], shape[axis + 1 :]
        picked = wanted.layout.shape[axis : axis + gained + 1]
        result = BatchLayout((*before, *picked, *after), batch_axis + gained * (axis < batch_axis))
        if axis != batch_axis and result == wanted.layout:
            line: Any = (*[0] * len(before), ..., *[0] * len(after))
            offered, order = source.labels[line], source.labels[line].argsort()
            places = offered.searchsorted(wanted.labels[line], sorter=order)
            yield axis, np.asarray(order[places % len(order)])


def is_quick(source: BatchLayout, axis: int, indices: Array) -> bool:
    """Whether a `Gather` makes few copies. Before the batch's axis, each is of all the streams."""
    return axis < source.batch_axis or math.prod(source.shape[:axis]) * indices.size <= _MOST_COPIES


def is_stretch(indices: Array) -> bool:
    """Whether they are those of a plain slice."""
    return indices.ndim == 1 and indices[0] >= 0 and bool((np.diff(indices) == 1).all())


def _join_concats(node: ir.Node) -> bool:
    """A concatenation that only feeds another along the same axis becomes part of it."""
    # Two nodes that differed only in how they name their axis can then be merged.
    node.attributes["axis"] = ir.AttrInt64("axis", axis := axis_of(node))
    parts = []
    for part in operands(node):
        inner = private_producer(part, "Concat")
        parts += operands(inner) if inner is not None and axis_of(inner) == axis else [part]
    if parts == operands(node):
        return False
    set_inputs(node, parts)
    return True


RULES: Rules = {_join_concats: ("Concat",)}

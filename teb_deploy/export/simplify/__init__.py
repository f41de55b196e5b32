"""Passes that make any graph cheaper to run, and change its results only by rounding.

A small step costs what it has in nodes: a call each in ONNX Runtime, and a launch each on a GPU.
So `arithmetic`, `constants` and `movement` take nodes out, and then `kernels` gives each of the
rest its quickest form. A rule looks at one node, and returns whether it changed the graph.
"""

from itertools import count

import onnx_ir as ir
from onnx_ir.passes import common

from teb_deploy.export.simplify import arithmetic, constants, kernels, movement
from teb_deploy.export.simplify.editing import Rules

_ROUNDS = 3
"""One pass opens the way for another. Further rounds would find next to nothing."""


def simplify(model: ir.Model) -> None:
    _merge_repeats(model)
    for _ in range(_ROUNDS):
        _apply(model.graph, arithmetic.RULES, constants.RULES, movement.RULES)
        movement.take_shortest_ways(model.graph)
        _merge_repeats(model)
    _apply(model.graph, kernels.RULES)
    _merge_repeats(model)
    common.TopologicalSortPass()(model)
    _shorten_names(model.graph)


def _apply(graph: ir.Graph, *tables: Rules) -> None:
    """Each node gets the first rule that fits it."""
    for node in list(graph):
        rules = (rule for table in tables for rule in table if node.op_type in table[rule])
        if node.graph is not None:
            for rule in rules:
                if rule(node):
                    break


def _merge_repeats(model: ir.Model) -> None:
    common.RemoveUnusedNodesPass()(model)
    common.DeduplicateInitializersPass()(model)
    common.CommonSubexpressionEliminationPass()(model)


def _shorten_names(graph: ir.Graph) -> None:
    """Names are a seventh of a small file, and they crowd a step out of the processor's cache."""
    inner = [*graph.initializers.values()]
    for node in graph:
        node.name = None
        inner += (value for value in node.outputs if value.name and not value.is_graph_output())
    taken = {value.name for value in (*graph.inputs, *graph.outputs, *inner)}
    names = (f"step_{number}" for number in count())
    for value in inner:
        value.name = next(name for name in names if name not in taken)

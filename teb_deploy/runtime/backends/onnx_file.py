"""An ONNX file's graph: pruned for those who need less of it, and extended to the whole monitor."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from functools import partial

import msgspec
import onnx

from teb_deploy.answers.tracing.in_onnx import BATCH, Builder, declared
from teb_deploy.answers.whole import Named, whole_step
from teb_deploy.checksum import CHECKSUM_KEY, PLACEHOLDER, sealed
from teb_deploy.runtime.ports import Port, Ports
from teb_deploy.schema import LEFT_OUT_KEY, METADATA_KEY, ModelInfo

_INSIDE = {"state": "bare_state", "next_state": "next_bare_state"}
"""The names that the bare step's state has within the whole graph."""


class OnnxFile:
    def __init__(self, content: bytes) -> None:
        self._content = content
        stored = {entry.key: entry.value for entry in _parsed(content).metadata_props}
        self.metadata = stored.get(METADATA_KEY, "")
        self.left_out = b64decode(stored.get(LEFT_OUT_KEY, ""))

    def program(self, own: ModelInfo, wanted: ModelInfo) -> bytes:
        """The step that `wanted` describes, from this file, whose info is `own`."""
        model = _parsed(self._content)
        del model.metadata_props[:]
        if own.gives(wanted):
            _prune(model.graph, Ports.of(wanted))
            return model.SerializeToString()
        if own.is_whole:
            _cut_out_bare_step(model.graph, Ports.of(own.bare))
        if wanted.is_whole:
            _add_answers(model, wanted, self.left_out)
        return model.SerializeToString()


def onnx_file(bare_step: bytes, left_out: bytes, info: ModelInfo) -> bytes:
    """The file that `info` describes, from the graphs of its two functions."""
    model = _parsed(bare_step)
    if info.is_whole:
        _add_answers(model, info, left_out)
    stored = {METADATA_KEY: msgspec.json.encode(info).decode()}
    stored |= {LEFT_OUT_KEY: b64encode(left_out).decode()} if left_out else {}
    onnx.helper.set_model_props(model, stored)
    # Protobuf merges messages that follow one another, so the checksum can be put last.
    ending = onnx.ModelProto()
    onnx.helper.set_model_props(ending, {CHECKSUM_KEY: PLACEHOLDER})
    return sealed(model.SerializeToString() + ending.SerializeToString())


def _parsed(content: bytes) -> onnx.ModelProto:
    return onnx.load_model_from_string(content)


def _cut_out_bare_step(graph: onnx.GraphProto, ports: Ports) -> None:
    _rename(graph, {"state": "whole_state", "next_state": "next_whole_state"})
    _rename(graph, {inside: name for name, inside in _INSIDE.items()})
    _prune(graph, ports)


def _add_answers(model: onnx.ModelProto, info: ModelInfo, left_out: bytes) -> None:
    """Turn a bare step into the whole."""
    graph, ports = model.graph, Ports.of(info)
    _rename(graph, _INSIDE)
    builder, bare_nodes = Builder(model), list(graph.node)
    del graph.node[:]

    def values(named: dict[str, Port], names: dict[str, str]) -> Named:
        return {n: builder.value(names.get(n, n), p.shape, p.dtype) for n, p in named.items()}

    def bare_step(inputs: Named) -> Named:
        builder.name(inputs["state"], _INSIDE["state"])
        graph.node.extend(bare_nodes)
        return values(Ports.of(info.bare).graph_outputs, _INSIDE)

    second_function = partial(builder.call, _parsed(left_out))
    outputs = whole_step(info, bare_step, second_function, values(ports.graph_inputs, {}))
    for name, port in ports.graph_outputs.items():
        builder.name(outputs[name].astype(port.dtype), name)
    _prune(graph, ports)


def _prune(graph: onnx.GraphProto, ports: Ports) -> None:
    """Give the graph these inputs and outputs, and keep only what lies between them."""
    nodes = needed_nodes(graph, ports.graph_inputs, ports.graph_outputs)
    used = {name for node in nodes for name in _read_by(node)}
    inner = {name for node in nodes for name in node.output} - ports.graph_outputs.keys()
    inputs, outputs = (
        [declared(name, (BATCH, *port.shape), port.dtype) for name, port in side.items()]
        for side in (ports.graph_inputs, ports.graph_outputs)
    )
    constants = [tensor for tensor in graph.initializer if tensor.name in used]
    shapes = [value for value in graph.value_info if value.name in inner]
    graph.CopyFrom(onnx.helper.make_graph(nodes, "step", inputs, outputs, constants, None, shapes))


def needed_nodes(
    graph: onnx.GraphProto, given: Iterable[str], wanted: Iterable[str]
) -> list[onnx.NodeProto]:
    """Those that the `wanted` values depend on, back to the `given` ones, in the graph's order."""
    nodes, needed, known = [], set(wanted), {"", *given}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= set(_read_by(node)) - known
            nodes.append(node)
    return nodes[::-1]


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    """A branch or a loop in a borrowed prior may read values from outside it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        for side in (node.input, node.output):
            if not names.keys().isdisjoint(side):
                side[:] = [names.get(name, name) for name in side]

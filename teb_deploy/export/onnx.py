"""The step module as one self-describing ONNX file."""

import io
import logging
import warnings
from dataclasses import replace
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from teb_deploy.export.simplify import simplify
from teb_deploy.export.specialise import specialise
from teb_deploy.export.table_step import TableStep
from teb_deploy.nn.borrowed import Borrowed
from teb_deploy.nn.table.by_source import BySource
from teb_deploy.runtime.backends.onnx_file import OnnxFile, onnx_file
from teb_deploy.runtime.backends.torchscript_file import example_arguments
from teb_deploy.runtime.ports import Port, Ports
from teb_deploy.schema import ModelInfo, Thresholds

# Pinned, because the newest that the libraries write is more than ONNX Runtime reads.
OPSET, IR_VERSION = 18, 10

Named = dict[str, Port]


def to_onnx(step: torch.nn.Module, info: ModelInfo) -> bytes:
    """The file's bytes."""
    ports, left_out = Ports.of(info.bare), b""
    if isinstance(step, TableStep) and step.by_source:
        left_out = _graph_of(step.by_source, *Ports.of_left_out(info)).SerializeToString()
    bare_step = _graph_of(step, ports.graph_inputs, ports.graph_outputs)
    return onnx_file(bare_step.SerializeToString(), left_out, info)


def _graph_of(module: torch.nn.Module, inputs: Named, outputs: Named) -> onnx.ModelProto:
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    is_all_ours = not any(isinstance(part, Borrowed) for part in module.modules())
    is_of_table = isinstance(module, TableStep | BySource)
    with warnings.catch_warnings(action="ignore"):  # they concern the exporter's own internals
        convert = _traced if is_of_table and is_all_ours else _exported
        graph = convert(module, inputs, outputs, example_arguments(inputs))
    simplify(graph)
    model = ir.to_proto(graph)
    _strip(model.graph)
    model.ir_version = IR_VERSION
    return model


def _exported(
    step: torch.nn.Module, inputs: Named, outputs: Named, example: tuple[Tensor, ...]
) -> ir.Model:
    """By `torch.export`, which takes seconds, but refuses code that branches on its input.

    It drops an added scalar of 1e-8 or less, as if it were zero. So a model must keep a value away
    from zero with `clamp`, and never by adding a tiny number.
    """
    batch = torch.export.Dim("batch")
    program = torch.onnx.export(
        step,
        example,
        input_names=[*inputs],
        output_names=[*outputs],
        dynamic_shapes=(tuple({0: batch} for _ in example),),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model


def _traced(
    step: torch.nn.Module, inputs: Named, outputs: Named, example: tuple[Tensor, ...]
) -> ir.Model:
    """By the TorchScript tracer, which is twenty times faster, for networks that never branch."""
    file, names = io.BytesIO(), [*inputs, *outputs]
    with _ReshapeForUnflatten():
        torch.onnx.export(
            step,
            example,
            file,  # type: ignore[arg-type]
            input_names=[*inputs],
            output_names=[*outputs],
            dynamic_axes={name: {0: "batch"} for name in names},
            opset_version=OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_model_from_string(file.getvalue())
    model.ir_version = IR_VERSION
    specialise(model, inputs)
    return ir.from_proto(model)


class _ReshapeForUnflatten(TorchFunctionMode):
    """The tracer takes the result of `unflatten` to have a fixed shape, and freezes the batch."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is not Tensor.unflatten:
            return function(*arguments, **keywords or {})
        tensor, axis, sizes = arguments
        axis %= tensor.ndim
        return tensor.reshape(*tensor.shape[:axis], *sizes, *tensor.shape[axis + 1 :])


def with_thresholds(content: bytes, info: ModelInfo, thresholds: Thresholds) -> bytes:
    """A copy of the file that `info` describes, with the same networks and other alarms."""
    file = OnnxFile(content)
    return onnx_file(
        file.program(info, info.bare), file.left_out, replace(info, thresholds=thresholds)
    )


def _strip(graph: onnx.GraphProto) -> None:
    """The exporter annotates everything with source lines and this machine's paths."""
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for part in (graph, *graph.node, *values):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")

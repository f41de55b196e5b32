"""The step module as one self-describing ONNX file."""

import logging
import warnings
from pathlib import Path

import msgspec
import onnx
import torch

from teb_deploy.export.step import blank_arguments
from teb_deploy.schema import FIELDS, METADATA_KEY, ModelInfo

# Pinned, because the newest that the libraries write is more than ONNX Runtime reads.
OPSET, IR_VERSION = 18, 10


def write_onnx(step: torch.nn.Module, info: ModelInfo, path: Path) -> None:
    example = blank_arguments(
        info.schema, info.state_size, 3
    )  # a batch of 1 would freeze that axis
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they concern the exporter's own internals
        program = torch.onnx.export(
            step,
            example,
            input_names=[*info.schema.signals, "state"],
            output_names=[*FIELDS, "next_state"],
            dynamic_shapes=(tuple({0: batch} for _ in example),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _strip(model.graph)
    model.ir_version = IR_VERSION
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(info).decode()})
    path.write_bytes(model.SerializeToString())


def _strip(graph: onnx.GraphProto) -> None:
    """The exporter annotates everything with source lines and this machine's paths."""
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for part in (graph, *graph.node, *values):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")

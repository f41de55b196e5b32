"""Print Triton's configuration for a model: python triton_config.py model.onnx > config.pbtxt"""

import sys

import onnx

TYPES = {
    onnx.TensorProto.BOOL: "TYPE_BOOL",
    onnx.TensorProto.FLOAT: "TYPE_FP32",
    onnx.TensorProto.DOUBLE: "TYPE_FP64",
}
SETTINGS = """\
# The shapes are those of one model. triton_config.py writes this file for another.
backend: "onnxruntime"
max_batch_size: 256
instance_group {{ kind: KIND_CPU }}

# A sequence is one stream, and each of its requests is one tick.
sequence_batching {{
  # Triton drops a stream that is silent for this long. This is a week, and its default a second.
  max_sequence_idle_microseconds: 604800000000
  # Streams beyond this many wait until another one ends.
  oldest {{ max_candidate_sequences: 1024 }}
  state {{
    input_name: "state"
    output_name: "next_state"
    {state}
    # Zeros are a fresh stream. Without this, a stream would start from uninitialised memory.
    initial_state {{ name: "fresh" {state} zero_data: true }}
  }}
}}
"""


def type_and_dims(value):
    """Triton leaves out the batch axis, and needs another: a score is sent as (batch, 1)."""
    tensor = value.type.tensor_type
    dims = [axis.dim_value for axis in tensor.shape.dim[1:]]
    return f"data_type: {TYPES[tensor.elem_type]} dims: {dims or '[1] reshape { shape: [] }'}"


graph = onnx.load(sys.argv[1]).graph
state = next(value for value in graph.input if value.name == "state")
print(SETTINGS.format(state=type_and_dims(state)))
for side, values in (("input", graph.input), ("output", graph.output)):
    for value in values:
        if value.name not in ("state", "next_state"):
            print(f'{side} {{ name: "{value.name}" {type_and_dims(value)} }}')

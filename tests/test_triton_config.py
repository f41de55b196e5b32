"""The configuration for Triton, against Triton's own schema. No test runs Triton itself."""

import runpy
import subprocess
import sys
from importlib.resources import files

import numpy as np
import onnxruntime
import pytest
from google.protobuf import text_format
from runtime_rows import EXAMPLES, FORMAT_1, FORMAT_2

# Importing this module from its package would need gRPC.
SCHEMA = runpy.run_path(files("tritonclient") / "grpc/model_config_pb2.py")
DTYPES = {SCHEMA["TYPE_BOOL"]: bool, SCHEMA["TYPE_FP32"]: "f4", SCHEMA["TYPE_FP64"]: "f8"}


def parsed(text):
    return text_format.Parse(text, SCHEMA["ModelConfig"]())


def config_for(file):
    line = [sys.executable, EXAMPLES / "triton_config.py", file]
    return parsed(subprocess.check_output(line, text=True))


def assert_fits(config, file):
    """The graph takes the tensors that `config` describes, and gives just those that it lists."""
    [state] = config.sequence_batching.state
    [initial] = state.initial_state
    assert initial.zero_data and config.backend == "onnxruntime" and config.max_batch_size > 1

    def zeros(tensor, dims):
        assert tensor.dims, "Triton refuses a tensor with no axis but the batch."
        return np.zeros((2, *dims), DTYPES[tensor.data_type])

    feed = {each.name: zeros(each, each.dims) for each in config.input}
    feed[state.input_name] = zeros(initial, initial.dims)
    wanted = {
        each.name: zeros(each, each.reshape.shape if each.HasField("reshape") else each.dims)
        for each in config.output
    }
    wanted[state.output_name] = zeros(state, state.dims)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    found = zip(session.get_outputs(), session.run(None, feed), strict=True)
    assert {output.name: (each.shape, each.dtype) for output, each in found} == {
        name: (each.shape, each.dtype) for name, each in wanted.items()
    }


@pytest.mark.parametrize("fixture", ["sites_model", "frame_model"])
def test_the_config_fits_its_graph(request, fixture):
    file = request.getfixturevalue(fixture)
    assert_fits(config_for(file), file)


@pytest.mark.parametrize("file", [FORMAT_1, FORMAT_2], ids=["1", "2"])
def test_the_config_fits_earlier_formats(file):
    assert_fits(config_for(file), file)


def test_the_example_is_that_of_one_source_and_one_target(table_model):
    """Such models differ only in the size of their state."""
    example, written = parsed((EXAMPLES / "config.pbtxt").read_text()), config_for(table_model)
    [state], [own] = example.sequence_batching.state, written.sequence_batching.state
    assert state.dims == state.initial_state[0].dims
    state.dims[:] = state.initial_state[0].dims[:] = own.dims
    assert example == written
    assert_fits(example, table_model)

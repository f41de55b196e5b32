"""Running one NumPy formula as a graph in ONNX Runtime, and in torch."""

import numpy as np
import torch
from onnx import helper

from teb_deploy.answers.tracing.in_onnx import BATCH, Builder, declared
from teb_deploy.answers.tracing.in_torch import InTorch
from teb_deploy.runtime.backends.onnx import CPU, open_session


def graph_of(formula, *examples):
    """Its inputs are x0, x1, …, each with a first axis of the batch, and its output is y."""
    inputs = [declared(f"x{n}", (BATCH, *x.shape[1:]), x.dtype) for n, x in enumerate(examples)]
    graph = helper.make_graph([], "formula", inputs, [])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    builder = Builder(model)
    result = formula(
        *(builder.value(f"x{n}", x.shape[1:], x.dtype) for n, x in enumerate(examples))
    )
    builder.name(result, "y")
    model.graph.output.append(declared("y", (BATCH, *result.shape[1:]), result.dtype))
    return model


def in_onnx_runtime(formula, *arrays):
    session = open_session(graph_of(formula, *arrays).SerializeToString(), CPU)
    return session.run(None, {f"x{n}": array for n, array in enumerate(arrays)})[0]


def in_torch(formula, *arrays):
    return formula(*(InTorch(torch.tensor(array)) for array in arrays)).tensor.numpy()


def in_numpy(formula, *arrays):
    with np.errstate(all="ignore"):
        return formula(*arrays)

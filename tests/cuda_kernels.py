"""The kernels of ONNX Runtime's CUDA provider. One node without a kernel rules out a CUDA graph.

They are those for opset 18 in ONNX Runtime's `docs/OperatorKernels.md`. Control flow and operators
whose shapes depend on the data are left out, since they cannot be captured. Check any other
operator against that page before adding it.
"""

import onnx
from onnx import TensorProto

OPSET = 18

ANY_TYPE = """Cast Concat ConstantOfShape Expand Flatten Gather GatherElements GatherND Identity
Reshape ScatterElements ScatterND Shape Slice Split Squeeze Transpose Trilu Unsqueeze Equal"""
NUMBERS = """Abs Add Clip CumSum Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Pow
ReduceMax ReduceMin ReduceSum Sign Sub Tile TopK Where"""
FLOATS = """ArgMax ArgMin Ceil Cos Einsum Erf Exp Floor Gemm IsInf IsNaN Log LogSoftmax MatMul Pad
Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMean ReduceProd ReduceSumSquare Relu Round
Sigmoid Sin Softmax Softplus Softsign Sqrt Sum Tanh"""
BOOLEANS = "And Not Or Pad Xor"

KERNELS = {
    TensorProto.FLOAT: {*ANY_TYPE.split(), *NUMBERS.split(), *FLOATS.split()},
    TensorProto.DOUBLE: {*ANY_TYPE.split(), *NUMBERS.split(), *FLOATS.split()},
    TensorProto.INT64: {*ANY_TYPE.split(), *NUMBERS.split()},
    TensorProto.BOOL: {*ANY_TYPE.split(), *BOOLEANS.split()},
}


def nodes_without_a_kernel(model):
    """Each as its operator and the type of its data."""
    assert {(each.domain, each.version) for each in model.opset_import} == {("", OPSET)}
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.output, *graph.value_info)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    missing = set()
    for node in graph.node:
        if node.op_type == "Constant":  # It becomes a weight as the file loads.
            continue
        # The first input of `Where` is its condition.
        dtype = types[node.input[1 if node.op_type == "Where" else 0]]
        if node.op_type not in KERNELS.get(dtype, ()):
            missing.add((node.op_type, TensorProto.DataType.Name(dtype)))
    return missing

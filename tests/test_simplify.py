"""Each pass over a graph takes out the nodes that it should, and changes no result."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from teb_deploy.export.simplify import simplify
from teb_deploy.export.specialise import specialise
from teb_deploy.runtime.backends.onnx import run_unoptimised
from teb_deploy.runtime.ports import Port

CONSTANTS = """
float one = {1}, float[2] zeros = {0, 0}, float[2,1,2] ones = {1, 1, 1, 1}, bool[2] yes = {1, 1},
float[2,3] weight = {1, 2, 3, 4, 5, 6}, float[3] bias = {7, 8, 9}, float[2,2] square = {1, 2, 3, 4},
int64[2] sizes = {1, 2}, int64[2] halves = {1, 1}, int64[1] flat = {-1}, int64[2] pairs = {-1, 2},
float[2] steps = {2, 3}, float[2] twos = {2, 2}, float tiny = {1e-9}, float huge = {1e30},
double far = {1e30}, float[1,2] row = {4, 5}, int64[3] deep = {-1, 1, 2}, int64[2] wide = {2, -1},
int64[2] both = {0, 1}, int64[1] first = {0}, int64[1] second = {1}, int64[2] swapped = {1, 0},
int64[1] last = {20}
"""
LONG = "a = Concat<axis=1>(x, x, x, x, x, x, x, x, x, x)  b = Exp(a)"
CASES = {
    # Arithmetic.
    "a = Mul(one, x)  b = Add(a, zeros)  c = Where(yes, b, one)  y = Neg(c)": "Neg",
    "a = Mul(x, ones)  y = Exp(a)": "Mul Exp",
    "a = Cast<to=11>(x)  b = Cast<to=1>(a)  y = Exp(b)": "Exp",
    "a = Cast<to=7>(x)  y = Cast<to=1>(a)": "Cast Cast",
    "a = Less(x, steps)  b = Cast<to=1>(a)  y = Greater(b, zeros)": "Less",
    "a = Gather<axis=1>(x, first)  y = MatMul(a, ones)": "Gather Mul",
    "a = Gather<axis=1>(x, first)  y = MatMul(a, row)": "Gather MatMul",
    "a = Abs(x)  y = ReduceSum(a, second)": "ReduceL1",
    "a = Mul(x, x)  y = ReduceSum<keepdims=0>(a, second)": "ReduceSumSquare",
    "a = Mul(x, steps)  y = ReduceSum(a, second)": "Mul ReduceSum",
    """a = Abs(x)  b = Div(a, twos)  c = Add(b, one)  y = Div(x, c)""": "Div Softsign Mul",
    "a = Gemm<beta=0.0>(x, square)  b = Add(x, a)  y = Neg(b)": "Gemm Neg",
    "a = Gemm(x, weight, bias)  b, c = Split<axis=1>(a, sizes)  y = Exp(c)": "Gemm Exp",
    # Constants.
    "a = Gemm(x, weight, bias)  b = Mul(bias, a)  y = Exp(b)": "Gemm Exp",
    "a = Gemm<transB=1>(x, square)  b = Div(a, steps)  y = Exp(b)": "Gemm Exp",
    "a = Gemm(x, square, x)  b = Mul(a, steps)  y = Exp(b)": "Gemm Mul Exp",
    "a = Neg(x)  y = MatMul(a, weight)": "MatMul",
    "a = Div(x, twos)  b = Add(a, steps)  c = Mul(b, steps)  y = Exp(c)": "Div Add Exp",
    "a = Sub(x, twos)  b = Div(a, steps)  c = Add(b, one)  y = Exp(c)": "Sub Div Exp",
    "a = Add(x, one)  b = Add(a, one)  y = Mul(a, b)": "Add Add Mul",
    "a = Add(x, one)  b = Add(a, tiny)  y = Log(b)": "Add Add Log",
    "a = Mul(x, huge)  b = Mul(a, huge)  y = Exp(b)": "Mul Mul Exp",
    "a = Mul(x, twos)  b = Cast<to=11>(a)  c = Mul(b, far)  y = Log(c)": "Mul Cast Mul Log",
    # Movement.
    "a = Concat<axis=1>(x, x)  b = Concat<axis=-1>(x, x)  y = Mul(a, b)": "Gather Mul",
    "e = Exp(x)  a = Concat<axis=1>(x, e)  y = Concat<axis=1>(a, x)": "Exp Concat",
    "e = Exp(x)  a = Concat<axis=0>(x, e)  y = Concat<axis=1>(a, a)": "Exp Concat Gather",
    "e = Exp(x)  a = Concat<axis=1>(e, x)  y = Gather<axis=1>(a, both)": "Exp",
    "a = Reshape(x, deep)  b = Flatten(a)  y = Neg(b)": "Neg",
    "a = Reshape(x, deep)  y = Transpose<perm=[0,2,1]>(a)": "Reshape",
    "a = Reshape(x, wide)  y = Transpose<perm=[1,0]>(a)": "Reshape Transpose",
    "a = Reshape(x, deep)  y = ReduceMean<keepdims=0>(a, second)": "Reshape",
    "a = Gather<axis=1>(x, swapped)  y = Reshape(a, deep)": "Gather",
    "a = Gather<axis=1>(x, swapped)  b = Gather<axis=1>(a, swapped)  y = Neg(b)": "Neg",
    # Kernels.
    "a = Gather<axis=1>(x, first)  b = Gather<axis=1>(x, second)  y = Sub(a, b)": "Split Sub",
    "y = Slice(x, first, second, second)": "Gather",
    f"{LONG}  y = Slice(b, second, last, second)": "Concat Exp Slice",
    "a = Mul(x, ones)  y = Transpose<perm=[2,0,1]>(a)": "Mul Transpose",
    "a = Mul(x, ones)  y = Transpose<perm=[2,1,0]>(a)": "Mul Transpose Transpose",
}


def simplified(model, port):
    """As export does it, after checking that the results stay, on some NaNs too."""
    shaped = onnx.load_from_string(model.SerializeToString())
    specialise(shaped, {"x": port})
    simple = ir.from_proto(shaped)
    simplify(simple)
    result = ir.to_proto(simple)
    onnx.checker.check_model(result, full_check=True)
    for batch in (1, 2, 7):
        x = np.random.default_rng(batch).normal(size=(batch, *port.shape)).astype(port.dtype)
        x[1:2].flat[:1] = np.nan
        both = (run_unoptimised(each.SerializeToString(), {"x": x}) for each in (result, model))
        tolerance = 1e-4 if port.dtype == "float32" else 1e-9
        for found, wanted in zip(*both, strict=True):
            np.testing.assert_allclose(found, wanted, tolerance, tolerance / 100, strict=True)
    return result.graph


def parsed(body):
    head = '<ir_version: 10, opset_import: ["": 18]> g (float[batch,2] x) => (y)'
    return onnx.parser.parse_model(f"{head} <{CONSTANTS}> {{{body}}}")


@pytest.mark.parametrize(("body", "left"), CASES.items())
def test_a_pass(body, left):
    graph = simplified(parsed(body), Port((2,), "float32"))
    assert [node.op_type for node in graph.node] == left.split()


@pytest.mark.parametrize(("name", "shape"), [("twos", [1, 1]), ("steps", [1, 2])])
def test_a_constant_has_the_rank_of_the_result_and_no_repeats(name, shape):
    graph = simplified(parsed(f"y = Sub({name}, x)"), Port((2,), "float32"))
    assert [constant.dims for constant in graph.initializer] == [shape]


def test_lengths_that_are_unknown_are_not_taken_for_equal():
    # The choice always falls on x, but it also broadcasts x to the length of z.
    model = ir.from_onnx_text("""<ir_version: 10, opset_import: ["": 18]>
        g (float[?] x, float[?] z) => (float[?] y) <bool yes = {1}, float[?] a>
        {a = Where(yes, x, z)  y = Neg(a)}""")
    simplify(model)
    assert [node.op_type for node in model.graph] == ["Where", "Neg"]


class RandomGraph:
    """Moves and linear arithmetic on random earlier values, most often on the latest."""

    BATCH = 101
    """It stands for the batch in each shape. Any multiple of it is the batch's axis."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.shapes = [], [], {"x": (self.BATCH, 2, 1, 6)}
        moves = [self.reshape, self.transpose, self.gather, self.slice, self.split, self.concat]
        sums = [self.with_constant, self.with_constant, self.with_sibling, self.product, self.total]
        for _ in range(25):
            names = [*self.shapes]
            name = names[-min(self.random.geometric(0.7), len(names))]
            self.random.choice(moves + sums * (seed % 3))(name, self.shapes[name])

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        ends = [name for name in self.shapes if name not in read]
        outputs = dict.fromkeys([*ends[::2], ends[-1], self.random.choice([*self.shapes][1:])])
        x = helper.make_tensor_value_info("x", onnx.TensorProto.DOUBLE, ["batch", 2, 1, 6])
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", [x], results, self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])

    def add(self, operator, inputs, *shapes, **attributes):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        names = [f"v{len(self.shapes) + at}" for at in range(len(shapes))]
        self.shapes |= zip(names, map(tuple, shapes), strict=True)
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))

    def constant(self, values):
        self.constants.append(numpy_helper.from_array(np.array(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def fixed_axes(self, shape):
        """One at random, or none if the batch's is the only one."""
        axes = [axis for axis, length in enumerate(shape) if length % self.BATCH]
        return self.random.permutation(axes)[:1].tolist()

    def sibling(self, fits):
        return str(self.random.choice([name for name in self.shapes if fits(self.shapes[name])]))

    def reshape(self, name, shape):
        """Half of these mix the streams."""
        factors = [*shape, 1] if self.random.random() < 0.5 else self.random.permutation(shape)
        cuts = np.sort(self.random.integers(len(factors) + 1, size=self.random.integers(4)))
        new = [int(part.prod()) for part in np.split(np.array(factors), cuts)]
        self.add("Reshape", [name, [n if n % self.BATCH else -1 for n in new]], new)

    def transpose(self, name, shape):
        order = self.random.permutation(len(shape)).tolist()
        self.add("Transpose", [name], [shape[axis] for axis in order], perm=order)

    def gather(self, name, shape):
        for axis in self.fixed_axes(shape):
            size = self.random.integers(1, 4, self.random.integers(3)).tolist()
            indices = self.random.integers(-shape[axis], shape[axis], size)
            self.add("Gather", [name, indices], replaced(shape, axis, *size), axis=axis)

    def slice(self, name, shape):
        for axis in self.fixed_axes(shape):
            start = self.random.integers(-shape[axis], shape[axis])
            step = self.random.choice([1, 1, 2, -1])
            length = len(range(shape[axis])[start::step])
            bounds = [start], [10**6 * step], [axis - len(shape)], [step]
            self.add("Slice", [name, *bounds], replaced(shape, axis, length))

    def split(self, name, shape):
        for axis in self.fixed_axes(shape):
            sizes = np.diff(np.unique([0, shape[axis], *self.random.integers(shape[axis], size=2)]))
            parts = (replaced(shape, axis, int(size)) for size in sizes)
            self.add("Split", [name, sizes], *parts, axis=axis)

    def concat(self, name, shape):
        axis = int(self.random.integers(len(shape)))
        other = self.sibling(lambda each: each == shape)
        self.add("Concat", [other, name], replaced(shape, axis, 2 * shape[axis]), axis=axis)

    def with_constant(self, name, shape):
        size = [n if n % self.BATCH and self.random.random() < 0.5 else 1 for n in shape]
        values = self.random.uniform(0.5, 2, size[self.random.integers(len(size) + 1) :])
        operands = [name, values * self.random.choice([-1, 1])][:: self.random.choice([1, 1, -1])]
        self.add(self.random.choice(["Add", "Sub", "Mul", "Div"]), operands, shape)

    def with_sibling(self, name, shape):
        other = self.sibling(lambda each: each == shape)
        self.add(self.random.choice(["Add", "Sub", "Mul"]), [other, name], shape)

    def product(self, name, shape):
        if len(shape) > 1 and shape[-1] % self.BATCH:
            weight = self.random.normal(size=(shape[-1], 3)) / math.sqrt(shape[-1])
            self.add("MatMul", [name, weight], (*shape[:-1], 3))

    def total(self, name, shape):
        for axis in self.fixed_axes(shape):
            operator = self.random.choice(["ReduceSum", "ReduceMean"])
            self.add(operator, [name, [axis]], replaced(shape, axis), keepdims=0)


def replaced(shape, axis, *lengths):
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


# In the last graph, an output is also the first half of a transposition.
@pytest.mark.parametrize("seed", [*range(150), 1158])
def test_a_random_graph_keeps_its_results(seed):
    model = RandomGraph(seed).model()
    graph = simplified(model, Port((2, 1, 6), "float64"))
    assert [each.name for each in graph.output] == [each.name for each in model.graph.output]

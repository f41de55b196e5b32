"""One stream's step as C99, with no heap. emx-onnx-cgen writes the arithmetic."""

import re
from dataclasses import dataclass

import numpy as np
import onnx
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from emx_onnx_cgen.errors import CompilerError
from onnx import numpy_helper

from teb_deploy.answers.tracing.in_onnx import declared
from teb_deploy.data.recording import Array
from teb_deploy.runtime.c.graph import SIDE_BY_SIDE, Untranslatable, for_one_stream, tensors
from teb_deploy.runtime.ports import Port, Ports

MAX_WEIGHTS = 4_000_000
"""The source takes 16 bytes for each, and the compiler many times that in memory."""
MAX_STACK_BYTES = 512 << 10
"""Half of a thread's stack on Windows, which is the smallest that Python commonly gets."""
MAX_WORKING_BYTES = 256 << 20
"""Well within the 2 GiB that a library's static data can address."""

C_TYPES = {"float64": "double", "float32": "float", "bool": "bool"}
_SMALL_CONSTANT = 64
"""Up to this many values, a constant may be a shape or a bound that the generator must see."""
_VALUES_PER_LINE = 6
_GRAPH = "teb_graph"

_SUMS_IN_TURN = re.compile(
    r"""(?P<each_sum>for\ \(idx_t\ (?P<index>\w+)\ =\ 0;\ \w+\ <\ (?P<count>\d+);[^{]*)\{
    \s* (?P<type>float|double)\ acc\ =\ 0\.0f?;
    \s* (?P<each_term>for\ [^{]*)\{ (?P<terms>[^{}]*) \}
    (?P<result>[^{}]*) \}""",
    re.VERBOSE,
)
"""How the generator writes a product or a reduction. Compilers vectorise only the inner loop."""
_SUMS_SIDE_BY_SIDE = """\
{type} acc[{count}];
{each_sum}acc[{index}] = 0;
TEB_AS_WRITTEN {each_term}{each_sum}{{{terms}}}
{each_sum}{{{result}}}"""

_DECLARATIONS = """\
/* One tick, in the data's own units. A class is its index, and NaN a missing value. */
typedef struct {{
{inputs}
}} {prefix}_input;

/* What is known at that tick. A value that is not defined yet is NaN. */
typedef struct {{
{outputs}
}} {prefix}_output;

/* All that one stream remembers. Zeros are a fresh stream. */
typedef struct {{
{state}
}} {prefix}_state;

/* Start a stream afresh. */
void {prefix}_reset({prefix}_state *state);

/* Take one tick, and advance `state` in place. */
void {prefix}_step({prefix}_state *state, const {prefix}_input *input, {prefix}_output *output);
"""

_DEFINITIONS = """\
#include <string.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Do not build this with -ffast-math: it removes the guard against missing values."
#endif

/* Where a step keeps its intermediate values. */
#if {is_too_large:d} || defined(TEB_STATIC_MEMORY)
#define TEB_STORAGE static
#else
#define TEB_STORAGE
#endif

#ifdef __GNUC__
#define TEB_ALIGNED __attribute__((aligned(64)))
#else
#define TEB_ALIGNED
#endif

/* This keeps an outer loop as it is, so that the inner one is vectorised. */
#ifdef __clang__
#define TEB_AS_WRITTEN _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define TEB_AS_WRITTEN
#endif

/* TEB_ARRAY passes an array as one of whatever shape the parameter has. */
#ifdef __cplusplus
namespace {{
struct teb_pointer {{
    const void *address;
    template <typename T> operator T *() const {{ return (T *)address; }}
}};
}}
#define TEB_ARRAY(array) teb_pointer{{array}}
#define restrict
#else
#define TEB_ARRAY(array) (void *)array
#endif

{graph}
{weights}

void {prefix}_reset({prefix}_state *state) {{
    memset(state, 0, sizeof *state);
}}

void {prefix}_step({prefix}_state *state, const {prefix}_input *input, {prefix}_output *output) {{
    TEB_STORAGE {prefix}_state next;
    {call}(
        {arguments});
    *state = next;
}}
"""


@dataclass(frozen=True)
class Source:
    declarations: str
    definitions: str
    working_bytes: int
    """The most that a step's intermediate values take."""

    @property
    def is_reentrant(self) -> bool:
        """Whether those are on the stack. Otherwise they are static, and steps must take turns."""
        return self.working_bytes <= MAX_STACK_BYTES


def translate(content: bytes, ports: Ports, prefix: str) -> Source:
    """The step in the ONNX file `content`. Every symbol that it exports starts with `prefix`."""
    model = for_one_stream(content, ports)
    working_bytes = _measure(model.graph)
    weights = _take_weights(model.graph)
    arguments = [
        *("state" if name == "state" else f"&input->{name}" for name in ports.graph_inputs),
        *weights,
        *("&next" if name == "next_state" else f"&output->{name}" for name in ports.graph_outputs),
    ]
    declarations = _DECLARATIONS.format(
        prefix=prefix,
        inputs=_members(ports.inputs),
        outputs=_members(ports.outputs),
        state=_members({"values": ports.state}),
    )
    definitions = _DEFINITIONS.format(
        prefix=prefix,
        graph=_generate(model),
        weights="\n".join(_array(name, values) for name, values in weights.items()),
        is_too_large=working_bytes > MAX_STACK_BYTES,
        call=_GRAPH,
        arguments=",\n        ".join(f"TEB_ARRAY({argument})" for argument in arguments),
    )
    return Source(declarations, definitions, working_bytes)


def _measure(graph: onnx.GraphProto) -> int:
    """The bytes of all intermediate values, for a graph that is within the limits."""
    forms = tensors(graph)
    weights = sum(forms[tensor.name].size for tensor in graph.initializer)
    if weights > MAX_WEIGHTS:
        raise Untranslatable(f"it has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
    results = [forms[name] for node in graph.node for name in node.output if name]
    working_bytes = sum(result.size * np.dtype(result.dtype).itemsize for result in results)
    if working_bytes > MAX_WORKING_BYTES:
        raise Untranslatable(f"one step needs over {MAX_WORKING_BYTES >> 20} MiB of memory")
    return working_bytes


def _take_weights(graph: onnx.GraphProto) -> dict[str, Array]:
    """Turn large constants into inputs: the generator is slow to write them, and aligns none."""
    weights = {}
    for position, tensor in reversed([*enumerate(graph.initializer)]):
        values = numpy_helper.to_array(tensor)
        if values.size > _SMALL_CONSTANT and values.dtype.kind == "f" and np.isfinite(values).all():
            weights[f"teb_{tensor.name}"] = values
            graph.input.append(declared(tensor.name, values.shape, values.dtype.name))
            del graph.initializer[position]
    return weights


def _generate(model: onnx.ModelProto) -> str:
    # Thresholds of 0 keep the generator from using the heap, and from reading weights from a file.
    options = CompilerOptions(
        model_name=_GRAPH,
        fp32_accumulation_strategy="simple",
        large_temp_threshold_bytes=0,
        large_weight_threshold=0,
    )
    try:
        code = Compiler(options).compile(model)
    except CompilerError as error:
        raise Untranslatable(str(error).partition("\n")[0]) from error
    # The generator has no options for what follows, so its text is edited. In that text, our
    # tensors are named v0, v1, …, and intermediate values tmp0_v7, tmp1_v8, ….
    edits = {
        # Its symbols become private to the file, so that one program can hold several models.
        # The function that would load weights from a file has nothing to do, and goes.
        r"^extern const .*\n": "",
        r"^(?=const EMX_UNUSED )": "static ",
        rf"^(?=void {_GRAPH}\()": "static ",
        rf"^_Bool {_GRAPH}_load\([^}}]*}}\n": "",
        # C++ has only the other name for this type.
        r"\b_Bool\b": "bool",
        # Strict C99 does not let an array of arrays become const by being passed.
        r"(?<=[( ])(tmp\d+_\w+|v\d+)(?=(, \w+)*\);$)": r"TEB_ARRAY(\1)",
        # Intermediate values are on the stack, unless they are to be static.
        r"^( +)(?=\w+ (tmp\d+|best)_\w+(\[\d+\])+;$)": r"\1TEB_STORAGE ",
    }
    for pattern, replacement in edits.items():
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    return _SUMS_IN_TURN.sub(_side_by_side, code)


def _side_by_side(sums: re.Match[str]) -> str:
    """The same sums with their two loops swapped, if the terms of neighbours are contiguous."""
    if int(sums["count"]) not in SIDE_BY_SIDE or f"[{sums['index']}];" not in sums["terms"]:
        return sums[0]
    terms, result = (
        re.sub(r"\bacc\b", f"acc[{sums['index']}]", sums[part]) for part in ("terms", "result")
    )
    return _SUMS_SIDE_BY_SIDE.format_map(sums.groupdict() | {"terms": terms, "result": result})


def _members(ports: dict[str, Port]) -> str:
    return "\n".join(
        f"    {C_TYPES[port.dtype]} {name}{f'[{port.size}]' if port.shape else ''};"
        for name, port in ports.items()
    )


def _array(name: str, values: Array) -> str:
    # Nine digits restore every float32, and seventeen every float64.
    literal = "{:.8e}f," if values.dtype == np.float32 else "{:.16e},"
    literals = [*map(literal.format, values.ravel().tolist())]
    lines = (
        "".join(literals[start : start + _VALUES_PER_LINE])
        for start in range(0, len(literals), _VALUES_PER_LINE)
    )
    declaration = f"static const {C_TYPES[values.dtype.name]} {name}[{values.size}] TEB_ALIGNED"
    return "\n".join([f"{declaration} = {{", *lines, "};"])

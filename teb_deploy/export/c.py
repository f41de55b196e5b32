"""The step as one C99 source and its header."""

import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.values import SMOOTHING
from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.runtime.c import compiler
from teb_deploy.runtime.c.backend import CompiledBackend
from teb_deploy.runtime.c.library import entry_points
from teb_deploy.runtime.engine import Engines, cpu_engines
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import GRAVEST_FIRST, ModelInfo, UsualRange

with needs("compile"):
    from teb_deploy.runtime.c.graph import Untranslatable
    from teb_deploy.runtime.c.source import C_TYPES, Source, translate

_HEADER = """\
/* One stream's step of a teb-deploy model. It needs libm, and no heap.
 * {memory} */
#ifndef {macros}_H
#define {macros}_H

#include <math.h>
#include <stdbool.h>

{constants}

#ifdef __cplusplus
extern "C" {{
#endif

typedef {real} {prefix}_real;

{declarations}
/* Start afresh after a long pause, but keep the alarms that are in force. */
static inline void {prefix}_forget_history({prefix}_state *state) {{
    for (int i = 0; i < {macros}_STATE_SIZE - {macros}_ALARM_STATE_SIZE; i++) {{
        state->values[i] = 0;
    }}
}}

#ifdef __cplusplus
}}
#endif

#endif
"""
_DISTRIBUTION = """
/* `distribution` has the forecast with the source and then without, each by lead. A lead, like
 * `last_distribution`, has each target's numbers from its offset on. By the target's kind:
 *   real      4 weights, 4 locations and 4 scales of Student's t, with the degrees in FREEDOM
 *   positive  the same, where all chance below zero is a mass at zero
 *   count     3 weights, 3 means m and 3 sizes r of negative binomials, of variance m + m * m / r
 *   class     each class's chance
 *   angle     3 weights, 3 directions and 3 concentrations of von Mises; TURN spans 2 pi
 * Where a target has a FLOOR or a CEILING, all chance beyond that is a mass at it. */"""
_PAUSES = """
/* A pause of more than MAX_GAP steps of STEP_SECONDS leaves rows out. Step a row of NaN for each,
   or forget the stream's history if they are more than LONGEST_BLANK. */"""
_ON_THE_STACK = """\
A step's working memory is on the stack, so each thread can step its own state. For a small
 * stack, build the source with -DTEB_STATIC_MEMORY, and run one step at a time."""
_ALARMS = """
/* `alarms` and `blame` go by alarm, gravest first, then by watched column: sources, targets, given.
   alarms[ALARM_SURGE * WATCHED_COUNT + column] is true while a surge names that column. Of the
   columns that an alarm names, the one with the highest `blame` is the most to blame. */"""
_THRESHOLDS = """
/* The alarms' thresholds, for a host to show. The step applies them itself, so a change here has no
   effect. INFINITY is an alarm that this model never raises. */"""
_ALARM_ARRAYS = """\
/* SURPRISE and its allowance go by target.
   BLANK_ROWS and FROZEN_ROWS go by column: source, target, given.
   USUAL_RANGES goes by `series`, from 0, then by source and target: low, high, below, above. */"""
_STATIC = "A step's working memory is too large for a stack and is static: run one step at a time."


@dataclass(frozen=True)
class CFiles:
    header: str
    source: str
    as_library: str
    """The two as one text, with the entry points that the runtime calls."""


def to_c(onnx_file: bytes, info: ModelInfo, stem: str) -> CFiles:
    """The texts of `stem`.h and `stem`.c, whose symbols are named after `stem`."""
    prefix, ports = "teb_" + re.sub("[^a-z0-9]", "_", stem.lower()), Ports.of(info)
    try:
        step = translate(onnx_file, ports, prefix)
    except Untranslatable as reason:
        raise TebError(f"This model cannot be written as C: {reason}.", "Use ONNX.") from reason
    header = _HEADER.format(
        memory=_ON_THE_STACK if step.is_reentrant else _STATIC,
        macros=prefix.upper(),
        constants="\n".join(_constants(info, step, prefix.upper())),
        real=C_TYPES[info.schema.dtype],
        prefix=prefix,
        declarations=step.declarations,
    )
    return CFiles(
        header,
        source=f'#include "{stem}.h"\n\n{step.definitions}',
        as_library=header + step.definitions + entry_points(ports, prefix, step.is_reentrant),
    )


@contextmanager
def built(files: CFiles, info: ModelInfo) -> Iterator[Engines]:
    """Engines that run this very source at every width, to check it with."""
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        library = Path(scratch, "step.so")
        library.write_bytes(compiler.build(files.as_library))
        yield cpu_engines(CompiledBackend(library), info)


def _constants(info: ModelInfo, step: Source, prefix: str) -> Iterator[str]:
    schema, ports = info.schema, Ports.of(info)

    def define(name: str, value: object) -> str:
        return f"#define {prefix}_{name.upper()} {value}"

    yield define("head_digest", _string(info.head_digest))
    yield define("history", schema.history)
    yield define("horizon", schema.horizon)
    yield define("working_bytes", step.working_bytes)
    yield (
        "\n/* A stream is ready after WARM_UP rows. It needs as many again once a column has been\n"
        "   missing for more than about LONGEST_BLANK rows in a row. */"
    )
    yield define("warm_up", schema.warm_up)
    yield define("longest_blank", schema.longest_blank)
    if schema.step_seconds:
        yield _PAUSES
        yield define("step_seconds", _number(schema.step_seconds))
        yield define("max_gap", _number(schema.longest_pause / schema.step_seconds))

    yield "\n/* How many values each array holds. A forecast goes by lead, then by target. */"
    for name, port in (ports.graph_inputs | ports.outputs).items():
        if port.shape:
            yield define(f"{name}_size", port.size)
    yield "/* So many values at the end of the state belong to the alarms. */"
    yield define("alarm_state_size", info.alarm_state_size)

    if info.is_whole:
        yield "\n/* The scores that the output has beyond `kl` and `gain`. */"
        yield from (define(f"has_{score}", 1) for score in info.derived_scores)
        yield _ALARMS
        yield from (define(name, value) for name, value in _alarm_axes(info))
    if info.quantile_levels:
        yield "\n/* `quantiles` holds a forecast for each of these levels. */"
        yield define("quantile_count", len(info.quantile_levels))
        yield define("quantile_levels", _initialiser(map(_number, info.quantile_levels)))

    yield "\n/* Initialisers for arrays of UTF-8 strings. Columns are numbered from 0. */"
    for role, signal in schema.signals.items():
        if signal.columns:
            yield define(f"{role}_columns", _strings(signal.names))
        for position, column in enumerate(signal.columns):
            if column.classes:
                yield define(f"{role}_{position}_class_count", len(column.classes))
                yield define(f"{role}_{position}_classes", _strings(column.classes))

    if "ahead" in schema.extras:
        yield "/* `ahead` goes by lead, then by these columns. */"
        yield define("ahead_columns", _strings(schema.extras["ahead"].names))
    if schema.known_series:
        yield "/* `series` is a place in this list, from 1, or 0 for any other series. */"
        yield define("known_series", _strings(schema.known_series))
    if info.freedom:
        yield _DISTRIBUTION
        yield from (define(name, value) for name, value in _distribution_constants(info))

    yield _THRESHOLDS
    if info.thresholds.blank_rows:
        yield _ALARM_ARRAYS
    yield from (define(name, value) for name, value in _thresholds(info))


def _alarm_axes(info: ModelInfo) -> Iterator[tuple[str, object]]:
    yield "alarm_count", len(GRAVEST_FIRST)
    yield "alarm_names", _strings(GRAVEST_FIRST)
    for position, alarm in enumerate(GRAVEST_FIRST):
        yield f"alarm_{alarm}", position
    columns = watched_names(info.schema)
    yield "watched_count", len(columns)
    yield "watched_columns", _strings(columns)


def _thresholds(info: ModelInfo) -> Iterator[tuple[str, str]]:
    """docs/alarms.md gives the rules that use them."""
    thresholds, schema = info.thresholds, info.schema
    for name in ("link_lost", "gain_clip", "gain_allowance", "surge", "surge_release"):
        yield name, _number(getattr(thresholds, name))
    yield "start_rows", str(thresholds.start_rows)
    for name in ("surprise", "surprise_allowance", "blank_rows", "frozen_rows"):
        if levels := getattr(thresholds, name):
            yield name, _initialiser(map(_number, levels))
    if thresholds.usual_ranges:
        yield "smoothing", _number(SMOOTHING)
        by_series = [thresholds.series_ranges.get(name) for name in schema.known_series]
        rows = (map(_range, own or thresholds.usual_ranges) for own in (None, *by_series))
        yield "usual_ranges", _initialiser(map(_initialiser, rows))


def _range(usual: UsualRange | None) -> str:
    if usual is None:
        return "{-INFINITY, INFINITY, 0, 0}"
    return _initialiser(map(_number, (usual.low, usual.high, usual.below, usual.above)))


def _distribution_constants(info: ModelInfo) -> Iterator[tuple[str, str]]:
    targets = info.schema.target.columns
    offsets = accumulate((column.parameters for column in targets[:-1]), initial=0)
    yield "target_kinds", _strings(column.kind for column in targets)
    yield "target_offsets", _initialiser(map(str, offsets))
    yield "freedom", _initialiser(map(_number, info.freedom))
    for position, column in enumerate(targets):
        if column.turn:
            yield f"target_{position}_turn", _initialiser(map(_number, column.turn))
        for end, bound in (("floor", column.floor), ("ceiling", column.ceiling)):
            if bound is not None:
                yield f"target_{position}_{end}", f"({_number(bound)})"


def _number(value: float | None) -> str:
    return repr(float(value)) if value is not None and math.isfinite(value) else "INFINITY"


def _strings(texts: Iterable[str]) -> str:
    return _initialiser(map(_string, texts))


def _initialiser(values: Iterable[str]) -> str:
    return "{" + ", ".join(values) + "}"


def _string(text: str) -> str:
    """A literal with every byte in octal that could end it, or start a comment or a trigraph."""
    data = text.encode(errors="backslashreplace")
    escaped = re.sub(rb"[^\w .,:()-]", lambda match: b"\\%03o" % ord(match[0]), data)
    return f'"{escaped.decode()}"'

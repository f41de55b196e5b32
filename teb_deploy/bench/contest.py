"""Who takes part in a benchmark, and on what input."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from teb_deploy.bench import plain
from teb_deploy.bench.timing import Stepper, Tick, Timing, race
from teb_deploy.console import note
from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs
from teb_deploy.files import StrPath
from teb_deploy.registry import cache
from teb_deploy.registry.api import resolve
from teb_deploy.registry.artifact import Artifact, matching
from teb_deploy.runtime.backends.onnx_cuda import cuda_session
from teb_deploy.runtime.backends.onnx_file import OnnxFile
from teb_deploy.runtime.comparison import probe, probe_extras
from teb_deploy.runtime.model import Model, is_torchscript, load, locate
from teb_deploy.runtime.opened import gpu_index
from teb_deploy.schema import ModelInfo

WIDTHS = (1, 64, 1024)
OURS, SCORES_ONLY, ON_CPU = "teb-deploy", "teb-deploy, scores only", "teb-deploy on the CPU"
UNCOMPILED = "teb-deploy, uncompiled"
BOUND, PLAIN = "bare bound call", "plain run loop"
EAGER, TORCHSCRIPT = "eager PyTorch", "TorchScript"

_MOST_TICKS = 256
"""Contenders cycle through their input, and this many ticks keep it changing."""
_INPUT_VALUES = 1 << 21
"""Wide input gets fewer ticks, so that all of them take about 16 MB."""

Entrant = Model | Callable[[int], Stepper]
"""A model in our runtime, or what makes a stepper for a number of streams."""


@dataclass(frozen=True)
class Benchmark:
    device: str
    timings: list[Timing]
    left_out: str | None
    """Why PyTorch took no part."""
    cpu_is_faster_for: list[int]
    """On a GPU, the numbers of streams at which the CPU has the lower p50."""


def bench(
    path: StrPath,
    device: str = "cpu",
    head: StrPath | None = None,
    seconds: float = 0.5,
    *,
    compile: bool = False,
) -> Benchmark:
    """Time a step of the model at `path`, each contender for about `seconds` at each width."""
    model, file = load(path, device, compile=compile), locate(path)
    entrants: dict[str, Entrant] = {OURS: model}
    entrants[SCORES_ONLY] = lambda width: partial(
        model.streams(width).step, scores_only=True, **_keywords(model.info, width)
    )
    if device != "cpu":
        entrants[ON_CPU] = load(path)
    if compile:
        entrants[UNCOMPILED] = load(path)
    if not is_torchscript(path):
        # The rivals get the bare step too, or they would pay for answers that ours does not give.
        bare_step = OnnxFile(file.read_bytes()).program(model.info, model.info.bare)
        entrants |= _onnx_rivals(bare_step, model.info.bare, device)
    stored, left_out = _find_head(model.info, file, head), None
    with ExitStack() as settings:
        try:
            entrants |= _torch_rivals(stored, device, settings)
        except TebError as error:
            left_out = str(error)
            note(f"Eager PyTorch and TorchScript are left out. {left_out}")
        # No progress bar: the thread that draws one would show in p99.
        note(f"Timing for about {math.ceil(len(WIDTHS) * len(entrants) * seconds)} s.")
        timings = [t for width in WIDTHS for t in _race_at(width, entrants, model.info, seconds)]
    p50 = {(timing.contender, timing.streams): timing.p50_us for timing in timings}
    cpu_wins = [width for width in WIDTHS if p50.get((ON_CPU, width), math.inf) < p50[OURS, width]]
    return Benchmark(device, timings, left_out, cpu_wins)


def ticks_for(info: ModelInfo, width: int) -> list[Tick]:
    """Changing input on the scale of the training data."""
    values = width * sum(signal.size for signal in info.schema.signals.values())
    count = min(max(_INPUT_VALUES // values, 2), _MOST_TICKS)
    return [*zip(*probe(info, count, width, np.random.default_rng(0)).values(), strict=True)]


def _race_at(
    width: int, entrants: dict[str, Entrant], info: ModelInfo, seconds: float
) -> list[Timing]:
    ticks = ticks_for(info, width)
    contenders = {
        name: enter(entrant, width, ticks)
        for name, entrant in entrants.items()
        if width > 1 or name != SCORES_ONLY
    }
    return race(contenders, width, seconds)


def enter(entrant: Entrant, width: int, ticks: list[Tick]) -> tuple[Stepper, list[Tick]]:
    """The entrant's step for `width` streams, and the ticks in the shape that it takes."""
    if not isinstance(entrant, Model):
        return entrant(width), ticks
    keywords = _keywords(entrant.info, width)
    step: Stepper
    if width > 1:
        step = entrant.streams(width).step
    else:
        step, ticks = entrant.stream().step, [tuple(part[0] for part in tick) for tick in ticks]
        keywords = {name: values[0] for name, values in keywords.items()}
    return partial(step, **keywords) if keywords else step, ticks


def _keywords(info: ModelInfo, width: int) -> dict[str, Any]:
    return probe_extras(info, width, np.random.default_rng(0)).keywords


def _onnx_rivals(content: bytes, info: ModelInfo, device: str) -> dict[str, Entrant]:
    if device != "cpu":
        return {PLAIN: partial(plain.run_loop, cuda_session(content, gpu_index(device)), info)}
    session = plain.default_session(content)
    return {
        BOUND: partial(plain.bare_call, session, info),
        PLAIN: partial(plain.run_loop, session, info),
    }


def _torch_rivals(head: Artifact | None, device: str, settings: ExitStack) -> dict[str, Entrant]:
    with needs("train"):
        from teb_deploy.bench.pytorch import Weights
        from teb_deploy.train.resources import one_thread
    settings.enter_context(one_thread())
    if head is None:
        raise TebError(
            "This file's head is not in ./head, beside the file or in the cache.",
            f"Name it with {option('head')}.",
        )
    weights = Weights(head, device)
    return {EAGER: weights.eager, TORCHSCRIPT: weights.torchscript}


def _find_head(info: ModelInfo, file: Path, named: StrPath | None) -> Artifact | None:
    digest = info.head_digest
    if named is None:
        nearby = matching(Path("head"), digest) or matching(file.parent / "head", digest)
        return nearby or cache.get(digest)
    head = resolve(named, "head")
    if head.digest != digest:
        raise TebError(
            f"The model was exported from the head {digest[:19]!r}, not from {head.digest[:19]!r}.",
            f"Name that one, or leave out {option('head')}.",
        )
    return head

"""Choosing between engines by timing them, since the answer depends on model and processor.

Compiled C has almost no fixed cost, but reads the weights again for each stream. ONNX Runtime pays
for each node, but multiplies a whole batch at once.
"""

import time
from functools import cache

from teb_deploy.runtime.engine import Engine, Engines

_WIDEST_TRIAL = 1024
"""By then a call's fixed cost is under a tenth of it, so wider batches have the same winner."""
_TRIAL_ROUNDS = 8
_TRIAL_SECONDS = 0.05


def fastest_of(*rivals: Engines) -> Engines:
    """Engines that are, at each width, those of the rival that steps it soonest."""

    @cache
    def winner(width: int) -> Engines:
        seconds = _step_seconds([engines(width) for engines in rivals])
        return rivals[seconds.index(min(seconds))]

    return Engines(rivals[0].info, lambda width: winner(min(width, _WIDEST_TRIAL))(width))


def _step_seconds(scratch: list[Engine]) -> list[float]:
    """Each engine's least time of a few, since other work on the machine can only add to one.

    They take turns, so that a slow spell of the machine does not fall on one of them alone.
    """
    rounds: list[list[float]] = []
    while len(rounds) < _TRIAL_ROUNDS and sum(map(sum, rounds)) < _TRIAL_SECONDS:
        rounds.append([_second_step_seconds(engine) for engine in scratch])
    return [min(times) for times in zip(*rounds, strict=True)]


def _second_step_seconds(engine: Engine) -> float:
    engine.advance()  # This step takes the caches back from the rival.
    start = time.perf_counter()
    engine.advance()
    return time.perf_counter() - start

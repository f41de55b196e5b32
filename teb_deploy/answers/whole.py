"""The whole monitor's step: a model's bare step, and then the band, the scores and the alarms.

Every format's file is made from this. So is the monitor for a file that was stored without it, or
that is asked for other levels or another sensitivity.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from teb_deploy.answers import scores
from teb_deploy.answers.alarms.columns import watched_values
from teb_deploy.answers.alarms.links import LinkScores
from teb_deploy.answers.alarms.rules import AlarmRules, Observed
from teb_deploy.answers.alarms.state import state_size
from teb_deploy.answers.distributions.distribution import checked_levels
from teb_deploy.answers.flags import is_defined
from teb_deploy.answers.left_out import LeftOutFunction, without_each
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.schema import ModelInfo

BAND = (0.05, 0.5, 0.95)
"""The levels of a file's `quantiles`, unless others are named."""
MAX_LEVELS = 32
LEAST_TAIL = 1e-6
"""Of a level in a graph. Further out, a fixed number of operations no longer finds a count."""

Named = Mapping[str, Array]
"""A graph's inputs or outputs, by their names in docs/formats.md."""


def listed_levels(levels: Any) -> tuple[float, ...]:
    """A user's level or levels, checked, each once and in their order."""
    distinct = tuple(dict.fromkeys(checked_levels(levels).ravel().tolist()))
    if len(distinct) > MAX_LEVELS:
        raise TebError(
            f"{option('quantile')} takes up to {MAX_LEVELS} levels, not {len(distinct)}."
        )
    return distinct


def within_reach(levels: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(level for level in levels if LEAST_TAIL <= level <= 1 - LEAST_TAIL)


def whole_info(
    info: ModelInfo, levels: tuple[float, ...], sensitivity: float = 1.0, by_source: bool = False
) -> ModelInfo:
    """That of the model's whole step, with quantiles at these `levels` if it can give any."""
    alarm_state_size = state_size(info.schema)
    return replace(
        info,
        state_size=info.bare.state_size + alarm_state_size,
        alarm_state_size=alarm_state_size,
        quantile_levels=within_reach(levels) if info.has_distribution else (),
        has_expected_gain_by_source=by_source and bool(info.context_size),
        thresholds=info.thresholds.with_sensitivity(sensitivity),
    )


def whole_step(
    info: ModelInfo,
    bare_step: Callable[[Named], Named],
    left_out: LeftOutFunction | None,
    inputs: Named,
) -> dict[str, Array]:
    """The state is the bare step's, followed by that of the alarms."""
    bare_state, alarm_state = np.split(inputs["state"], [info.bare.state_size], 1)
    outputs = {**bare_step({**inputs, "state": bare_state})}

    if info.quantile_levels:
        outputs["quantiles"] = scores.quantiles(info, outputs, info.quantile_levels)
    if "expected_gain" in info.derived_scores:
        outputs["expected_gain"] = scores.expected_gain(info, outputs)
    if "surprise" in info.derived_scores:
        by_target = scores.surprise_by_target(info, outputs["last_distribution"], inputs["target"])
        outputs["surprise"] = scores.overall_surprise(by_target)
    if info.has_expected_gain_by_source:
        assert left_out is not None
        context = outputs["context"]
        gains = without_each(left_out, info, context, inputs["target"]).expected_gains(info)
        outputs["expected_gain_by_source"] = np.where(is_defined(context[:, :1]), gains, np.nan)

    is_start = is_fresh(bare_state) if info.thresholds.start_rows else None
    evidence = evidence_of(info, inputs, outputs, left_out, is_start)
    if evidence.links.source_gains is not None:
        outputs["gain_by_source"] = evidence.links.source_gains
    raised, alarm_state = AlarmRules(info.schema, info.thresholds).step(evidence, alarm_state)
    outputs["next_state"] = np.concatenate([outputs["next_state"], alarm_state], 1)
    return outputs | raised._asdict()


def is_fresh(bare_states: Array) -> Array:
    """Whether each stream of a table remembers no row: (streams, 1).

    A fresh state is all zeros. Any other holds a positive count of rows, so its largest number
    tells the two apart in one pass.
    """
    return np.less_equal(bare_states.max(1, keepdims=True), 0)


def evidence_of(
    info: ModelInfo,
    inputs: Named,
    outputs: Named,
    left_out: LeftOutFunction | None,
    is_start: Array | None,
) -> Observed:
    """What the alarms follow, from a bare step's inputs and outputs. See `Observed.is_start`."""
    kl, gain = (outputs[name][:, None].astype(float) for name in ("kl", "gain"))
    links, surprises = LinkScores(gain, outputs.get("misses")), None
    if info.follows_sources:
        assert left_out is not None
        without = without_each(left_out, info, outputs["last_context"], inputs["target"])
        source_gains = np.where(is_defined(gain), without.gains, np.nan)
        links = links._replace(source_gains=source_gains, source_misses=without.miss[:, 1:])
    if info.thresholds.surprise:
        # The trained stage adapts to a fault less than the forecast does.
        forecast = outputs["last_stage" if "last_stage" in outputs else "last_distribution"]
        surprises = scores.surprise_by_target(info, forecast, inputs["target"])
    values = watched_values(info.schema, inputs)
    rejected, series = outputs.get("rejected"), inputs.get("series")
    return Observed(values, kl, links, surprises, rejected, series, is_start)

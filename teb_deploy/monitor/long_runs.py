"""The whole step over many rows.

It takes each series' rows in turn, since alarms may remember any of them. That is slow for a long
series, so there the bare step goes first, in lanes, and then the same alarms follow in their own.
"""

import numpy as np

from teb_deploy.answers.alarms.lanes import by_array, follow_rows
from teb_deploy.answers.alarms.rules import AlarmRules, Observed
from teb_deploy.answers.left_out import rows_at_once
from teb_deploy.answers.whole import evidence_of, is_fresh
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.results import Step

_MOST_ROWS_IN_TURN = 400
"""The alarms' lanes take about this many calls to settle, so they gain nothing on fewer rows."""
_ROWS_AT_ONCE = 1024
"""Whose outputs are copied to work out their evidence."""


def run_with_alarms(
    model: Model, whole: Batches, rows: Recording, grouping: Grouping, states: Array
) -> tuple[Step, Array]:
    """The step of each row with its alarms, and each series' last state from its first."""
    if grouping.longest <= _MOST_ROWS_IN_TURN:
        steps, last_states = whole.run(rows, grouping, states)
        assert last_states is not None
        return steps, last_states

    bare_states, alarm_states = np.hsplit(states, [model.info.bare.state_size])
    steps, last_states = model.batches.run(rows, grouping, bare_states)
    assert last_states is not None
    # A series' first row here is a start only if its stream does not go on from earlier rows.
    is_start = rows.breaks[grouping.order, None]
    is_start[grouping.is_first] |= is_fresh(bare_states)
    evidence = _evidence(whole, rows, grouping, steps, is_start)
    rules = AlarmRules(model.schema, whole.info.thresholds)
    raised, alarm_states = follow_rows(rules, evidence, grouping.is_first, alarm_states)
    found = raised._asdict()
    if evidence.links.source_gains is not None:
        found["gain_by_source"] = evidence.links.source_gains
    outputs = steps.outputs() | {name: grouping.ungrouped(each) for name, each in found.items()}
    steps = Step.of(steps.info, outputs, steps.target, steps.left_out)
    return steps, np.hstack([last_states, alarm_states])


def _evidence(
    whole: Batches, rows: Recording, grouping: Grouping, steps: Step, is_start: Array
) -> Observed:
    """Series by series, which is also the order of `is_start`."""
    at_once = rows_at_once(whole.info) if whole.info.follows_sources else _ROWS_AT_ONCE
    all_outputs, parts = steps.outputs(), []
    for first in range(0, len(rows), at_once):
        part = slice(first, first + at_once)
        places = grouping.order[part]
        inputs = {name: values[places] for name, values in rows.values.items()}
        outputs = {name: values[places] for name, values in all_outputs.items()}
        with np.errstate(all="ignore"):
            parts.append(evidence_of(whole.info, inputs, outputs, whole.left_out, is_start[part]))
    return by_array(lambda *arrays: np.concatenate(arrays), *parts)

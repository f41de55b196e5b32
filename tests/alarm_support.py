"""The alarms on scores that a test makes up."""

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.lanes import follow_rows
from teb_deploy.answers.alarms.links import LinkScores
from teb_deploy.answers.alarms.names import active_by_row
from teb_deploy.answers.alarms.rules import AlarmRules, Observed
from teb_deploy.answers.alarms.state import state_size


def alarms_on(schema, thresholds, values, kl=0.0, gain=0.0, surprise=0.0, series=None):
    """Those in force on each row of one fresh stream. A score is a number, or one for each row."""
    rows = len(values)
    kl, gain, surprise, number = (
        np.broadcast_to(each, rows).astype(float)[:, None]
        for each in (kl, gain, surprise, schema.series_number(series))
    )
    evidence = Observed(values, kl, LinkScores(gain), surprise, series=number)
    fresh = np.zeros((1, state_size(schema)), schema.dtype)
    raised, _ = follow_rows(AlarmRules(schema, thresholds), evidence, np.arange(rows) == 0, fresh)
    return active_by_row(watched_names(schema), *raised)

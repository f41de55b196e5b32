"""From a table to its learner: the schema, the lags, and the checks that it can be trained on."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from teb_deploy.data.recording import Recording
from teb_deploy.data.splits import short_series, typical_length
from teb_deploy.errors import TebError, option
from teb_deploy.evidence.leftover import FARTHEST_LAG
from teb_deploy.nn.table.features import Lags
from teb_deploy.nn.table.memory import FORGOTTEN_AFTER
from teb_deploy.nn.table.series import rows_read
from teb_deploy.nn.table.standard import SIZING_ROWS
from teb_deploy.schema import MAX_FORECASTS, MAX_HISTORY, MAX_KNOWN_SERIES, MAX_WINDOW, Schema
from teb_deploy.train.resources import one_thread
from teb_deploy.train.table.history.lags import choose_lags, history_for
from teb_deploy.train.table.learner import Learner
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.start.units import fit_scaling

_FEWEST_ROWS = 20
"""For each member to learn from."""
_ROWS_TO_BE_KNOWN = 200
"""With fewer, a series' own mean and deviation are too uncertain to scale it by."""


@dataclass(frozen=True)
class Plan:
    """What the user or a prior has settled about a table's model."""

    horizon: int
    seed: int
    device: torch.device
    history: int | None = None
    """If it is set, no older lags are read."""
    is_history_chosen: bool = False
    """Whether the user set it. All of its lags are then read, up to `most_lags`."""
    prior_history: int = 1
    """The rows that the prior reads."""
    prior_reads_seasons: bool = False
    ode: bool = False

    def lags_for(self, recording: Recording) -> Lags:
        _check_variation(recording)
        longest = self.history or MAX_HISTORY
        schema = self._schema(recording, longest, min(longest, FARTHEST_LAG + 1))
        if self.is_history_chosen:
            newest = min(longest, TABLES.most_lags)
        else:
            affordable = min(TABLES.most_terms // schema.lag_width, typical_length(recording) // 2)
            newest = int(np.clip(affordable, 1, min(TABLES.recent_lags, longest)))
        if (window := max(newest * schema.lag_width, schema.width)) > MAX_WINDOW:
            raise TebError(
                f"A forecast would read {window:,} numbers, over the limit of {MAX_WINDOW:,}.",
                f"Use a shorter {option('history')} or fewer columns.",
            )
        with one_thread():
            return choose_lags(recording, schema, fit_scaling(recording, schema), newest)

    def learner(self, recording: Recording, lags: Lags | None = None) -> Learner:
        """With the lags that the rows call for, unless they are given."""
        _check_variation(recording)
        self._check_horizon(recording.layout.target.size)
        lags = lags or self.lags_for(recording)
        recent = max(lags.target) + 1
        if len(recording.series_names) > 1:  # An unknown series' size is judged from these rows.
            recent = max(recent, min(SIZING_ROWS, self.history or SIZING_ROWS))
        needed = history_for(lags, recording, self.horizon, self.history or MAX_HISTORY)
        if self.prior_reads_seasons:
            needed = max(needed, rows_read(lags.likely, self.horizon))
        history = self.history or max(needed, recent, self.prior_history)
        schema = self._schema(recording, history, recent)
        scaling = fit_scaling(recording, schema)
        learner = Learner(recording, schema, scaling, lags, self.seed, self.device, self.ode)
        _check_rows(learner)
        return learner

    def _check_horizon(self, targets: int) -> None:
        if targets * self.horizon > MAX_FORECASTS:
            raise TebError(
                f"{self.horizon} leads of {targets} targets are over the limit of "
                f"{MAX_FORECASTS:,} forecasts a step.",
                f"Use fewer targets, or at most {option('horizon', MAX_FORECASTS // targets)}.",
            )

    def _schema(self, recording: Recording, history: int, recent: int) -> Schema:
        """Of several series, the model knows the long ones by name."""
        lengths = {name: len(rows) for name, rows in recording.rows_by_series()}
        longest = sorted(lengths, key=lambda name: -lengths[name])[:MAX_KNOWN_SERIES]
        named = {name for name in longest if lengths[name] >= _ROWS_TO_BE_KNOWN}
        known = tuple(name for name in lengths if name in named and len(lengths) > 1)
        schema = Schema(**vars(recording.layout), history=history, horizon=self.horizon)
        return replace(schema, known_series=known, recent=recent, memory=FORGOTTEN_AFTER)


def suits_series_prior(recording: Recording, history: int | None) -> bool:
    """It forecasts plain numbers from a long window, which short trials never fill."""
    return (
        all(
            column.kind in ("real", "positive", "count")
            for column in recording.layout.target.columns
        )
        and (history is None or history >= TABLES.recent_lags)
        and not short_series(recording)
    )


def _check_variation(recording: Recording) -> None:
    for role in recording.layout.signals.keys() - {"given"}:
        for name in compress(recording.layout.signals[role].names, ~recording.varies(role)):
            raise TebError(f"The {role} {name!r} is constant. Nothing can be learned about it.")


def _check_rows(learner: Learner) -> None:
    recording, folds, usable = learner.recording, learner.folds, learner.rows.usable.numpy()
    if (fewest := folds.trains[:, usable].sum(1).min()) < _FEWEST_ROWS:
        horizon = learner.schema.horizon
        remedy = f", or a shorter {option('horizon')}" if horizon > 1 else ""
        if typical_length(recording) <= (warm_up := learner.schema.warm_up):
            remedy = f", with at least {warm_up + 1} in a row from each series"
        raise TebError(
            f"Too few rows to train: of these {recording.own_count():,}, {len(usable):,} can be "
            f"forecast from, and holding a fifth of them out leaves {fewest}, where it takes "
            f"{_FEWEST_ROWS}.",
            f"Give more rows{remedy}.",
        )
    if folds.is_later[usable].sum() < 2:
        raise TebError(
            "Too few rows to test: the last fifth of the data has under two that can be forecast.",
            "Cut off its empty end.",
        )

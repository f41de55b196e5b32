"""How far each blank moves a trained model's forecast, measured by blanking values that are known.

The networks see too few blanks to learn all of this. No outcome is read, so the members share it.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from teb_deploy.data.recording import Recording
from teb_deploy.nn.table.model import TableModel
from teb_deploy.nn.table.past import Past
from teb_deploy.train.table.rows.examples import in_chunks, recall, with_blanks
from teb_deploy.train.table.rows.folds import IN_THE_FILE
from teb_deploy.train.table.settings import TABLES

_ROWS = 1500
"""Each lag of each column is then blank about fifty times."""
_VARIANCE_PER_SQUARED_SIZE = math.pi / 2
"""That of a normal distribution. Mean sizes are fitted, as one storm would decide a mean square."""


@torch.no_grad()
def fit_blank_widening(model: TableModel, recording: Recording) -> None:
    for_blanks, recording = model.for_blanks, recording[-_ROWS:]
    for_blanks.added.zero_()
    intact = recall(model.memory, recording)
    blanked = recall(model.memory, replace(recording, values=with_blanks(recording)))
    rows = (intact.is_ready & blanked.is_ready).nonzero()[:, 0]
    if not len(rows):
        return
    effects = _effects(model.with_members(IN_THE_FILE), intact, blanked, rows)
    before, after = (for_blanks.doubts(past.take(rows).doubts) for past in (intact, blanked))
    guesses = (after - before).clamp(min=0).sqrt()

    signals = model.memory.schema.signals
    is_blind = [role != "source" for role, signal in signals.items() for _ in range(signal.size)]
    is_blind_term = torch.tensor(is_blind).repeat(len(for_blanks.lags))
    for variant, terms in enumerate((guesses, guesses * is_blind_term)):
        # One row's worth of ridge keeps a lag that was never blank at 0.
        gram = terms.T @ terms + torch.eye(terms.shape[1])
        shift, widening = torch.linalg.solve(gram, terms.T @ effects[:, variant]).clamp(min=0)
        needed = 1 + _VARIANCE_PER_SQUARED_SIZE * shift.square()
        least = TABLES.least_blank_widening * (needed - 1)
        for_blanks.added[variant] = (needed / (2 * widening).exp() - 1).maximum(least)


def _effects(model: TableModel, intact: Past, blanked: Past, rows: Tensor) -> Tensor:
    """What the blanks do to each forecast: (2 effects, 2 variants, rows, horizon × targets).

    One is how far it moves, in its deviations. The other is the logarithm of the factor by which
    the networks widen it already.
    """
    parts = []
    for chunk in in_chunks(model.memory, rows):
        sure, guessed = (
            model(model.context(past.take(chunk))).report for past in (intact, blanked)
        )
        apart = (guessed.mean - sure.mean).unflatten(2, model.for_blanks.shape)
        shift = model.memory.turns(apart).flatten(2).abs() / sure.deviation
        parts.append(torch.stack([shift, (guessed.deviation / sure.deviation).log()]))
    return torch.cat(parts, 2).nan_to_num(posinf=0, neginf=0).float()

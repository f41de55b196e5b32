"""`estimate`: transfer entropy from a table, with no forecasting model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch

from teb_deploy.console import note
from teb_deploy.data.cleaning.interpolation import EVERY_ROLE, INFORMING
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.options import TableKeywords
from teb_deploy.data.table.raw import listing
from teb_deploy.data.windows import Windows
from teb_deploy.errors import TebError, option
from teb_deploy.estimators.classifiers import GROUP
from teb_deploy.estimators.features import finer_past, with_steps_for_levels
from teb_deploy.estimators.folds import REPEATS, Folds
from teb_deploy.estimators.history import choose_history
from teb_deploy.estimators.itene import itene
from teb_deploy.estimators.result import Estimate
from teb_deploy.estimators.tene import tene
from teb_deploy.estimators.variables import Variables
from teb_deploy.files import StrPath, staged
from teb_deploy.schema import MAX_HISTORY
from teb_deploy.train.resources import one_thread, seeded
from teb_deploy.workflow.commands.outputs import claim_picture
from teb_deploy.workflow.inputs.arguments import (
    Columns,
    ColumnsOrValues,
    Data,
    Selection,
    Settings,
    refuse,
    require_source,
    whole_number,
)
from teb_deploy.workflow.inputs.loading import read_table

_MOST_NUMBERS = 256
"""In a window. Far fewer already blunt a classifier."""
_FEWEST_WINDOWS, _WINDOWS_A_STEP = 200, 20


def estimate(
    data: Data = None,
    *,
    source: ColumnsOrValues,
    target: ColumnsOrValues,
    given: ColumnsOrValues = None,
    categorical: Columns = None,
    kind: Mapping[str, str] | Sequence[str] | str | None = None,
    method: str = "tene",
    history: int | None = None,
    source_history: int | None = None,
    target_history: int | None = None,
    both: bool = False,
    bits: bool = False,
    plot: StrPath | None = None,
    seed: int = 0,
    force: bool = False,
    **table: Unpack[TableKeywords],
) -> Estimate:
    """The transfer entropy from `source` to `target`; with method="itene", its two parts too.

    The data and columns are as for `fit`. `history` sets both memories, unless one has its own
    value. `both` adds the `reverse` direction, and `plot` names a picture to draw.
    """
    settings = Settings.of(history, seed=seed)
    selection = Selection.of(data, source, target, given, categorical, {**table, "kind": kind})
    known_ahead = {"ahead": selection.ahead or None, "calendar": selection.calendar or None}
    refuse("is for forecasts. An estimate looks only at the past.", known_ahead)
    for name, steps in (("source_history", source_history), ("target_history", target_history)):
        if steps is not None:
            whole_number(name, steps, 1, MAX_HISTORY)
    if method not in ("tene", "itene"):
        raise TebError(f"{option('method')} is tene or itene, not {method!r}.")
    require_source(source)
    if plot is not None:
        claim_picture(Path(plot), force)
    levels = read_table(selection, informing=EVERY_ROLE if both else INFORMING)
    recording, drifting = with_steps_for_levels(levels)
    directions = [(recording, finer_past(levels))]
    if both:
        directions.append((_reversed(recording), finer_past(_reversed(levels))))
    memories = source_history or history, target_history or history
    plans = [(each, finer, *_memories(each, *memories)) for each, finer in directions]
    if drifting:
        note(f"Using the steps of what drifts, in place of its levels: {listing(drifting)}.")
    result, *reverse = (_measure(*plan, method, settings.seed) for plan in plans)
    result = replace(result, reverse=reverse[0]) if both else result
    result = result.in_bits() if bits else result
    if plot is not None:
        from teb_deploy.report.estimate import draw  # matplotlib is slow to import

        with staged(Path(plot), force=force) as draft:
            draw(result, draft)
    return result


def _reversed(recording: Recording) -> Recording:
    layout, values = recording.layout, recording.values
    return replace(
        recording,
        layout=replace(layout, source=layout.target, target=layout.signals["source"]),
        values={**values, "source": values["target"], "target": values["source"]},
    )


def _memories(recording: Recording, source: int | None, target: int | None) -> tuple[int, int]:
    """The source's and the target's: chosen where None, and checked against the data."""
    if source is None or target is None:
        chosen = choose_history(recording)
        source, target = source or chosen, target or chosen
    history = max(source, target)
    if (numbers := history * recording.layout.width) > _MOST_NUMBERS:
        raise TebError(
            f"A window would hold {numbers:,} numbers, over the limit of {_MOST_NUMBERS} for an "
            "estimate.",
            "Use a shorter history or fewer columns, or use `fit`.",
        )
    windows = Windows.of(recording, history)
    if len(windows) < (needed := max(_WINDOWS_A_STEP * (history + 1), _FEWEST_WINDOWS)):
        raise TebError(
            f"Too few rows to estimate: these {recording.own_count():,} rows hold "
            f"{len(windows):,} complete windows of {history + 1} steps, and it takes {needed:,}.",
            f"Give more rows{', or a shorter history' * (history > 1)}.",
        )
    return int(source), int(target)


def _measure(
    recording: Recording,
    finer: Array,
    source_history: int,
    target_history: int,
    method: str,
    seed: int,
) -> Estimate:
    variables = Variables.of(recording, source_history, target_history, finer)
    folds = Folds.of(variables.ends, variables.span, variables.position)
    if min(map(len, folds.test)) < GROUP:
        raise TebError(
            f"These series are too short to hold out windows of {variables.span} steps from each.",
            f"Give longer series or more of them, or a shorter {option('history')}.",
        )
    with seeded(seed, torch.device("cpu")), one_thread(), torch.enable_grad():
        transfer = tene([variables] * REPEATS, folds, "transfer entropy")
        intrinsic = itene(variables, folds, transfer) if method == "itene" else None
    names = {role: signal.names for role, signal in recording.layout.signals.items()}
    return Estimate(
        source=names["source"],
        target=names["target"],
        given=names.get("given", ()),
        source_history=source_history,
        target_history=target_history,
        windows=len(variables.ends),
        transfer_repeats=transfer,
        intrinsic_repeats=intrinsic,
    )

"""`recalibrate`: new alarm thresholds from newer healthy rows, with the networks as they are."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from teb_deploy.data.recording import Recording
from teb_deploy.data.table.options import TableKeywords
from teb_deploy.errors import TebError, option
from teb_deploy.evidence.arming import rearm
from teb_deploy.evidence.evaluation import Evaluation
from teb_deploy.evidence.replay import replay_alarms
from teb_deploy.evidence.trace import Scorer, scorer_of
from teb_deploy.export.onnx import with_thresholds
from teb_deploy.files import StrPath, claim, staged
from teb_deploy.registry.api import resolve
from teb_deploy.registry.artifact import CARD, GRAPH, Artifact, claim_artifact, write_artifact
from teb_deploy.registry.card import render_card
from teb_deploy.registry.reference import as_path
from teb_deploy.runtime.model import is_torchscript, load, locate
from teb_deploy.schema import ModelInfo, Thresholds
from teb_deploy.train.scoring import scorer_of_network
from teb_deploy.workflow.commands.evaluating import evaluation_of
from teb_deploy.workflow.inputs.arguments import Data, table_options
from teb_deploy.workflow.inputs.for_model import read_for
from teb_deploy.workflow.stored.priors import PriorLike, prior_of
from teb_deploy.workflow.stored.storage import load_head

_FEWEST_ROWS = 100
"""With fewer, no range can be told."""


@dataclass(frozen=True)
class Recalibration(Evaluation):
    """The figures on the healthy rows, with the new alarms' replay, and where the result is."""

    thresholds: Thresholds
    path: Path


def recalibrate(
    model: StrPath,
    data: Data,
    *,
    output: StrPath,
    prior: PriorLike | None = None,
    force: bool = False,
    **table: Unpack[TableKeywords],
) -> Recalibration:
    """Write a copy of an ONNX model or of a head, with its alarms set on the healthy rows `data`.

    Its forecasts and scores stay as they are. `prior` is needed only for a head whose prior cannot
    be found by its digest.
    """
    path, head = Path(output), _as_head(model)
    if head:
        claim_artifact(path, force=force)
        trained = load_head(head, prior_of(head, prior).frozen(head.config.schema))
        info, score = trained.info, scorer_of_network(trained)
        result = _recalibrated(score, info, read_for(info.schema, data, table_options(table)), path)
        _write_head(head, result, force)
        return result
    if path.suffix != ".onnx":
        raise TebError(f"The name {path.name!r} must end in .onnx, as the model's does.")
    claim(path, force=force)
    content, loaded = locate(model).read_bytes(), load(model)
    info = loaded.info
    if info.format_version == 1:
        raise TebError(
            "This file has format 1, which lacks what the newer alarms need.",
            "Export its head again with `teb-deploy export`, which needs no training, and "
            "recalibrate that file.",
        )
    result = _recalibrated(
        scorer_of(loaded), info, read_for(info.schema, data, table_options(table)), path
    )
    with staged(path, force=force) as draft:
        draft.write_bytes(with_thresholds(content, info, result.thresholds))
    return result


def _as_head(model: StrPath) -> Artifact | None:
    """None for an exported model: a file, a `fit` folder, or one in a registry."""
    place = as_path(model)
    if place.is_file() and is_torchscript(model):
        raise TebError(
            "A TorchScript file cannot be recalibrated.",
            f"Recalibrate its head, and export that with {option('format', 'torchscript')}.",
        )
    if place.suffix == ".onnx" or place.is_file() or (place / GRAPH).is_file():
        return None
    artifact = resolve(model)
    return None if artifact.kind == "model" else resolve(artifact, "head")


def _recalibrated(
    score: Scorer, info: ModelInfo, recording: Recording, path: Path
) -> Recalibration:
    schema, evaluation = info.schema, evaluation_of(score, info, recording)
    trace = evaluation.trace
    if len(trace.row) < _FEWEST_ROWS:
        raise TebError(
            f"Only {len(trace.row)} rows could be scored, and alarms need at least {_FEWEST_ROWS}.",
            "Give more healthy rows, enough to show every usual state.",
        )
    is_linked = evaluation.verdict == "transfer"
    thresholds = rearm(info.thresholds, schema, recording, trace, is_linked=is_linked)
    evaluation = evaluation.with_replay(replay_alarms(trace, thresholds, recording))
    return Recalibration(**vars(evaluation), thresholds=thresholds, path=path)


def _write_head(head: Artifact, result: Recalibration, force: bool) -> None:
    """Its figures stay those of training, except for the alarms'."""
    assert head.config.calibration is not None
    config = replace(
        head.config,
        calibration=replace(head.config.calibration, thresholds=result.thresholds),
        figures=head.config.figures | {"alarms": result.figures()["alarms"]},
    )
    files = {name: (head.path / name).read_bytes() for name in config.files}
    files[CARD] = render_card(config, result.path.absolute().name).encode()
    write_artifact(result.path, config, files, force=force)

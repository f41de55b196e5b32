"""`evaluate`: an exported model's figures on new data."""

import os
from pathlib import Path
from typing import Unpack

from teb_deploy.data.recording import Recording
from teb_deploy.data.table.options import TableKeywords
from teb_deploy.evidence.evaluation import Evaluation, summarise
from teb_deploy.evidence.links import Links
from teb_deploy.evidence.provenance import caution_for, share_trained_on
from teb_deploy.evidence.replay import monitored_alarms
from teb_deploy.evidence.trace import Scorer, observe, rows_to_score, scorer_of
from teb_deploy.files import StrPath, staged
from teb_deploy.report.origin import Origin, ScoredRows, paths_of
from teb_deploy.report.page import render_report
from teb_deploy.runtime.model import Model, load
from teb_deploy.schema import ModelInfo
from teb_deploy.workflow.commands.outputs import claim_report
from teb_deploy.workflow.inputs.arguments import Data, table_options
from teb_deploy.workflow.inputs.for_model import read_both_ways


def evaluate(
    model: StrPath | Model,
    data: Data,
    *,
    output: StrPath | None = None,
    device: str = "cpu",
    force: bool = False,
    **table: Unpack[TableKeywords],
) -> Evaluation:
    """Measure an exported model on every row of new data; with `output`, write the report."""
    if output is not None:
        claim_report(Path(output), force)
    loaded = model if isinstance(model, Model) else load(model, device)
    schema, info, options = loaded.schema, loaded.info, table_options(table)
    as_they_came, recording = read_both_ways(schema, data, options)
    evaluation = evaluation_of(scorer_of(loaded), info, recording)
    evaluation = evaluation.with_replay(monitored_alarms(loaded, as_they_came))
    if output is not None:
        origin = Origin(
            scored=ScoredRows.WHOLE_FILE,
            report=Path(output),
            model=None if isinstance(model, Model) else os.fspath(model),
            data=paths_of(data),
            table=options,
        )
        with staged(Path(output), force=force) as draft:
            page = render_report(evaluation, info, recording, origin)
            draft.write_text(page, encoding="utf-8")
    return evaluation


def evaluation_of(score: Scorer, info: ModelInfo, recording: Recording) -> Evaluation:
    """On every row of the recording."""
    links = Links.of(observe(score, info, recording, by_source=True), score, info, recording)
    rows, share = (
        rows_to_score(recording, info.schema),
        share_trained_on(recording, info.provenance),
    )
    caution = caution_for(recording, info.provenance, share)
    return summarise(links, info.schema, recording, rows, share, caution=caution)

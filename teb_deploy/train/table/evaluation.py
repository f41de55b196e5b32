"""A new head's figures: the cross-fitted verdict, and the errors on the last fifth."""

import math
from dataclasses import replace

from teb_deploy.evidence.evaluation import Evaluation, summarise
from teb_deploy.evidence.means import beats
from teb_deploy.evidence.trace import rows_to_score
from teb_deploy.evidence.verdict import WORSE_WITH_SOURCE
from teb_deploy.train.table.heads import Tested, forward_trace
from teb_deploy.train.table.learner import Learner


def table_evaluation(tested: Tested, learner: Learner) -> Evaluation:
    head, links = tested.head, tested.links
    rows = rows_to_score(learner.recording, head.schema, tested.is_scored)
    forward = forward_trace(head, learner, tested.is_scored)
    evaluation = summarise(
        links, head.schema, learner.recording, rows, tested.share_seen_before, forward
    )
    # The verdict pools all the rows, so a link that changed late can still be "transfer".
    if beats(-forward.gain, math.log(WORSE_WITH_SOURCE)):
        caution = "On the last fifth the source makes the forecast worse: a link may have changed."
        return replace(evaluation, reason=f"{evaluation.reason} {caution}")
    return evaluation

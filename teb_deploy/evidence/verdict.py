"""Does the source inform the target? An interval for mean gain, and the test behind the verdict."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import option
from teb_deploy.evidence.means import Mean
from teb_deploy.schema import Calibration

Verdict = Literal["transfer", "none", "inconclusive"]

LEVEL = 0.01
"""The chance of the verdict "transfer" where there is none."""
RULED_OUT = 0.02
"""Nats. The verdict "none" says that there is no link of this size."""
FEWEST_TO_FIND = 30
"""Rows. With fewer, there are too few blocks to trust a test."""

_UNLEARNED = 10.0
"""A link that gives fewer nats than this in total is lost in the noise. Divided by the rows, it is
the least that the interval's upper end is raised by.
`benchmarks/verdicts.py missed` checks this."""
_BASELINES_SHARE = 0.5
"""What a baseline leaves unlearned, such as the exact place of two sharp peaks, counts as gain. It
is allowed for at this share of a head's. `benchmarks/accuracy.py coverage` checks both."""
_PLENTY_OF_ROWS = 2000
"""With more, a wide interval comes from a gain that swings, and not from a lack of rows."""
WORSE_WITH_SOURCE = 1.05
"""An RMSE this many times the baseline's is beyond what a useless source costs."""


@dataclass(frozen=True)
class Evidence:
    """What held-out rows say about the source."""

    gain: Mean
    agreement: Mean
    """See `teb_deploy.evidence.agreement`."""
    tested_gain: Mean
    """On the rows that have an agreement, less what an echo of the target could win."""
    rows: int
    unlearned: float
    """The nats a step that so few rows are not enough to learn."""
    is_transfer_entropy: bool
    missed: float = 0.0
    """The largest link that the baseline's errors leave room for."""
    idle_gain: float = 0.0
    """The part of the gain that the head has without the source."""
    is_thinned: bool = False
    """Whether a grid hid the target's finer rows from the baseline. The gain then includes what an
    echo of those rows wins, and only the agreement is cleared of them."""

    @classmethod
    def of(
        cls,
        gain: Array,
        agreement: Array,
        calibration: Calibration,
        *,
        block: int,
        missed: float = 0.0,
        echo_gain: float = 0.0,
        idle_gain: float = 0.0,
        is_thinned: bool = False,
        error_factor: float = 1.0,
    ) -> "Evidence":
        """From each row's values, in order. Those of rows `block` apart are unrelated.

        `error_factor` corrects the agreement's standard error.
        """
        tested_gain = Mean.of(gain[np.isfinite(gain) & np.isfinite(agreement)] - echo_gain)
        gain, agreement = gain[np.isfinite(gain)], agreement[np.isfinite(agreement)]
        agreed = Mean.of(agreement, block)
        agreed = replace(agreed, error=agreed.error * error_factor)
        unlearned = _UNLEARNED / max(min(len(gain), calibration.training_rows or len(gain)), 1)
        means = Mean.of(gain), agreed, tested_gain
        evidence = cls(*means, len(gain), unlearned, calibration.calibrated, missed, idle_gain)
        return replace(evidence, is_thinned=is_thinned)

    @property
    def interval(self) -> tuple[float, float]:
        """95%, for the transfer entropy."""
        low, high = self.gain.interval
        # A strong link has more detail to learn, so more of it is left over.
        strength = max(self.gain.value - RULED_OUT, 0)
        high += math.sqrt(max(strength, self.unlearned) * self.unlearned)
        low -= self.idle_gain + _BASELINES_SHARE * math.sqrt(strength * self.unlearned)
        # A gain that is clearly negative is the model's own fault, and is shown as it is.
        return low, max(high, self.missed) if high > 0 else high

    @property
    def p_value(self) -> float:
        """A source may change only a forecast's spread or shape, which agreement cannot see.

        So a gain that is clearly above what a head wins by luck also counts.
        """
        if self.is_thinned:
            return self.agreement.p_value
        luck = RULED_OUT + self.unlearned + self.idle_gain
        beyond_luck = replace(self.tested_gain, value=self.tested_gain.value - luck)
        return min(self.agreement.p_value, beyond_luck.p_value if self.is_transfer_entropy else 1)

    @property
    def in_nats(self) -> str:
        low, high = self.interval
        return f"{self.gain.value:z.3f} nats a step (95% interval {low:z.3f} to {high:z.3f})"


def judge(
    evidence: Evidence, calibration: Calibration, level: float = LEVEL, error_ratio: float = 1.0
) -> tuple[Verdict, str]:
    """The verdict, and its reason in a sentence or two.

    `error_ratio` is the RMSE with the source over that without.
    """
    verdict, reason = _decide(evidence, calibration, level)
    if evidence.interval[1] < 0 or error_ratio > WORSE_WITH_SOURCE:
        reason += (
            " On these rows the source makes the forecast worse: "
            "its relation to the target may have changed since the training rows."
        )
    if not calibration.calibrated:
        reason += (
            " The likelihood has a fixed variance, so this is a score, not a transfer entropy."
        )
    return verdict, reason


def judge_horizon(
    leads: list[Evidence],
    pooled: Evidence,
    calibration: Calibration,
    error_ratio: float = 1.0,
    level: float = LEVEL,
) -> tuple[Verdict, str]:
    """The verdict over all leads. `pooled` is the evidence of their mean.

    Half of the level goes to that mean, and the leads share the other half (Bonferroni).
    """
    if len(leads) == 1:
        return judge(leads[0], calibration, level, error_ratio)
    each_level = level / 2 / len(leads)
    by_lead = [judge(each, calibration, each_level, error_ratio) for each in leads]
    verdict, reason = judge(pooled, calibration, level / 2, error_ratio)
    found = [at for at, (own, _) in enumerate(by_lead) if own == "transfer"]
    if verdict == "transfer" or found:
        best = max(found or range(len(leads)), key=lambda at: leads[at].gain.value)
        if found[:1] == [0]:
            most = f" It gives most at lead {best + 1}: {leads[best].in_nats}." if best else ""
            return "transfer", f"{by_lead[0][1]} That is at lead 1.{most}"
        return "transfer", (
            f"The source informs the target, most at lead {best + 1}, "
            f"by {leads[best].in_nats}. At lead 1 it gives {leads[0].in_nats}."
        )
    if verdict == "none" and by_lead[0][0] != "none":
        return by_lead[0][0], f"{by_lead[0][1]} That is at lead 1."
    return verdict, f"{reason} That is the mean over all {len(leads)} leads."


def horizon_p_value(leads: list[Evidence], pooled: Evidence) -> float:
    """The least level at which `judge_horizon` finds a link."""
    if len(leads) == 1:
        return pooled.p_value
    return 2 * min(pooled.p_value, len(leads) * min(each.p_value for each in leads))


def holm_levels(p_values: list[float]) -> list[float]:
    """The level that each p-value must be under, for any false find to have a chance of 1%."""
    levels, left = [0.0] * len(p_values), len(p_values)
    for index in np.argsort(p_values):
        levels[index] = LEVEL / left
        left -= p_values[index] < levels[index]  # after one failure, the larger ones fail too
    return levels


def discoveries(p_values: list[float]) -> list[bool]:
    """Which of several tests succeed, with a chance of 1% that any does so falsely."""
    return [p < level for p, level in zip(p_values, holm_levels(p_values), strict=True)]


def _decide(evidence: Evidence, calibration: Calibration, level: float) -> tuple[Verdict, str]:
    rows, measured = evidence.rows, evidence.in_nats
    if calibration.better_beta is not None:
        return "inconclusive", (
            f"The head collapsed under β = {calibration.beta:g}, and ignores the source. "
            f"Try {option('beta', calibration.better_beta)}, or {option('beta', 'auto')}."
        )
    if rows < FEWEST_TO_FIND:
        return "inconclusive", f"Too few rows to tell: only {rows} held-out rows could be scored."
    if evidence.p_value < level and evidence.gain.value <= 0:
        return "transfer", (
            f"The source informs the target, though this model gains nothing by it: {measured}."
        )
    if evidence.p_value < level:
        return "transfer", f"The source informs the target, by {measured}."
    if evidence.is_thinned and evidence.gain.value >= RULED_OUT:
        return "inconclusive", (
            f"The source gives {measured}, but no more than the target's own finer rows do. It may "
            f"only echo what {option('every')} has averaged away. A finer grid can tell."
        )
    if not calibration.calibrated:
        return "inconclusive", f"No link was found, though none can be ruled out: {measured}."
    if 1 - evidence.agreement.p_value < level:
        return "inconclusive", (
            f"The source moves the forecast away from what then happens, and gives {measured}."
        )
    if evidence.missed >= max(RULED_OUT, 2 * evidence.unlearned):
        return "inconclusive", (
            f"The model found no link, but these rows leave room for one: {measured}."
        )
    if max(evidence.interval[1], evidence.missed) >= RULED_OUT:
        cause = "The gain varies too much" if rows > _PLENTY_OF_ROWS else "Too few rows"
        return "inconclusive", (
            f"{cause} to find a link, or to rule out one of {RULED_OUT} nats: "
            f"{rows:,} rows give {measured}."
        )
    return "none", f"There is no evidence that the source informs the target: {measured}."

"""Where a backtest's periods start and stop."""

import math
from dataclasses import dataclass

from teb_deploy.errors import TebError, option
from teb_deploy.workflow.inputs.arguments import whole_number

MOST_PERIODS = 500
"""Each is a whole fit, so these take half an hour or more."""
_USUAL_PERIODS = 5
_MOST_ROWS = 10**9


@dataclass(frozen=True)
class RefitSchedule:
    """Both are counts of rows. None leaves the choice to the table's length."""

    initial: int | None
    refit_every: int | None

    @classmethod
    def of(cls, initial: int | None, refit_every: int | None) -> "RefitSchedule":
        def checked(name: str, value: int | None) -> int | None:
            return None if value is None else whole_number(name, value, 1, _MOST_ROWS)

        return cls(checked("initial", initial), checked("refit_every", refit_every))

    def periods(self, length: int) -> list[range]:
        """By default, the later half of the rows in five parts."""
        for name, count in vars(self).items():
            # With `initial`, a long interval is a fair way to ask for one period.
            if count and count >= length and not (name == "refit_every" and self.initial):
                raise TebError(
                    f"{option(name, count)} leaves nothing to test, since there are only "
                    f"{length:,} rows.",
                    "Give a smaller number.",
                )
        if length < 2:
            raise TebError("Too few rows: a backtest needs some to fit on, and later ones to test.")
        every = self.refit_every or math.ceil(
            (length - (self.initial or length // 2)) / _USUAL_PERIODS
        )
        # On a multiple of the interval, the periods stay where they are as the table grows.
        first = self.initial or max(round(length / 2 / every), 1) * every
        starts = range(first, length, every)
        if len(starts) > MOST_PERIODS:
            enough = math.ceil((length - first) / (MOST_PERIODS - 1))
            raise TebError(
                f"{option('refit_every', every)} would take {len(starts):,} fits, over the limit "
                f"of {MOST_PERIODS}.",
                f"Give {enough:,} or more, or start later with {option('initial')}.",
            )
        return [range(start, min(start + every, length)) for start in starts]

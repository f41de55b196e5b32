"""What ordered rows still need before a model sees them: breaks, absent rows and held values."""

from dataclasses import replace

import numpy as np

from teb_deploy.data.cleaning.absent import with_absent_rows
from teb_deploy.data.cleaning.pauses import PAUSES_TO_JUDGE_RATE
from teb_deploy.data.cleaning.rates import RateWatch
from teb_deploy.data.cleaning.slow_columns import Holder
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.order.direction import Clocks, check_rate


class Finisher:
    """Finishes the consecutive chunks of one table. A whole table is a single chunk."""

    def __init__(self, *, is_dated: bool, is_live: bool = False) -> None:
        """A live pipe at another rate than its model's gets a note, and goes on."""
        self._is_dated, self._refuses_rate = is_dated, is_dated and not is_live
        self._clocks, self._rates, self._holder = Clocks(), RateWatch(), Holder()
        self._first_pauses = np.zeros(0)

    def __call__(self, chunk: Recording) -> Recording:
        return self.held(self.spaced(chunk))

    def spaced(self, chunk: Recording) -> Recording:
        """With its breaks and absent rows, and without the times of a mere counter."""
        pauses, untimed = self._clocks.pauses(chunk), self._clocks.untimed(chunk)
        if chunk.time is not None and len(self._first_pauses) < PAUSES_TO_JUDGE_RATE:
            self._first_pauses = np.append(self._first_pauses, pauses[pauses > 0])
            check_rate(chunk.layout, self._first_pauses, refuse=self._refuses_rate)
        chunk = chunk if self._is_dated else replace(chunk, time=None)
        return with_absent_rows(self._rates(chunk, pauses), pauses, untimed)

    def held(self, chunk: Recording) -> Recording:
        return self._holder(chunk)

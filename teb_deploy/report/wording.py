"""Numbers, lengths of time and names, as the report writes them."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import groupby

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3}
_MONTH = 365.25 / 12 * _UNITS["day"]
_CALENDAR_SLACK = 0.09
"""Of a month: February is this much shorter than the mean."""
_LONGEST_NAME = 48


def nats(value: float) -> str:
    decimals = 3 if abs(value) < 1000 else 0
    return f"{value:z,.{decimals}f}".replace("-", "−")


def amount(value: float) -> str:
    """In the target's units, which may be of any size."""
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 99.95 <= value < 1e9 else f"{value:#.3g}"


def duration(steps: int, step_seconds: float | None) -> str:
    """Such as "1 day" or "36 hours"; in steps where the rows have no times."""
    if not step_seconds:
        return _counted(steps, "step")
    months = round(step_seconds / _MONTH)
    if months and abs(step_seconds / _MONTH - months) < _CALENDAR_SLACK:
        years, left = divmod(steps * months, 12)
        return _counted(steps * months, "month") if left else _counted(years, "year")
    seconds = steps * step_seconds
    for unit, length in _UNITS.items():
        if seconds >= length and math.isclose(seconds / length, round(seconds / length)):
            return _counted(round(seconds / length), unit)
    return f"{seconds:.4g} seconds"


def leads_in_words(leads: Sequence[int], chosen: Container[int], step_seconds: float | None) -> str:
    """The `chosen` ones, with neighbours by their ends: "1 hour to 6 hours and 1 day"."""
    runs = ([*run] for is_chosen, run in groupby(leads, chosen.__contains__) if is_chosen)
    ends = (dict.fromkeys(duration(run[end], step_seconds) for end in (0, -1)) for run in runs)
    return " and ".join(map(" to ".join, ends))


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Long names lose their middle, unless two would then look alike."""
    half = _LONGEST_NAME // 2
    cut = {n: n if len(n) <= _LONGEST_NAME else f"{n[:half]}…{n[-half:]}" for n in names}
    uses = Counter(cut.values())
    return {name: short if uses[short] == 1 else name for name, short in cut.items()}


def _counted(number: int, unit: str) -> str:
    return f"{number:,} {unit}{'s' * (number != 1)}"

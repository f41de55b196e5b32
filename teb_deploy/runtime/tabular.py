"""Steps as plain JSON values, and as a DataFrame."""

import reprlib
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.runtime.ports import FORECASTS
from teb_deploy.schema import GRAVEST_FIRST, ModelInfo

if TYPE_CHECKING:
    import pandas as pd

    from teb_deploy.runtime.results import Reading, Step

_PLACE = ("series", "step", "time")
"""The fields of a reading that say which row it is."""
SCORES_BY_SOURCE = ("expected_gain_by_source", "gain_by_source")
"""Results list these only for a model that tells several sources apart."""


def as_dict(step: "Step") -> dict[str, Any]:
    named = _present(step, *_PLACE, *FORECASTS) | _scores(step)
    plain = {name: _plain(values) for name, values in named.items()}
    for score, by_name in scores_of_each_source(step).items():
        plain[score] = {source: _plain(values) for source, values in by_name.items()}
    return plain


def alarms_as_dict(reading: "Reading") -> dict[str, Any]:
    plain = {"alarm": _plain(reading.alarm)}
    if np.ndim(reading.kl):
        # A row that no stream took has None in place of both.
        plain["alarm_columns"] = [list(names or ()) for names in reading.alarm_columns]
        plain["alarms"] = [_plain_alarms(alarms or {}) for alarms in reading.alarms]
    else:
        plain["alarm_columns"] = list(reading.alarm_columns)
        plain["alarms"] = _plain_alarms(reading.alarms)
    return plain


def as_frame(step: "Step", quantiles: Any, above: Any) -> "pd.DataFrame":
    import pandas as pd

    forecasts = _present(step, *FORECASTS)
    for level in _listed("quantiles", quantiles):
        forecasts[f"quantile_{label(level)}"] = step.quantile(level)
    for limit in _listed("above", above):
        forecasts[f"above_{label(limit)}"] = step.chance_above(limit)
    columns = _present(step, *_PLACE)
    for name, values in forecasts.items():
        columns |= _by_target_and_lead(step, name, values)
    columns |= _scores(step)
    for score, by_name in scores_of_each_source(step).items():
        columns |= {f"{score}_{source}": values for source, values in by_name.items()}
    return pd.DataFrame({name: np.atleast_1d(values) for name, values in columns.items()})


def scores_of_each_source(step: "Step") -> dict[str, dict[str, Array]]:
    """By score and then by source. It is empty unless the step tells several sources apart."""
    if step.left_out is None:
        return {}
    return {score: by_source_name(step.info, getattr(step, score)) for score in SCORES_BY_SOURCE}


def by_source_name(info: ModelInfo, scores: Array) -> dict[str, Array]:
    """From `scores` whose last axis is of the sources."""
    return dict(zip(info.sources_told_apart, np.moveaxis(scores, -1, 0), strict=True))


def label(number: float) -> str:
    """A level or a threshold as a key, in its shortest spelling: 0.05, and 10 for 10.0."""
    return repr(float(number)).removesuffix(".0")


def _listed(name: str, numbers: Any) -> list[float]:
    try:
        return msgspec.convert(np.atleast_1d(numbers).tolist(), list[float])
    except (ValueError, msgspec.ValidationError) as error:
        raise TebError(
            f"{option(name)} takes a number or a list of them, each of which gets its own columns, "
            f"not {reprlib.repr(numbers)}."
        ) from error


def _present(step: "Step", *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(step, name, None)) is not None}


def _scores(step: "Step") -> dict[str, Any]:
    can_derive = step.prediction is not None or step.parameters is not None
    derived = step.info.derived_scores if can_derive else ()
    return _present(step, *derived, "kl", "gain", "ready")


def alarms_as_columns(reading: "Reading") -> dict[str, Any]:
    """Each alarm gets a column of tuples, since Parquet cannot hold a column of empty dicts."""
    fields = reading.alarm, reading.alarm_columns, reading.alarms
    gravest, names, by_row = fields if np.ndim(reading.kl) else ([each] for each in fields)
    columns = {"alarm": gravest, "alarm_columns": names}
    for alarm in GRAVEST_FIRST:
        columns[f"alarms_{alarm}"] = [(alarms or {}).get(alarm, ()) for alarms in by_row]
    return columns


def _by_target_and_lead(step: "Step", name: str, forecasts: Array) -> dict[str, Array]:
    """Columns such as `prediction_flow_lead_2`. A lone target or lead is left out of the name."""
    rows, schema = np.size(step.kl), step.info.schema
    size = int(np.prod(forecasts.shape[np.ndim(step.kl) + 1 :]))
    forecasts = forecasts.reshape(rows, schema.horizon, size)
    names = schema.target.names if size == len(schema.target.names) else range(size)
    targets = [f"_{target}" for target in names] if size > 1 else [""]
    leads = [f"_lead_{i + 1}" for i in range(schema.horizon)] if schema.horizon > 1 else [""]
    return {
        f"{name}{target}{lead}": forecasts[:, lead_index, position]
        for position, target in enumerate(targets)
        for lead_index, lead in enumerate(leads)
    }


def _plain_alarms(alarms: dict[str, tuple[str, ...]]) -> dict[str, list[str]]:
    return {alarm: list(columns) for alarm, columns in alarms.items()}


def _plain(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind == "f":
        return np.where(np.isfinite(array), array, np.array(None)).tolist()
    if array.dtype.kind == "M":
        times = [time and time.isoformat() for time in array.astype("M8[us]").ravel().tolist()]
        return times if array.ndim else times[0]
    return array.tolist()

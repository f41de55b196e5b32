"""Keyed streams on Spark: one call scores a stream with checkpointed state, or a stored table.

This file plans the query, on the driver. `spark_worker` is what runs on the executors.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from time import time as now

import pandas as pd

from teb_deploy.console import note
from teb_deploy.data.clock import NO_OFFSET, in_words
from teb_deploy.data.table.raw import find_name, fold, listing, quote
from teb_deploy.data.table.settle.columns import names_in
from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs
from teb_deploy.files import StrPath
from teb_deploy.monitor.lines import Questions
from teb_deploy.runtime.model import Model, is_torchscript, load, locate
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE
from teb_deploy.schema import Column as ModelColumn
from teb_deploy.schema import ModelInfo, Schema
from teb_deploy.serve import spark_worker as worker

with needs("spark"):
    from pyspark.sql import Column, DataFrame, functions, types
    from pyspark.sql.streaming.state import GroupState

_TEXT = (types.StringType, types.CharType, types.VarcharType)
_CELLS = (*_TEXT, types.NumericType, types.BooleanType, types.NullType)
_FROM_MICROSECONDS = {
    "timestamp": "timestamp_micros(time)",
    "timestamp_ntz": "timestampadd(MICROSECOND, time, TIMESTAMP_NTZ'1970-01-01')",
    "date": "date_from_unix_date(cast(time div 86400000000 as int))",
}


def score(
    rows: DataFrame,
    model: StrPath,
    *,
    key: str,
    time: str = "time",
    idle: float | None = None,
    ahead: Mapping[str, str] | None = None,
    quantiles: Sequence[float] = (),
    above: Sequence[float] = (),
    sensitivity: float = 1.0,
) -> DataFrame:
    """One result for each of `rows`: its key and `time`, the monitor's fields, and `error`.

    Each key is a stream of its own, taken in the order of `time`. A row that is bad, late or
    repeated gets only an `error`, and leaves its stream as it was. In a streaming query, a key
    that has had no row for `idle` seconds is forgotten.

    `ahead` names, for each column that the model knows ahead, a column of arrays with its next
    values. Without it, a stored table's later rows give them. `quantiles` and `above` add maps.
    At a `sensitivity` of 2, every alarm needs half the evidence.
    """
    if idle is not None and not (isinstance(idle, int | float) and 0 < idle < 1e9):
        raise TebError(
            f"{option('idle')} is a positive number of seconds, or None for never, not {idle!r}."
        )
    content = _read(model)
    info = worker.open_model(content).info
    schema, asked = info.schema, Questions.checked(info, quantiles, above)
    info.thresholds.with_sensitivity(sensitivity)  # so that it is refused here, and not in a task
    positions = [_find(rows.columns, name) for name in (key, time, *names_in(schema))]
    key_field, time_field, *input_fields = (rows.schema[position] for position in positions)
    results = _result_types(info, asked)
    _check_types(key_field, time_field, input_fields, results)
    time_type = time_field.dataType.simpleString()
    is_dated = time_type in _FROM_MICROSECONDS
    if schema.calendar and not is_dated:
        raise TebError(
            f"This model has a calendar, so {quote(time)} must hold timestamps or dates."
        )

    arrays = _find_ahead(rows, schema, ahead)
    columns = list(schema.columns)
    if arrays:
        columns += schema.extras["ahead"].columns * schema.horizon
    columns.append(ModelColumn("utc_offset"))
    inputs = _select(rows, positions, arrays, schema.horizon)
    inputs = inputs.withColumn("utc_offset", _utc_offset(inputs, schema, time_type))
    decoded = inputs.mapInArrow(lambda batches: worker.decode(columns, batches), worker.DECODED)
    scorer = worker.KeyScorer(content, is_dated, idle, now(), asked, sensitivity, tuple(results))
    result_type = ", ".join(f"{name} {kind}" for name, kind in results.items())
    scored = _by_key(decoded, scorer, f"key binary, time long, {result_type}")

    original_key = scored.key.cast("string").cast(key_field.dataType.simpleString())
    original_time = functions.expr(_FROM_MICROSECONDS.get(time_type, f"cast(time as {time_type})"))
    return scored.where(~scored.error.eqNullSafe(worker.PROBE)).select(
        original_key.alias(key_field.name),
        functions.when(~scored.error.eqNullSafe(worker.NO_TIME), original_time).alias("time"),
        *results,
    )


def _read(model: StrPath) -> bytes:
    if isinstance(model, Model) or is_torchscript(model):
        raise TebError("Spark sends an ONNX file to its executors.", "Pass the path of model.onnx.")
    load(model)  # so that a refusal names the user's file
    return locate(model).read_bytes()


def _find(names: Sequence[str], name: str) -> int:
    if (found := find_name(names, str(name))) is None:
        raise TebError(f"There is no column {quote(name)}. The columns are {listing(names)}.")
    return found


def _find_ahead(rows: DataFrame, schema: Schema, ahead: Mapping[str, str] | None) -> list[int]:
    """The positions of the columns of arrays, in the order of the model's `ahead` input."""
    names = schema.extras["ahead"].names if "ahead" in schema.extras else ()
    if ahead is None and not (names and rows.isStreaming):
        return []
    if not names:
        raise TebError("This model knows no column ahead.", f"Leave out {option('ahead')}.")
    if not isinstance(ahead, Mapping) or set(ahead) != set(names):
        raise TebError(
            f"{option('ahead')} must map each of {listing(names)} to a column of arrays with its "
            f"next {schema.horizon} values. Only a stored table can do without."
        )
    positions = [_find(rows.columns, ahead[name]) for name in names]
    for field in (rows.schema[position] for position in positions):
        if not isinstance(getattr(field.dataType, "elementType", None), _CELLS):
            kind = field.dataType.simpleString()
            raise TebError(f"Column {quote(field.name)} holds {kind}.", "Cast it to array<double>.")
    return positions


def _check_types(
    key: types.StructField,
    time: types.StructField,
    inputs: Sequence[types.StructField],
    results: Mapping[str, str],
) -> None:
    times = (types.TimestampType, types.TimestampNTZType, types.DateType, types.IntegralType)
    for field, allowed, wanted in (
        (key, (*_TEXT, types.IntegralType), "text or integers"),
        (time, times, "timestamps, dates or integers"),
        *((field, _CELLS, "numbers or text") for field in inputs),
    ):
        if not isinstance(field.dataType, allowed):
            kind = field.dataType.simpleString()
            raise TebError(f"Column {quote(field.name)} holds {kind}.", f"Cast it to {wanted}.")
    if fold(key.name) in ("time", *results):
        raise TebError(f"The results have a column {quote(key.name)} already.", "Rename the key.")


def _select(
    rows: DataFrame, positions: Sequence[int], arrays: Sequence[int], horizon: int
) -> DataFrame:
    """The key, the time, the model's columns, and then each lead's values from `arrays`.

    Columns go by position, since Spark parses dots in names.
    """
    numbered = rows.toDF(*(f"_{position}" for position in range(len(rows.columns))))
    key_position, *others = positions
    key = functions.col(f"_{key_position}").cast("string").cast("binary")
    rest = [_plain(functions.col(f"_{i}"), rows.schema[i].dataType) for i in others]
    rest += [
        _plain(functions.get(f"_{i}", lead), rows.schema[i].dataType.elementType)
        for lead in range(horizon)
        for i in arrays
    ]
    return numbered.select(*(column.alias(f"_{i}") for i, column in enumerate([key, *rest])))


def _utc_offset(inputs: DataFrame, schema: Schema, time_type: str) -> Column:
    """That of each row's time, which is the second of `inputs`.

    A timestamp keeps no offset. It goes on the model's clock if that is known, or else on the
    session's, as Spark shows it.
    """
    clock = schema.clock
    if time_type != "timestamp" or not (schema.calendar and clock):
        return functions.lit(NO_OFFSET)
    if clock.zone or clock.utc_offsets == (0,):
        return functions.lit(0.0)
    zone = inputs.sparkSession.conf.get("spark.sql.session.timeZone")
    note(
        f"The model was trained on times {in_words(clock.utc_offsets)}, which names no time zone. "
        f"Its calendar follows the session's, {zone}. For another, set spark.sql.session.timeZone."
    )
    time = inputs[1]
    local = functions.from_utc_timestamp(time, functions.current_timezone())
    return (functions.unix_seconds(local) - functions.unix_seconds(time)).cast("double")


def _plain(column: Column, kind: types.DataType) -> Column:
    """A column in a type that Arrow reads whatever its cells hold."""
    if isinstance(kind, types.DateType):
        return column.try_cast("timestamp_ntz")
    if isinstance(kind, types.DecimalType | types.NullType):
        return column.cast("double")
    return functions.make_valid_utf8(column) if isinstance(kind, types.StringType) else column


def _result_types(info: ModelInfo, asked: Questions) -> dict[str, str]:
    """By name, the columns that follow the key and the time."""
    schema = info.schema
    forecast = "double" if math.prod(schema.forecast_shape) == 1 else "array<array<double>>"
    results = {"step": "long"} | dict.fromkeys(("prediction", "scale", "baseline"), forecast)
    if info.freedom and any(column.classes for column in schema.target.columns):
        chance = "double" if schema.horizon == 1 else "array<double>"
        results["chances"] = f"map<string, map<string, {chance}>>"
    results |= {name: f"map<string, {forecast}>" for name, some in vars(asked).items() if some}
    results |= dict.fromkeys((*info.derived_scores, "kl", "gain"), "double")
    results["ready"] = "boolean"
    if info.sources_told_apart:
        results |= dict.fromkeys(SCORES_BY_SOURCE, "map<string, double>")
    return results | {
        "alarm": "string",
        "alarm_columns": "array<string>",
        "alarms": "map<string, array<string>>",
        "error": "string",
    }


def _by_key(decoded: DataFrame, scorer: worker.KeyScorer, results: str) -> DataFrame:
    # Spark reads the signature and type hints of these, and would count a method's `self`.
    def stored(chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        return scorer.stored(chunks)

    def streamed(
        key: tuple[bytes | None], chunks: Iterator[pd.DataFrame], state: GroupState
    ) -> Iterator[pd.DataFrame]:
        return scorer.streamed(key[0], chunks, state)

    if not decoded.isStreaming:
        return decoded.repartition("key").sortWithinPartitions("key").mapInPandas(stored, results)
    groups = decoded.groupBy("key")
    timeout = "ProcessingTimeTimeout" if scorer.idle else "NoTimeout"
    return groups.applyInPandasWithState(streamed, results, worker.STATE, "append", timeout)

"""The operator on real Spark, with two local workers on loopback, against `Monitor` row by row."""

import os
import runpy
import shutil
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pyspark.errors import StreamingQueryException
from pyspark.sql import SparkSession
from sites import as_dicts
from stored_formats import FORMAT_2, FORMAT_3
from test_format_1 import STORED, STREAMS, STREAMS_CUT, assert_carries_on, stream_rows
from test_local_clock import fitted, street

import teb_deploy as teb
from teb_deploy.monitor.lines import ALARM_FIELDS
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE
from teb_deploy.schema import FIELDS
from teb_deploy.serve.spark import score

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")

JOB = runpy.run_path(str(Path(__file__).parents[2] / "serve/spark_job.py"))["main"]
LATE = "The row is late: a later one of its key has been scored."
REPEATED = "The row repeats the time of another of its key."
SESSION_ZONE = "spark.sql.session.timeZone"
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.streaming.noDataMicroBatches.enabled": "false",
    # A key's rows span several Arrow batches, and the clocks change during the data.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "64",
    SESSION_ZONE: "Europe/Paris",
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = SETTINGS | {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("spark"))}
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def sensors(table):
    """Three streams: one whose link breaks, one with two pauses, and one with holes."""
    rows = table[:600].assign(
        id=np.repeat(["broken", "paused", "<holes>/é"], 200),
        time=np.tile(pd.date_range("2024-03-27", periods=200, freq="h", unit="us"), 3),
    )
    rows.loc[60:199, "rain"] = table.rain[700:840].to_numpy()
    rows.loc[250:399, "time"] += pd.Timedelta(hours=3)
    rows.loc[300:399, "time"] += pd.Timedelta(days=2)
    rows.loc[450, "rain"] = rows.loc[499, "flow"] = rows.loc[530, "valve"] = None
    return rows


def monitored(model, rows, **settings):
    """What the library says of each key's rows, taken one at a time."""
    model, lines = teb.load(model), []
    for key, stream in rows.groupby("id"):
        monitor = teb.Monitor(model, **settings)
        for row in stream.astype(object).where(stream.notna(), None).to_dict("records"):
            time = row["time"] if isinstance(row["time"], date) else None
            reading = monitor.step(*(row for _ in model.schema.signals), time=time)
            fields = {name: getattr(reading, name) for name in ("step", *FIELDS)}
            plain = reading.to_dict()
            fields |= {name: plain.get(name) for name in (*ALARM_FIELDS, *SCORES_BY_SOURCE)}
            lines.append({"id": key, "time": row["time"], **fields})
    return lines


def assert_equal(results, expected):
    results = sorted((row for row in results if not row.error), key=lambda row: (row.id, row.time))
    for name in ("id", "time", "step", "ready", *ALARM_FIELDS):
        assert [row[name] for row in results] == [line[name] for line in expected], name
    for name in FIELDS[:-1]:
        found = np.array([row[name] for row in results], object)
        wanted = np.array([line[name] for line in expected]).reshape(found.shape)
        assert (np.equal(found, None) == np.isnan(wanted)).all(), f"undefined {name} is null"
        np.testing.assert_allclose(found.astype(float), wanted, rtol=1e-4, atol=1e-3, err_msg=name)
    for name in SCORES_BY_SOURCE:
        for row, line in zip(results, expected, strict=True):
            assert row.asDict().get(name) == pytest.approx(line[name], abs=1e-3), name


def refusals(results):
    refused = [row for row in results if row.error]
    assert all(row[name] is None for row in refused for name in ("step", *FIELDS, "alarm"))
    return sorted(row.error for row in refused)


def deliver(rows, folder):
    """Add a shuffled file to `folder`, as the newest there."""
    folder.mkdir(exist_ok=True)
    count = len(list(folder.iterdir()))
    file = folder / f"{count}.parquet"
    rows.sample(frac=1, random_state=count).to_parquet(file, index=False)
    newest = folder.stat().st_mtime + 10 * count
    os.utime(file, (newest, newest))
    return str(folder)


def catch_up(spark, model, folder, **options):
    """Start a query from the checkpoint, give it a micro-batch for each new file, and stop."""
    rows, results = str(folder / "rows"), str(folder / "results")
    reader = spark.readStream.schema(spark.read.parquet(rows).schema)
    scores = score(reader.option("maxFilesPerTrigger", 1).parquet(rows), model, key="id", **options)
    writer = scores.writeStream.trigger(availableNow=True)
    query = writer.start(results, "parquet", checkpointLocation=str(folder / "checkpoint"))
    assert query.awaitTermination(300)
    return spark.read.parquet(results).collect()


def test_a_stream_equals_the_library_across_a_restart(spark, mixed_model, sensors, tmp_path):
    place = sensors.index % 200
    for part in (place < 1, (place >= 1) & (place < 100)):
        deliver(sensors[part], tmp_path / "rows")
    before = catch_up(spark, mixed_model, tmp_path)
    assert [row.alarm for row in before if (row.id, row.step) == ("broken", 99)] == ["link_lost"]
    resent = sensors.loc[[10, 99, 150]]
    deliver(pd.concat([sensors[place >= 100], resent]), tmp_path / "rows")
    results = catch_up(spark, mixed_model, tmp_path)
    assert_equal(results, monitored(mixed_model, sensors))
    assert {np.shape(row.prediction) for row in results if not row.error} == {(3, 2)}
    assert refusals(results) == [LATE, REPEATED, REPEATED]


def in_two_batches(spark, rows, cut):
    """A counter that picks rows from a table, since a file source stores paths in a checkpoint."""
    rows = rows.assign(time=rows.time.dt.tz_localize("UTC"))
    taken = rows.step < cut
    in_order = pd.concat([rows[taken], rows[~taken]], ignore_index=True).drop(columns="step")
    table = spark.createDataFrame(in_order.rename_axis("value").reset_index())
    counter = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", int(taken.sum()))
    return counter.load().join(table, "value")


def next_batch(scores, checkpoint):
    results = []
    writer = scores.writeStream.foreachBatch(lambda batch, _: results.extend(batch.collect()))
    query = writer.trigger(availableNow=True).start(checkpointLocation=str(checkpoint))
    assert query.awaitTermination(300)
    return [row.asDict() for row in results]


def next_batch_of_sites(spark, stored, checkpoint):
    ahead = [row["ahead"]["sun"] for row in as_dicts(stored.rows)]
    rows = in_two_batches(spark, stored.rows.assign(later=ahead), stored.cut)
    scores = score(rows, stored.model, key="site", ahead={"sun": "later"}, quantiles=[0.9])
    return next_batch(scores, checkpoint)


def test_a_format_1_checkpoint_carries_on(spark, tmp_path):
    checkpoint = shutil.copytree(STREAMS / "spark", tmp_path / "checkpoint")
    rows = in_two_batches(spark, stream_rows(), STREAMS_CUT)
    scores = score(rows, STORED / "table/model.onnx", key="id")
    assert_carries_on(next_batch(scores, checkpoint), STREAMS_CUT)


@pytest.mark.parametrize(
    ("stored", "zone"),
    [(FORMAT_2, "Europe/Paris"), (FORMAT_3, "UTC")],
    ids=["format 2", "format 3"],
)
def test_a_later_checkpoint_carries_on(spark, stored, zone, tmp_path):
    """The rows are in UTC, as format 2's calendar always is. Format 3's follows the session."""
    checkpoint = shutil.copytree(stored.folder / "spark", tmp_path / "checkpoint")
    usual_zone = spark.conf.get(SESSION_ZONE)
    spark.conf.set(SESSION_ZONE, zone)
    try:
        lines = next_batch_of_sites(spark, stored, checkpoint)
    finally:
        spark.conf.set(SESSION_ZONE, usual_zone)
    stored.assert_carries_on(lines, stored.cut)


def test_a_stored_table_equals_the_library_whatever_its_spelling(
    spark, mixed_model, sensors, tmp_path
):
    spelled = sensors.assign(valve=sensors.valve.str.upper(), wind=sensors.wind.astype(str))
    later = spelled.loc[[20]].assign(time=lambda rows: rows.time + pd.Timedelta(minutes=1))
    bad = [
        later.assign(valve="ajar"),
        later.assign(wind="gusty"),
        later.assign(id=None),
        later.assign(time=pd.NaT),
        spelled.loc[[30]].assign(flow=None),
    ]
    rows = pd.concat([spelled, *(part.astype(spelled.dtypes) for part in bad)])
    rows = rows.rename(columns={"id": "sensor.id", "time": "taken `at`", "rain": " RAIN"})
    shipped = shutil.copy(mixed_model, tmp_path / "model.onnx")
    table = spark.read.parquet(deliver(rows, tmp_path / "rows"))
    scores = score(table, shipped, key="Sensor.ID", time="taken `at`")
    shipped.unlink()
    fields = [*FIELDS[:3], "expected_gain", "surprise", *FIELDS[3:]]
    fields += [*SCORES_BY_SOURCE, *ALARM_FIELDS]
    assert scores.columns == ["sensor.id", "time", "step", *fields, "error"]
    results = scores.withColumnRenamed("sensor.id", "id").collect()
    assert_equal(results, monitored(mixed_model, sensors))
    assert refusals(results) == [
        "'valve' holds 'ajar', which is not one of its classes: 'half', 'open', 'shut'.",
        "'wind' holds 'gusty', which is not a number.",
        "The row has no key.",
        "The row has no time.",
        REPEATED,
    ]
    assert sum(row.time is None for row in results) == sum(row.id is None for row in results) == 1


@pytest.mark.parametrize(
    ("kind", "times"),
    [
        ("long", [2**62 + 10**14 * step + 1 for step in range(6)]),
        ("date", [date(1969, 12, 28), *(date(2024, 1, day) for day in range(1, 6))]),
        ("timestamp", [datetime(2024, 1, 1, hour, 0, 0, 7) for hour in (0, 1, 2, 12, 23)]),
    ],
)
def test_keys_and_times_come_back_exactly(spark, table_model, kind, times):
    keys = (2**62, 2**62 + 1)
    rows = [(key, time, Decimal(i), i % 3 + 9) for key in keys for i, time in enumerate(times)]
    columns = f"id long, time {kind}, rain decimal(9, 2), flow int"
    table = spark.createDataFrame([*rows[::-1], (None, *rows[0][1:])], columns)
    numbers = pd.DataFrame(rows, columns=table.columns).astype({"rain": float})
    assert_equal(score(table, table_model, key="id").collect(), monitored(table_model, numbers))


@pytest.mark.parametrize("lengths", [[1, 1, 30, 2, 90, 5, 1, 40], [63, 64, 64, 128]])
def test_keys_that_are_scored_together_stay_apart(spark, table_model, table, lengths):
    """Each key starts at the time at which the last one ended, and names differ only by spaces."""
    places = np.repeat(np.arange(len(lengths)), lengths)
    rows = table[: len(places)][["rain", "flow"]].assign(
        id=["a" + " " * place for place in places], time=np.arange(len(places)) - places
    )
    results = score(spark.createDataFrame(rows), table_model, key="id").collect()
    assert refusals(results) == []
    assert_equal(results, monitored(table_model, rows))


def test_text_that_is_not_utf8_disturbs_no_other_row(spark, table_model):
    table = spark.sql(
        "values ('a', 1, '2', 9), (string(x'ff'), 1, '2', 9), ('b', 1, string(x'ff'), 9)"
    )
    scores = score(table.toDF("id", "time", "rain", "flow"), table_model, key="id")
    assert dict(scores.selectExpr("hex(id)", "step").collect()) == {"61": 0, "FF": 0, "62": None}


def test_idle_keys_expire_but_not_while_the_query_is_down(spark, table_model, sensors, tmp_path):
    def steps(*batches, idle):
        for batch in batches:
            deliver(sensors.loc[[batch]], tmp_path / "rows")
        results = catch_up(spark, table_model, tmp_path, idle=idle)
        return [row.step for row in sorted(results, key=lambda row: row.time) if row.id == "broken"]

    assert steps(0, 200, 1, idle=0.001) == [0, 0]
    assert steps(201, 2, idle=3600) == [0, 0, 1]
    # No other key's micro-batch comes between these rows, in which Spark could time this one out.
    assert steps(3, 4, idle=0.001) == [0, 0, 1, 0, 0]


def test_the_job_scores_and_refuses_another_models_checkpoint(
    spark, table_model, mixed_model, sensors, tmp_path
):
    def job(model, results, *options):
        line = [model, tmp_path / "rows", tmp_path / results, "--key", "id", *options]
        done = CliRunner().invoke(JOB, list(map(str, line)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return spark.read.parquet(str(tmp_path / results)).collect()

    stream = ("--checkpoint", tmp_path / "checkpoint", "--once", "--idle", 3600)
    deliver(sensors[:100], tmp_path / "rows")
    job(table_model, "streamed", *stream)
    deliver(sensors[200:], tmp_path / "rows")  # only keys that the checkpoint has never seen
    with pytest.raises(StreamingQueryException, match="Another model needs a new checkpoint"):
        job(mixed_model, "streamed", *stream)
    deliver(sensors[100:200], tmp_path / "rows")
    os.utime(tmp_path / "rows/2.parquet", (1e9, 1e9))  # as when it is copied from an archive
    expected = monitored(table_model, sensors)
    assert_equal(job(table_model, "streamed", *stream), expected)
    keener = monitored(table_model, sensors, sensitivity=10)
    assert [line["alarm"] for line in keener] != [line["alarm"] for line in expected]
    assert_equal(job(table_model, "stored", "--sensitivity", 10), keener)


def test_a_worker_loads_each_model_once_and_no_torch(spark, table_model, sensors, tmp_path):
    def report(batches):
        from teb_deploy.serve.spark_worker import open_model

        cache = open_model.cache_info()
        yield pd.DataFrame([(cache.hits, cache.misses, "torch" in sys.modules) for _ in batches])

    table = spark.read.parquet(deliver(sensors, tmp_path / "rows"))
    scores = score(table, table_model, key="id")
    for _ in range(4):
        scores.select("kl").collect()
    workers = spark.range(8, numPartitions=8).mapInPandas(report, "a int, b int, c boolean")
    hits, loads, torch = zip(*workers.collect(), strict=True)
    assert max(hits) > 0 and max(loads) <= 2 and not any(torch)  # this file uses two models


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("1 id, 1 time, 1 rain", {}, "no column 'flow'. The columns are 'id'"),
        ("1 id, 1 time, 1 Rain, 1 RAIN, 1 flow", {}, "are both named 'rain'"),
        ("1 id, '9:00' time, 1 rain, 1 flow", {}, "'time' holds string. Cast it to timestamps"),
        ("1.5d id, 1 time, 1 rain, 1 flow", {}, "'id' holds double. Cast it to text"),
        ("1 id, 1 time, array(1) rain, 1 flow", {}, "'rain' holds array<int>"),
        ("1 step, 1 time, 1 rain, 1 flow", {"key": "step"}, "Rename the key"),
        ("1 id, 1 time, 1 rain, 1 flow", {"idle": 0}, "positive number of seconds"),
        ("1 id, 1 time, 1 rain, 1 flow", {"sensitivity": 0}, "takes a number from"),
    ],
)
def test_a_mistake_is_refused_before_any_job_runs(spark, table_model, columns, options, message):
    with pytest.raises(teb.TebError, match=message):
        score(spark.sql(f"select {columns}"), table_model, **{"key": "id"} | options)


def test_only_an_onnx_file_is_taken(spark, table_model, tmp_path):
    script = shutil.copy(table_model, tmp_path / "model.pt")
    for model in (script, teb.load(table_model)):
        with pytest.raises(teb.TebError, match="Pass the path of model"):
            score(spark.range(1), model, key="id")


@pytest.mark.parametrize("given_ahead", [False, True])
def test_quantiles_classes_and_values_ahead(spark, sites, sites_model, tmp_path, given_ahead):
    rows = sites.groupby("site").head(80).drop([30, 31]).astype({"time": "datetime64[us]"})
    rows["sun.next"] = [row["ahead"]["sun"] for row in as_dicts(rows)]
    ahead = {"sun": "sun.next"} if given_ahead else None
    table = spark.read.parquet(deliver(rows, tmp_path / "rows"))
    scores = score(table, sites_model, key="site", ahead=ahead, quantiles=[0.9], above=[1])
    results = sorted(scores.collect(), key=lambda row: (row.site, row.time))
    readings = teb.Monitor(sites_model).run(rows.drop(columns="sun.next"))
    for found, wanted in (
        ([row.expected_gain for row in results], readings.expected_gain),
        ([row.surprise for row in results], readings.surprise),
        ([row.quantiles["0.9"] for row in results], readings.quantile(0.9)),
        ([row.above["1"] for row in results], readings.chance_above(1)),
        ([row.chances["sky"]["storm"] for row in results], readings.chances()["storm"]),
    ):
        np.testing.assert_allclose(np.array(found, float), wanted, rtol=2e-3, atol=2e-3)
    assert readings.ready.sum() > 200


@pytest.mark.parametrize("hours", [1400, 1800], ids=["the session's zone", "the model's zone"])
def test_a_calendar_follows_the_local_clock(spark, tmp_path, hours):
    model = fitted(street(rows=hours), tmp_path / "model").model
    rows = street("2023-03-23", 170).drop([110, 111])
    stored = rows.assign(id="a", time=rows.time.dt.as_unit("us"))
    table = spark.read.parquet(deliver(stored, tmp_path / "rows"))
    results = sorted(score(table, model, key="id").collect(), key=lambda row: row.step)
    found = np.array([row.prediction for row in results], float)
    np.testing.assert_allclose(found, teb.Monitor(model).run(rows).prediction.ravel(), 1e-4)

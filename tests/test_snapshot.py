from itertools import product

import numpy as np
import pandas as pd
import pytest
from runtime_rows import assert_same, random_rows, take
from server_support import with_broken_link

import teb_deploy as teb
from teb_deploy.monitor import snapshot
from teb_deploy.monitor.snapshot import SavedStream, seal, unseal

FORMAT_1 = bytes.fromhex(
    "544542534e41500ad9ef4fd80100" + "ab" * 32 + "86a57374617465c408000000000000f03fa5737465707329"
    "a96c6173745f74696d65cf00059e418978a000a5637573756dcb4004000000000000a96c696e6b5f6c6f7374c3aa"
    "73757267655f6c65667403"
)


def test_a_snapshot_of_the_first_format_still_opens():
    memory = SavedStream(
        np.float64(1).tobytes(), 41, 1_581_379_200_000_000, cusum=2.5, link_lost=True, surge_left=3
    )
    assert unseal(FORMAT_1, SavedStream, "ab" * 32) == memory


def test_a_restored_monitor_goes_on_with_its_history_time_and_alarm(table, table_model):
    model = teb.load(table_model)
    rows = with_broken_link(table[:130], 30).drop(range(60, 90))
    expected = teb.Monitor(model).run(rows)
    assert expected.alarm[59] == "link_lost" and not expected.ready[60]
    for cut in (0, 2, 32, 50, 60):
        first, second = teb.Monitor(model), teb.Monitor(model)
        if cut:
            first.run(rows[:cut])
        second.run(table[500:510])
        second.restore(first.snapshot())
        readings = second.run(rows[cut:])
        np.testing.assert_allclose(readings.gain, expected.gain[cut:], 1e-4, 1e-4)
        assert list(readings.alarm) == list(expected.alarm[cut:])
        assert list(readings.step) == list(expected.step[cut:])


@pytest.mark.parametrize("series", [None, "gauge"])
@pytest.mark.parametrize("before", ["step", "run"])
@pytest.mark.parametrize("after", ["step", "run"])
def test_a_restored_monitor_knows_a_repeat_of_its_last_row(
    table, table_model, series, before, after
):
    def give(monitor, way, rows):
        if way == "run":
            return monitor.run(rows).to_frame(quantiles=[0.05, 0.3])
        readings = [monitor.step(row) for row in rows.to_dict("records")]
        return pd.concat([each.to_frame(quantiles=[0.05, 0.3]) for each in readings])

    rows = with_broken_link(table[:62], 30)
    first, second = teb.Monitor(table_model, series), teb.Monitor(table_model)
    give(first, before, rows[:60])
    second.restore(first.snapshot())
    assert second.snapshot() == first.snapshot()
    found, expected = (give(each, after, rows[59:]) for each in (second, first))
    assert list(found.step) == [59, 60, 61] and found.alarm.iloc[0] == "link_lost"
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_each_series_is_restored_with_its_last_row_whatever_the_quantiles(table_model):
    first, second = teb.Monitor(table_model), teb.Monitor(table_model, quantiles=[0.2])
    for hour, series in product(range(9), "ab"):
        last = first.step(1.0, 9.0 + hour, time=f"2024-01-01 0{hour}:00", series=series)
    second.restore(first.snapshot())
    again = second.step(1.0, 17.0, time="2024-01-01 08:00", series="b")
    assert again.to_dict() == last.to_dict()
    np.testing.assert_allclose(again.quantile(0.2), last.quantile(0.2))
    assert second.step(2.0, 17.0, time="2024-01-01 08:00", series="a").step == 9


def test_a_frame_model_is_restored(frame_model):
    first = teb.Monitor(frame_model)
    rows, second = random_rows(first.model.schema, 5), teb.Monitor(first.model)
    first.run(**take(rows, slice(4)))
    second.restore(first.snapshot())
    assert_same(second.step(**take(rows, 4)), first.step(**take(rows, 4)))


def test_any_changed_or_lost_byte_is_refused_and_changes_nothing(table, table_model):
    monitor = teb.Monitor(table_model)
    old = monitor.snapshot()
    monitor.run(table[:9])
    before = monitor.snapshot()
    for at in range(len(old)):
        for damaged in (old[:at], old[:at] + bytes([old[at] ^ 16]) + old[at + 1 :]):
            with pytest.raises(teb.TebError, match=r"damaged|not a teb-deploy snapshot"):
                monitor.restore(damaged)
    assert monitor.snapshot() == before


def test_foreign_and_newer_snapshots_are_refused(table_model, monkeypatch):
    monitor = teb.Monitor(table_model)
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "SNAPSHOT_VERSION", snapshot.SNAPSHOT_VERSION + 1)
        newer = monitor.snapshot()
    for refused, cause in (
        (newer, "Upgrade"),
        (FORMAT_1, "of the model abababababab"),
        (seal([], monitor.model.digest), "another kind"),
        ("state.bin", "not a teb-deploy snapshot"),
    ):
        with pytest.raises(teb.TebError, match=cause):
            monitor.restore(refused)

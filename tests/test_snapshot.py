import numpy as np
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
